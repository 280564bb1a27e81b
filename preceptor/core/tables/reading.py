"""The one reader for users' tables: CSV, TSV, Excel, Parquet, JSON Lines and DataFrames.

table = read_table(path, ["student", "score"])
table.ids("student"), table.numbers("score")
"""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from preceptor.core.errors import InvalidInput
from preceptor.core.options import option
from preceptor.core.tables.cells import reporting_damage
from preceptor.core.tables.delimited import read_delimited
from preceptor.core.tables.frames import read_frame
from preceptor.core.tables.json_lines import read_json_lines
from preceptor.core.tables.parquet import check_expansion, read_parquet
from preceptor.core.tables.raw_table import RawTable
from preceptor.core.tables.read_options import ReadOptions
from preceptor.core.tables.workbook import read_workbook


def read_table(
    source: pd.DataFrame | Path | str, expected: Sequence[str] = (), options: ReadOptions | None = None
) -> RawTable:
    """The format follows the file's extension. `expected` names help to find the header and the sheet."""
    options = options or ReadOptions()
    if isinstance(source, pd.DataFrame):
        return read_frame(source, options)
    path = Path(source)
    if not path.is_file():
        raise InvalidInput(f"{path} is a folder; name a file" if path.is_dir() else f"{path} does not exist")
    try:
        with reporting_damage(path):
            match path.suffix.lower():
                case ".parquet" | ".pq":
                    check_expansion(path)
                    return read_parquet(path, options.decimal)
                case ".xlsx" | ".xlsm" | ".xlsb" | ".xls" | ".ods":
                    return read_workbook(path, expected, options)
                case ".jsonl" | ".ndjson" | ".json":
                    return read_json_lines(path, options)
                case ".gz" | ".zip" | ".bz2" | ".xz" | ".zst":
                    raise InvalidInput(f"{path} is compressed; unpack it first")
                case _:
                    return read_delimited(path, expected, options)
    except UnicodeError:
        raise InvalidInput(
            f"{path} is not {options.encoding or 'UTF-8'} text; name its encoding with {option('encoding')} "
            "(Excel on Windows often writes cp1252, or utf-16 as Unicode Text), or save it as CSV UTF-8"
        ) from None
