"""Reads CSV and TSV. Every cell stays text until its column is asked for.

The parser is the standard library's, in strict mode. After a stray quotation mark, those of Arrow and pandas
join the following rows into one cell without a word.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preceptor.core.errors import InvalidInput
from preceptor.core.options import option
from preceptor.core.tables.header import SEARCHED_ROWS, find_header
from preceptor.core.tables.limits import TEXT_RATIO, check_size
from preceptor.core.tables.raw_table import RawTable, table_of
from preceptor.core.tables.read_options import ReadOptions

DELIMITERS = "\t;,|"
BATCH_ROWS = 1024
LONGEST_CELL = 2_000_000


def read_delimited(path: Path, expected: Sequence[str], options: ReadOptions) -> RawTable:
    callers_limit = csv.field_size_limit(LONGEST_CELL)
    try:
        delimiter, first_line = _locate_header(path, expected, options)
        records = _records(path, options, delimiter, first_line, strict=True)
        header, lines = next(records)[1], list[int]()
        rows, batches = _fitted(path, records, header, lines), [[pa.nulls(0, pa.string())] * len(header)]
        while cells := list(chain.from_iterable(islice(rows, BATCH_ROWS))):
            check_size(path, 4 * len(lines) * len(header), TEXT_RATIO, "delete the columns that are not used")
            batches.append(_as_columns(cells, len(header)))
    finally:
        csv.field_size_limit(callers_limit)
    columns = [pa.chunked_array(chunks) for chunks in zip(*batches, strict=True)]
    return table_of(path, header, columns, lambda row: f"line {lines[row]}", options, delimiter)


def _as_columns(cells: list[str], width: int) -> list[pa.Array]:
    """Transpose a batch of rows. Each column is copied to a buffer of its own, so it can be freed alone."""
    flat, rows = pa.array(cells, pa.string()), len(cells) // width
    flat = pc.if_else(pc.equal(flat, ""), None, flat).take(
        np.arange(len(flat)).reshape(rows, width).T.ravel()
    )
    return [pa.concat_arrays([flat.slice(start, rows)]) for start in range(0, len(flat), rows)]


def _locate_header(path: Path, expected: Sequence[str], options: ReadOptions) -> tuple[str, int]:
    """Give the delimiter that reveals most expected names, or splits most rows, and the header's line."""
    found = []
    for delimiter in options.delimiter or DELIMITERS:
        start: dict[int, list[str]] = {}
        with suppress(InvalidInput):  # the full reading reports it, if this is the delimiter
            start.update(islice(_records(path, options, delimiter, 1, strict=False), SEARCHED_ROWS))
        if start:
            position, hits = find_header(list(start.values()), expected)
            found.append(
                ((hits, sum(len(row) > 1 for row in start.values())), delimiter, list(start)[position])
            )
    if not found:
        raise InvalidInput(f"{path} is empty")
    return max(found, key=lambda candidate: candidate[0])[1:]


def _records(
    path: Path, options: ReadOptions, delimiter: str, first_line: int, strict: bool
) -> Iterator[tuple[int, list[str]]]:
    """Yield each record that is not blank, with the line on which it starts."""
    mark = re.escape(delimiter)
    # Strict mode refuses the space in "a" , "b", so it is removed. A space within a quoted cell stays.
    padded_quote = re.compile(rf'"(?<=[^{mark} ]")(?<![^{mark} ]"") +(?={mark}|$)')
    with options.open(path) as file:
        text = (
            padded_quote.sub('"', line) if '"' in line else line
            for line in islice(file, first_line - 1, None)
        )
        reader = csv.reader(text, delimiter=delimiter, skipinitialspace=delimiter != " ", strict=strict)
        line = first_line
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield line, cells
                line = first_line + reader.line_num
        except csv.Error:
            raise InvalidInput(
                f"{path}, line {line}: a quotation mark opens a cell and does not close it, or a cell is "
                f"over {LONGEST_CELL:,} characters; put quotes round the cell, and double those inside it"
            ) from None


def _fitted(
    path: Path, records: Iterator[tuple[int, list[str]]], header: list[str], lines: list[int]
) -> Iterator[list[str]]:
    """Yield each row at the header's width, and add its line to `lines`."""
    width, short = len(header), []
    named = max(number for number, name in enumerate(header, 1) if name.strip())
    for line, cells in records:
        if any(map(str.strip, cells[width:])):
            raise InvalidInput(
                f"{path}, line {line}: {len(cells)} cells under a header of {width}; put quotes round a "
                f"value that contains the separator, or name the separator with {option('delimiter')}"
            )
        if len(cells) < named:
            short.append(f"line {line}: {len(cells)} cells under a header of {width}")
        lines.append(line)
        yield cells if len(cells) == width else (cells + [""] * width)[:width]
    # Some programs leave out every row's last empty cells, but a rare short row is a damaged one.
    if 0 < len(short) <= max(1, len(lines) / 100):
        raise InvalidInput(f"{path}, {short[0]}; the line seems cut short, so complete it or delete it")
