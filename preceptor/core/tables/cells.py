"""Turns cells of any type into text."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from preceptor.core.columns import ALLOWED_SEPARATOR
from preceptor.core.errors import InvalidInput, some

SPREADSHEET_EXACT = 10**15  # a spreadsheet keeps 15 digits of a number


@contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    """Turn a library's failure to read a file into an error that names the file."""
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):  # a full disk or a lack of permission is no fault of the file
            raise
        reason = str(error).partition("\n")[0]
        raise InvalidInput(f"{path} is damaged, or is not a {path.suffix} file: {reason}") from None


def column_names(source: str, header: Sequence[str]) -> list[str]:
    """Remove a header's stray spaces. A column that has no name is known by its position."""
    names = [" ".join(_tidy(name).split()) or f"(column {number})" for number, name in enumerate(header, 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InvalidInput(f"{source} has more than one column named {some(repeated)}; rename one")
    return names


def holds_numbers(kind: pa.DataType) -> bool:
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(check(kind) for check in checks)


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_floating(column.type):
        # Arrow is quicker, but gives large numbers an exponent.
        if (pc.max(pc.abs(column)).as_py() or 0) < 1e6:
            return pc.if_else(pc.is_nan(column), None, column).cast(pa.string())
        # Spreadsheets and pandas keep a whole-number id as a float.
        exact = 2 ** (np.finfo(column.type.to_pandas_dtype()).nmant + 1)
        codes, distinct = pd.factorize(column.to_numpy())
        texts = pa.array([_float_text(number, exact) for number in distinct], pa.string())
        return pa.chunked_array([texts.take(pa.array(codes, mask=codes < 0))])
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return column.cast(pa.string())
    return pa.chunked_array([[cell_text(cell) for cell in column.to_pylist()]], pa.string())


def cell_text(cell: object) -> str | None:
    if isinstance(cell, list | tuple | set | np.ndarray):
        return ALLOWED_SEPARATOR.join(map(str, cell))
    if isinstance(cell, float):
        return _float_text(cell, SPREADSHEET_EXACT)
    return None if cell is None else str(cell)


def _float_text(number: float, exact: int) -> str:
    """A whole number has its digits below `exact`, and from there the exponent that marks it as rounded."""
    if abs(number) >= exact:
        return np.format_float_scientific(number, trim="-")
    return str(int(number)) if number % 1 == 0 else str(number)


def _tidy(text: str) -> str:
    """Put accents in one Unicode form, and strip invisible characters, so that like text compares equal."""
    return unicodedata.normalize("NFC", text).strip("\N{ZERO WIDTH SPACE}\N{BYTE ORDER MARK}").strip()


def stripped(column: pa.ChunkedArray, missing: list[str]) -> pd.Series:
    """Give a column as text without stray spaces, in which the words of `missing` are missing values."""
    cells = pc.utf8_trim_whitespace(as_text(column))
    if pc.all(pc.string_is_ascii(cells)).as_py() is False:
        distinct = cells.unique().drop_null()
        cells = pa.array(map(_tidy, distinct.to_pylist())).take(pc.index_in(cells, distinct))
    cells = pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(missing)), None, cells)
    return pd.Series(cells, dtype="str")
