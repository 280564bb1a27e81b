"""Reads JSON Lines. The keys of an inner object, as in {"features": {...}}, become columns."""

import json
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from duckdb import ColumnExpression, ConstantExpression, FunctionExpression

from app.errors import InvalidInput
from app.tables import duck
from app.tables.cells import cell_text
from app.tables.options import ReadOptions
from app.tables.table import Table, table_of

# Lists, and keys that hold several types, stay JSON until their column is asked for.
TYPES = {"UBIGINT": "HUGEINT", "BIGINT": "HUGEINT"} | {
    t: t for t in ("HUGEINT", "DOUBLE", "BOOLEAN", "VARCHAR")
}


def read_json_lines(path: Path, options: ReadOptions) -> Table:
    def place(row: int) -> str:
        with duck.open_text(path, options.encoding) as file:
            lines = (number for number, line in enumerate(file, 1) if not line.isspace())
            return f"line {next(islice(lines, row, None))}"

    with duck.connect(path, options.encoding) as (connection, copy):
        # A line that is not JSON arrives as null. DuckDB's own types would respell ids and guess at dates.
        lines = connection.sql(f"FROM read_ndjson_objects({ConstantExpression(copy)}, ignore_errors = true)")
        [(objects, structure)] = lines.aggregate(
            "list(coalesce(starts_with(json, '{'), false)), json_group_structure(json)"
        ).fetchall()
        if objects and not all(objects):
            line = place(objects.index(False))
            raise InvalidInput(f"{path}, {line}: not a JSON object; JSON Lines has a whole one on each line")
        if not objects or not isinstance(shape := json.loads(structure), dict):
            raise InvalidInput(f"{path} is empty")
        types = {key: _type(value, nested=True) for key, value in shape.items()}
        rows = lines.select(
            FunctionExpression(
                "json_transform", ColumnExpression("json"), ConstantExpression(json.dumps(types))
            ).alias("record")
        )
        load = duck.by_column(rows.select("unnest(record, max_depth := 2)"))
    columns: list[tuple[str, str]] = []
    for key, kind in types.items():
        taken = {*types, *(name for name, _ in columns)}
        inner = kind if isinstance(kind, dict) else {}
        columns += [(f"{key}.{k}" if k in taken else k, v) for k, v in inner.items()] or [(key, kind)]

    def read(number: int) -> pa.ChunkedArray:
        column = load(number)
        if columns[number][1] != "JSON":
            return column
        distinct = column.unique().drop_null()
        texts = pa.array([cell_text(json.loads(cell)) for cell in distinct.to_pylist()], pa.string())
        return pc.take(texts, pc.index_in(column, distinct))

    return table_of(path, [name for name, _ in columns], read, place, options)


def _type(shape: Any, nested: bool = False) -> Any:
    if nested and isinstance(shape, dict):
        return {key: _type(value) for key, value in shape.items()}
    return TYPES.get(str(shape), "JSON")
