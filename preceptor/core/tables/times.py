"""Parses times as people type them. One without a zone is taken as UTC."""

import warnings

import pandas as pd
from pandas.tseries.api import guess_datetime_format

TIME = "datetime64[us, UTC]"
YEAR_LAST = r"^(\d{1,2})([./-])(\d{1,2})[./-](\d{4}|\d{2})\b,?"
SPREADSHEET_EPOCH_DAYS = 25_569  # from 1899-12-30 to 1970-01-01


def from_numbers(values: pd.Series) -> pd.Series:
    """Read 20240131, a spreadsheet's day count, or time since 1970 in the unit that its size suggests."""
    known = values.dropna()
    if known.between(19_000_101, 21_001_231).all() and (known % 1 == 0).all():
        dates = pd.to_datetime(
            values.astype("Int64").astype("str"), format="%Y%m%d", errors="coerce", utc=True
        )
        if dates.count() == len(known):
            return dates.astype(TIME)
    if known.between(30_000, 70_000).all():
        seconds = ((values - SPREADSHEET_EPOCH_DAYS) * 86_400).round(3)
    else:
        seconds = values / 1000 ** sum(known.median() > size for size in (1e11, 1e14, 1e17))
    micros = (seconds.where(seconds.abs() < 1e11) * 1e6).round().astype("Int64")
    return pd.to_datetime(micros, unit="us", utc=True).astype(TIME)


def year_first(cells: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Turn 31/01/2024 and 1/31/24 round, and mark the cells whose day and month nothing tells apart."""
    parts = cells[cells.str.match(YEAR_LAST)].str.extract(YEAR_LAST)
    first, second = parts[0].astype(int), parts[2].astype(int)
    days, months = (first > 12).sum(), (second > 12).sum()
    # Nobody writes the month first with dots.
    dotted = (parts[1] == ".").all()
    order = r"\4-\3-\1" if days > months or (dotted and not months) else r"\4-\1-\3"
    cells = cells.str.replace(r"^(\d{1,2}[./-]\d{1,2}[./-])(\d{2})\b", r"\g<1>20\2", regex=True)
    unsure = (first != second) & (not (days or months or dotted))
    unsure |= (parts[1] == "-") & (parts[3].str.len() == 2)  # 24-01-31 may have the year first
    return cells.str.replace(YEAR_LAST, order, regex=True), unsure.reindex(cells.index, fill_value=False)


def from_text(cells: pd.Series) -> pd.Series:
    """Give NaT where a cell is not a date. Slower parsers see only what the quicker ones left."""
    cells = cells.where(cells.str.contains(r"\d{4}|\d[ -][A-Za-z]{3,}\.?[ -]\d\d"))
    times = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True).astype(TIME)
    with warnings.catch_warnings(action="ignore"):
        for guess in (True, False):
            if len(left := cells[times.isna()].dropna()):
                form = (guess and guess_datetime_format(left.iloc[0])) or "mixed"
                times = times.fillna(
                    pd.to_datetime(left, format=form, errors="coerce", utc=True).astype(TIME)
                )
    return times
