"""Reads CSV and TSV. Every cell stays text until its column is asked for."""

import csv
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pyarrow as pa

from preceptor.core.errors import InvalidInput
from preceptor.core.tables.header import SEARCHED_ROWS, find_header
from preceptor.core.tables.options import ReadOptions
from preceptor.core.tables.staging import by_column, open_text
from preceptor.core.tables.table import Table, table_of

DELIMITERS = "\t;,|"
BATCH_ROWS = 8192
SPARE_COLUMNS = 8  # for separators that trail some rows
# DuckDB drops all that follows a quotation mark that is never closed, so this blank row must arrive.
LAST_ROW = "\f\f"


def read_delimited(path: Path, expected: Sequence[str], options: ReadOptions) -> Table:
    """The delimiter is the one that sets most expected names apart, or else parts most rows."""
    starts: dict[str, list[list[str]]] = {delimiter: [] for delimiter in options.delimiter or DELIMITERS}
    for delimiter, start in starts.items():
        with suppress(InvalidInput):
            start.extend(row for _, row in islice(_records(path, options, delimiter), SEARCHED_ROWS))
    delimiter, start = max(
        starts.items(), key=lambda item: (find_header(item[1], expected)[1], sum(len(r) > 1 for r in item[1]))
    )
    position, _ = find_header(start, expected)

    def record(row: int) -> tuple[int, list[str]]:
        return next(islice(_records(path, options, delimiter), position + 1 + row, None), (0, []))

    def misfit(line: int, cells: list[str]) -> InvalidInput:
        fix = f"put quotes round a value that contains {delimiter!r}, or name the separator with --delimiter"
        if len(cells) < len(header):
            fix = "the line seems cut short, so complete it or delete it"
        return InvalidInput(f"{path}, line {line}: {len(cells)} cells under a header of {len(header)}; {fix}")

    first_line, header = record(-1)
    if not any(map(str.strip, header)):
        raise InvalidInput(f"{path} is empty")
    if "\0" in "".join(header):
        raise UnicodeError("UTF-16 without a byte-order mark passes for UTF-8 that is full of NULs")
    width = max(map(len, start)) + SPARE_COLUMNS
    try:
        # DuckDB takes a path for a pattern or a URL, fetches an extension for most encodings, and refuses
        # mixed line ends. So it reads a copy with a plain name, in UTF-8, from the header on.
        with TemporaryDirectory() as folder, connect(folder, width) as db:
            copy = Path(folder, "rows")
            with open_text(path, options.encoding) as source, copy.open("w", encoding="utf-8") as sink:
                list(islice(source, first_line - 1))
                shutil.copyfileobj(source, sink)
                sink.write(f"\n{LAST_ROW}\n")
            read = by_column(_rows(db, str(copy), delimiter, header, width).to_arrow_reader(BATCH_ROWS))
        if read(0)[-1:].to_pylist() != [LAST_ROW]:
            raise pa.ArrowInvalid("a quotation mark is opened and not closed")
    except (duckdb.Error, pa.ArrowException, OSError):
        for line, cells in _records(path, options, delimiter, strict=True):
            if len(cells) > width:
                raise misfit(line, cells) from None
        raise
    fit = read(len(header)).to_numpy()
    # Some programs leave out every row's last empty cells, but a rare short row is a damaged one.
    wrong = fit > 0 if (fit < 0).sum() > max(1, len(fit) / 100) else fit != 0
    if wrong.any():
        raise misfit(*record(int(np.argmax(wrong))))
    return table_of(path, header, read, lambda row: f"line {record(row)[0]}", options, delimiter)


def connect(folder: str, width: int) -> duckdb.DuckDBPyConnection:
    """Open a DuckDB that can reach nothing outside `folder`. Its memory limit stops it caching the file."""
    db = duckdb.connect(
        config={"threads": 1, "temp_directory": folder, "memory_limit": f"{64 + width // 8}MB"}
    )
    db.execute("SET allowed_directories = ?", [[folder]])
    return db.execute(
        "SET autoinstall_known_extensions = false; SET autoload_known_extensions = false;"
        "SET enable_external_access = false; SET enable_progress_bar = false"
    )


def _rows(
    db: duckdb.DuckDBPyConnection, file: str, delimiter: str, header: list[str], width: int
) -> duckdb.DuckDBPyRelation:
    """Select the header's columns, and then 1 for a row with too many cells, -1 for too few, or else 0."""
    names = [f"c{number}" for number in range(width)]
    cells, beyond = names[: len(header)], names[len(header) :]
    last = [cell for cell, name in zip(cells, header, strict=True) if name.strip()][-1]
    fit = rf"""CASE WHEN regexp_matches(concat({", ".join(beyond)}), '\S') THEN 1 WHEN {last} NOT NULL THEN 0
        WHEN regexp_matches(concat({", ".join(cells)}), '\S') THEN -1 ELSE 0 END"""
    return db.read_csv(
        file,
        auto_detect=False,  # its detection skips the first rows if the later ones are wider
        header=True,
        columns=dict.fromkeys(names, "VARCHAR"),
        delimiter=delimiter,
        quotechar='"',
        escapechar='"',
        null_padding=True,
        na_values="\n",  # so that only a cell that a row lacks is null
        allow_quoted_nulls=False,
        parallel=False,
        buffer_size=1 << 22,
    ).select(", ".join([*(f"nullif({cell}, '')" for cell in cells), fit]))


def _records(
    path: Path, options: ReadOptions, delimiter: str, strict: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Yield each record with the line on which it starts, to find the header and to word errors."""
    with open_text(path, options.encoding) as file:
        reader, line = (
            csv.reader(file, delimiter=delimiter, skipinitialspace=delimiter != " ", strict=strict),
            1,
        )
        try:
            for record in reader:
                if record:
                    yield line, record
                line = reader.line_num + 1
        except csv.Error as error:
            long = (
                f", or a cell is over {csv.field_size_limit():,} characters" if "limit" in str(error) else ""
            )
            raise InvalidInput(
                f"{path}, line {line}: a quotation mark opens a cell and does not close it{long}; "
                "put quotes round the whole cell, and double those inside it"
            ) from None
