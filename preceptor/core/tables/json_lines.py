"""Reads JSON Lines. A key may hold a number on one line and text on another, which Arrow's reader refuses."""

from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from pydantic_core import from_json

from preceptor.core.errors import InvalidInput
from preceptor.core.tables.cells import as_text, cell_text
from preceptor.core.tables.options import ReadOptions
from preceptor.core.tables.staging import by_column, open_text
from preceptor.core.tables.table import Table, table_of

BATCH_LINES = 5000


def read_json_lines(path: Path, options: ReadOptions) -> Table:
    parts, lines = [], []
    with open_text(path, options.encoding) as file:
        numbered = ((number, line) for number, line in enumerate(file, 1) if not line.isspace())
        while batch := list(islice(numbered, BATCH_LINES)):
            records = [_record(path, number, line) for number, line in batch]
            if names := dict.fromkeys(chain.from_iterable(dict.fromkeys(map(tuple, records)))):
                parts.append({name: _array([record.get(name) for record in records]) for name in names})
                lines += [number for number, _ in batch]
    if not parts:
        raise InvalidInput(f"{path} is empty")
    texts = {name for part in parts for name in part if part[name].type == pa.string()}
    whole = pa.concat_tables(
        [pa.table(part | {name: as_text(part[name]) for name in texts & set(part)}) for part in parts],
        promote_options="permissive",
    )
    return table_of(
        path, whole.column_names, by_column(whole.to_reader()), lambda row: f"line {lines[row]}", options
    )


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
