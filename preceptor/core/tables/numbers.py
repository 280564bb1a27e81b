"""Parses numbers as people type them: 1.5, 1,5, 1,234.5, 1.234,5, 1 234 and 85%."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# A number such as 1,234 could have a decimal mark or a thousands separator.
AMBIGUOUS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
EXPONENT = r"(?:[eE][+-]?\d+)?"
# The forms of a number under each decimal mark.
FORMS = {
    ".": rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:,\d{{3}})+)(?:\.\d*)?|\.\d+){EXPONENT}",
    ",": rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:\.\d{{3}})+)(?:,\d*)?|,\d+){EXPONENT}",
}
INFINITE = r"(?i)[+-]?inf(?:inity)?"
GAP = "[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}]"


def bare(cells: pd.Series) -> pd.Series:
    """Remove a percent sign and the gaps between thousands, and make a typeset minus plain."""
    cells = cells.str.replace("\N{MINUS SIGN}", "-").str.replace(f"{GAP}?%$", "", regex=True)
    grouped = cells.str.fullmatch(rf"[+-]?\d{{1,3}}(?:{GAP}\d{{3}})+(?:[.,]\d*)?")
    return cells.mask(grouped, cells[grouped].str.replace(GAP, "", regex=True))


def is_number(cells: pd.Series) -> pd.Series:
    return cells.str.fullmatch("|".join(f"(?:{form})" for form in [*FORMS.values(), INFINITE]))


def proven_marks(cells: pd.Series) -> list[str]:
    """The decimal marks of the cells that can be read in only one way, the commoner first."""
    point, comma = (cells.str.fullmatch(form) for form in FORMS.values())
    counts = {".": (point & ~comma).sum(), ",": (comma & ~point).sum()}
    return sorted((mark for mark in counts if counts[mark]), key=lambda mark: -counts[mark])


def parse_plain(column: pa.ChunkedArray, mark: str | None) -> np.ndarray | None:
    """Parse a column of nothing but digits and the decimal mark quickly, and give None for any other."""
    if mark != ".":
        if pc.any(pc.match_substring(column, ".")).as_py():
            return None
        column = pc.replace_substring(column, ",", ".") if mark else column
    try:
        return column.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def parse(cells: pd.Series, mark: str) -> np.ndarray:
    """Give NaN where a cell is not a number with this decimal mark."""
    cells = cells.where(cells.str.fullmatch(f"(?:{FORMS[mark]})|{INFINITE}"))
    cells = cells.str.replace("," if mark == "." else ".", "").str.replace(",", ".")
    return cells.astype("float64[pyarrow]").to_numpy(dtype=np.float64, na_value=np.nan)
