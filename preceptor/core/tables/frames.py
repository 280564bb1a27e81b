"""Reads a pandas DataFrame as a table, and leaves the DataFrame unchanged."""

from contextlib import suppress

import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from preceptor.core.errors import InvalidInput
from preceptor.core.tables.cells import cell_text
from preceptor.core.tables.raw_table import RawTable, table_of
from preceptor.core.tables.read_options import ReadOptions

SOURCE = "the DataFrame"
NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "boolean"}


def read_frame(frame: pd.DataFrame, options: ReadOptions) -> RawTable:
    """Each named level of the index counts as a column. Errors name a row by its index label."""
    levels = [name for name in frame.index.names if name is not None and name not in list(frame.columns)]
    named = [(name, frame.index.get_level_values(name).to_series()) for name in levels] + list(frame.items())
    if not named:
        raise InvalidInput(f"{SOURCE} has no columns")
    header = [header_text(name) for name, _ in named]
    columns, index = [as_arrow(values) for _, values in named], frame.index

    def place(row: int) -> str:
        return f"index {index[row : row + 1].tolist()[0]!r}" if index.is_unique else f"position {row}"

    return table_of(SOURCE, header, columns, place, options)


def header_text(name: object) -> str:
    """Spell a DataFrame's column name, which may be a number or a tuple, as its table does."""
    return " ".join(map(str, name)) if isinstance(name, tuple) else str(name)


def as_arrow(values: pd.Series) -> pa.ChunkedArray:
    """Keep numbers, flags and times as they are, give durations in seconds, and make the rest text."""
    if isinstance(values.dtype, pd.CategoricalDtype | pd.SparseDtype):
        values = values.astype(object)
    if values.dtype == "float16":  # Arrow cannot compute with it
        values = values.astype("float32")
    kind = infer_dtype(values)
    if kind in ("timedelta", "timedelta64"):
        return as_arrow(pd.to_timedelta(values).dt.total_seconds())
    if kind in NUMERIC or kind in ("string", "datetime64", "datetime"):
        with suppress(pa.ArrowException, OverflowError):  # such as an id too long for 64 bits
            column = pa.table([pa.array(values, from_pandas=True)], ["cells"])[0]
            return column.cast(pa.string()) if kind == "string" else column
    cells = (None if gap else cell_text(cell) for cell, gap in zip(values, values.isna(), strict=True))
    return pa.chunked_array([pa.array(cells, pa.string())])
