"""Writes CSV that is safe to open in a spreadsheet."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from preceptor.core.outputs import staged_file

if TYPE_CHECKING:
    import pandas as pd

# A spreadsheet would run a cell that starts like this; an apostrophe in front keeps it text.
FORMULA = re.compile(r"^('*[=+\-@\t\r])")
KEPT_AS_TEXT = r"'\1"


def stream_csv(table: pa.Table, sink: BinaryIO, *, header: bool = True) -> None:
    columns = [
        pc.replace_substring_regex(column, FORMULA.pattern, KEPT_AS_TEXT)
        if column.type in (pa.string(), pa.large_string())
        else column
        for column in table.columns
    ]
    safe = pa.table(columns, [FORMULA.sub(KEPT_AS_TEXT, name) for name in table.column_names])
    pyarrow.csv.write_csv(safe, sink, pyarrow.csv.WriteOptions(include_header=header))


def write_csv(table: "pd.DataFrame", path: Path) -> None:
    text = table.select_dtypes(["str", "object", "category"]).columns
    columns = pa.Table.from_pandas(table.astype(dict.fromkeys(text, "str")), preserve_index=False)
    with staged_file(path) as staging, staging.open("wb") as sink:
        stream_csv(columns, sink)
