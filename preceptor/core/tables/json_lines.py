"""Reads JSON Lines.

Each line is parsed alone, since Arrow's reader refuses a key that is a number on one line and text on
another, and that of pandas rounds long ids.
"""

from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pydantic_core import from_json

from preceptor.core.errors import InvalidInput
from preceptor.core.tables.cells import as_text
from preceptor.core.tables.frames import as_arrow
from preceptor.core.tables.raw_table import RawTable, table_of
from preceptor.core.tables.read_options import ReadOptions

BATCH_LINES = 5000


def read_json_lines(path: Path, options: ReadOptions) -> RawTable:
    parts, lines = [], list[int]()
    with options.open(path) as file:
        records = ((n, record) for n, line in enumerate(file, 1) if (record := _record(path, n, line)))
        while batch := dict(islice(records, BATCH_LINES)):
            frame = pd.DataFrame(batch.values(), dtype=object)
            parts.append({name: as_arrow(values) for name, values in frame.items()})
            lines += batch
    if not parts:
        raise InvalidInput(f"{path} is empty")
    texts = {name for part in parts for name in part if part[name].type == pa.string()}
    tables = [pa.table(part | {name: as_text(part[name]) for name in texts & set(part)}) for part in parts]
    whole = pa.concat_tables(tables, promote_options="permissive")
    return table_of(path, whole.column_names, whole.columns, lambda row: f"line {lines[row]}", options)


def _record(path: Path, number: int, line: str) -> dict[str, Any]:
    """An inner object's keys, as in {"features": {...}}, become columns of their own."""
    try:
        record = from_json(line.strip() or "{}")
    except ValueError:
        record = None
    if not isinstance(record, dict):
        raise InvalidInput(f"{path}, line {number}: not a JSON object; each line must hold a whole one")
    for outer in [key for key, value in record.items() if isinstance(value, dict)]:
        for key, value in record.pop(outer).items():
            record[f"{outer}.{key}" if key in record else key] = value
    return record
