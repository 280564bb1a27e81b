"""Reads Excel and OpenDocument workbooks."""

import math
import pickle
import subprocess
import sys
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from preceptor.core.errors import InvalidInput, some
from preceptor.core.options import option
from preceptor.core.tables.cells import SPREADSHEET_EXACT, cell_text
from preceptor.core.tables.header import SEARCHED_ROWS, find_header
from preceptor.core.tables.limits import WORKBOOK_RATIO, check_size, expansion_limit
from preceptor.core.tables.raw_table import RawTable, table_of
from preceptor.core.tables.read_options import ReadOptions

ADVICE = "delete any stray cell far from the table, or save the sheet as CSV"


def read_workbook(path: Path, expected: Sequence[str], options: ReadOptions) -> RawTable:
    sheets = _open(path, options.sheet or "")
    if options.sheet and options.sheet not in sheets:
        raise InvalidInput(f"{path} has no sheet {options.sheet}; its sheets are {some(list(sheets))}")
    starts = {
        name: [[cell_text(cell) or "" for cell in row] for row in rows[:SEARCHED_ROWS]]
        for name, (rows, _) in sheets.items()
        if rows
    }
    if not starts:
        raise InvalidInput(f"{path} is empty")
    found = {name: find_header(start, expected) for name, start in starts.items()}
    most = max(hits for _, hits in found.values())
    name, *others = (name for name, (_, hits) in found.items() if hits == most)
    if most and others:
        raise InvalidInput(
            f"{path} has these columns in sheets {some([name, *others])}; name one with {option('sheet')}"
        )
    (rows, merges), (position, _), size = sheets[name], found[name], 0
    # A cell merged down several rows, such as a student's id, holds for each of them.
    for (top, left), (bottom, _) in merges:
        if position < top < len(rows) and left < len(rows[0]):
            size += len(str(rows[top][left])) * (bottom - top)
            check_size(path, size, WORKBOOK_RATIO, ADVICE)
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    header, body = starts[name][position], rows[position + 1 :]
    columns = [_column([row[number] for row in body]) for number in range(len(header))]
    return table_of(path, header, columns, lambda row: f"sheet {name}, row {position + row + 2}", options)


def _open(path: Path, only: str) -> dict[str, tuple[list[list[Any]], list[Any]]]:
    """Give each sheet's rows and merged ranges."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        check_size(path, sum(part.file_size for part in archive.infolist()), WORKBOOK_RATIO, ADVICE)
    script, limit = Path(__file__).with_name("workbook_process.py"), expansion_limit(path, WORKBOOK_RATIO)
    done = subprocess.run([sys.executable, "-P", script, path, str(limit), only], capture_output=True)
    if not done.returncode:
        return pickle.loads(done.stdout)
    reason = done.stderr.decode(errors="replace").strip()
    if done.returncode < 0 or "MemoryError" in reason or "limit exceeded" in reason:
        check_size(path, math.inf, WORKBOOK_RATIO, ADVICE)
    raise OSError(reason.rpartition("\n")[2])


def _column(cells: list[Any]) -> pa.ChunkedArray:
    """Numbers stay numbers, unless one has more digits than a spreadsheet keeps."""
    numeric = set(map(type, cells)) <= {int, float, type(None)}
    if numeric and max(map(abs, filter(None, cells)), default=0) < SPREADSHEET_EXACT:
        return pa.chunked_array([cells], pa.float64())
    return pa.chunked_array([[cell_text(cell) for cell in cells]], pa.string())
