"""The one reader for users' tables: CSV, TSV, Excel, Parquet and JSON Lines.

table = read_table(path, ["student", "score"])
table.ids("student"), table.numbers("score")
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
from pydantic_core import from_json
from python_calamine import CalamineError, CalamineWorkbook

from app.errors import InvalidInput
from app.tables.cells import cell_text, column_names
from app.tables.delimited import read_delimited
from app.tables.grid import Cells, Grid
from app.tables.header import SEARCHED_ROWS, header_position, matches
from app.tables.options import ReadOptions
from app.tables.table import Table

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON_LINES = (".jsonl", ".ndjson", ".json")


def read_table(path: Path, expected: Sequence[str] = (), options: ReadOptions | None = None) -> Table:
    """The format follows the file's extension. `expected` names help to find the header and the sheet."""
    if not path.is_file():
        raise InvalidInput(f"{path} is a folder; name a file" if path.is_dir() else f"{path} does not exist")
    suffix = path.suffix.lower()
    try:
        if suffix in (".parquet", ".pq"):
            return _parquet(path)
        if suffix in JSON_LINES:
            return _table(path, _json_lines(path))
        return _table(path, (_workbook if suffix in WORKBOOKS else read_delimited)(path, expected))
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} is not UTF-8 text; save it as CSV UTF-8, or as .xlsx") from None
    except (pa.ArrowException, CalamineError) as error:
        raise _damaged(path, error) from None


def _damaged(path: Path, error: Exception) -> InvalidInput:
    return InvalidInput(f"{path} is damaged, or is not a {path.suffix} file: {error}")


def _table(path: Path, grid: Grid) -> Table:
    """Without empty rows, and without columns that have neither a name nor a value."""
    read = grid.cells.read
    blank = _is_blank(read(0))
    for number in range(1, len(grid.header)):
        if blank.any():
            blank &= _is_blank(read(number))
    kept = np.flatnonzero(~blank)
    columns = {
        name: number
        for number, name in enumerate(column_names(str(path), grid.header))
        if grid.header[number].strip() or not _is_blank(read(number)).all()
    }

    @lru_cache(maxsize=1)
    def load(name: str) -> pa.ChunkedArray:
        return read(columns[name]).filter(~blank) if blank.any() else read(columns[name])

    return Table(str(path), list(columns), len(kept), load, lambda row: grid.place(kept[row]), grid.separator)


def _is_blank(column: pa.ChunkedArray) -> np.ndarray:
    if not pa.types.is_string(column.type):
        return np.array(column.is_null(), dtype=bool)
    return np.array(pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True), dtype=bool)


def _parquet(path: Path) -> Table:
    """Columns are read from the file one at a time."""
    try:
        metadata = pyarrow.parquet.read_metadata(path)
    except OSError as error:
        raise _damaged(path, error) from None
    written = metadata.schema.to_arrow_schema().names
    stored = dict(zip(column_names(str(path), written), written, strict=True))

    def load(name: str) -> pa.ChunkedArray:
        try:
            with pyarrow.parquet.ParquetFile(path, metadata=metadata) as file:
                return file.read([stored[name]], use_threads=False)[stored[name]]
        except (pa.ArrowException, OSError) as error:
            raise _damaged(path, error) from None

    return Table(str(path), list(stored), metadata.num_rows, load, lambda row: f"row {row + 1}")


def _workbook(path: Path, expected: Sequence[str]) -> Grid:
    """The first sheet with the most expected names."""
    with CalamineWorkbook.from_path(path) as book:
        merged = path.suffix.lower() != ".ods"
        sheets = [book.get_sheet_by_name(name, load_merged_cells=merged) for name in book.sheet_names]
    if not (sheets := [sheet for sheet in sheets if sheet.height]):
        raise InvalidInput(f"{path} is empty")
    starts = [
        [
            [cell_text(cell) or "" for cell in row]
            for row in sheet.to_python(skip_empty_area=False, nrows=SEARCHED_ROWS)
        ]
        for sheet in sheets
    ]
    start = max(starts, key=lambda rows: max(matches(row, expected) for row in rows))
    sheet, position = sheets[starts.index(start)], header_position(start, expected)
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
    # A cell merged down several rows, such as a student's id, holds for each of them.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:
        if top > position and left < len(rows[0]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    del rows[: position + 1]
    cells = Cells()
    for number in range(len(start[position])):
        cells.append(number, _array([row[number] for row in rows]))
    return Grid(start[position], cells, lambda row: f"sheet {sheet.name}, row {position + row + 2}")


def _json_lines(path: Path) -> Grid:
    cells = Cells()
    header: list[str] = []
    lines: list[int] = []
    with path.open(encoding="utf-8-sig") as file:
        numbered = ((number, line) for number, line in enumerate(file, 1) if not line.isspace())
        while batch := list(islice(numbered, 5000)):
            records = [_record(path, number, line) for number, line in batch]
            for name in dict.fromkeys(key for keys in dict.fromkeys(map(tuple, records)) for key in keys):
                if name not in header:
                    cells.append(len(header), pa.nulls(len(lines)))
                    header.append(name)
            for number, name in enumerate(header):
                cells.append(number, _array([record.get(name) for record in records]))
            lines += [number for number, _ in batch]
    if not lines:
        raise InvalidInput(f"{path} is empty")
    return Grid(header, cells, lambda row: f"line {lines[row]}")


def _record(path: Path, number: int, line: str) -> dict[str, Any]:
    """An inner object's keys, as in {"features": {...}}, become columns of their own."""
    try:
        record = from_json(line)
    except ValueError:
        record = None
    if not isinstance(record, dict):
        raise InvalidInput(
            f"{path}, line {number}: not a JSON object; JSON Lines has a whole one on each line"
        )
    if line.count("{") > 1:
        for outer in [key for key, value in record.items() if isinstance(value, dict)]:
            for key, value in record.pop(outer).items():
                record[f"{outer}.{key}" if key in record else key] = value
    return record


def _array(cells: list[Any]) -> pa.Array:
    if set(map(type, cells)) <= {int, float, type(None)}:
        with suppress(pa.ArrowInvalid, OverflowError):
            return pa.array(cells)
    return pa.array([cell_text(cell) for cell in cells], pa.string())
