"""Puts each episode's rows in order, and finds rows that were logged twice."""

from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pandas as pd

from preceptor.core.errors import InvalidInput
from preceptor.core.tables.table import Table
from preceptor_training.importing.request import Request, Undecided

FIRST_YEAR, LAST_YEAR = 1990, 2100  # a number that would be a time outside these is a counter
CLOCK_TIME = r"\d.*\d:\d\d|\d{1,4}[./-]\d{1,2}[./-]\d{2,4}"
MANY_ROWS = 20


def is_counter(table: Table, column: str) -> bool:
    """Whether a column that should say when holds numbers that are no times."""
    if not table.is_numeric(column) or (numbers := table.numbers(column).dropna()).empty:
        return False
    try:
        times = table.times(column).dropna()
    except InvalidInput:
        return not is_unix_time(numbers.to_numpy()) and numbers.median() < 9e8
    # Dates with no time of day repeat from student to student, and a counter does not.
    days = (times == times.dt.normalize()).all() and numbers.is_unique and numbers.max() < 1e5
    return bool(days or not FIRST_YEAR <= times.median().year <= LAST_YEAR)


def is_unix_time(values: np.ndarray) -> bool:
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    return any(low > 9e8 * unit and high < 2.5e9 * unit for unit in (1, 1000))


def is_row_number(values: np.ndarray) -> bool:
    spans = values.max() - values.min() + 1 == len(values) > 2 * MANY_ROWS
    return bool(spans and (values % 1 == 0).all() and pd.Series(values).is_unique)


def sort_order(keys: pd.DataFrame, episode: np.ndarray) -> np.ndarray:
    """The file's order, unless the keys run against it within an episode. A row with none keeps its place."""
    if keys.columns.empty:
        return np.arange(len(keys))
    filled = keys.groupby(episode).ffill().groupby(episode).bfill()
    order = np.lexsort((*(filled[name].rank(method="dense") for name in reversed(keys.columns)), episode))
    return np.arange(len(keys)) if (order == np.argsort(episode, kind="stable")).all() else order


def unused_clocks(table: Table, unused: Collection[str]) -> dict[str, pd.Series]:
    """The columns of times that no option names."""
    clocks = {}
    for column in unused:
        with suppress(InvalidInput):
            first = pd.Series(table.load(column).drop_null()[:MANY_ROWS].to_pylist(), dtype="object")
            numbers = pd.to_numeric(first, errors="coerce").dropna().to_numpy(dtype=float)
            if first.astype("str").str.contains(CLOCK_TIME).any() or (len(numbers) and is_unix_time(numbers)):
                clocks[column] = table.times(column)
    return clocks


def check_file_order(table: Table, clocks: dict[str, pd.Series], episode: np.ndarray) -> None:
    """Refuse to go by the file's order where every column of times contradicts it."""
    steps = {name: times.groupby(episode).diff().dt.total_seconds() for name, times in clocks.items()}
    moving = {name: seconds for name, seconds in steps.items() if seconds.fillna(0).any()}
    if moving and all((seconds < 0).any() for seconds in moving.values()):
        column = next(iter(moving))
        raise Undecided(
            f"{table.source}, {table.place(int((moving[column] < 0).idxmax()))}: the time in column {column} "
            "is earlier than on this student's row before, so the order of the rows is in doubt.",
            {"To order the rows by it": {"at": column}, "To keep the file's order": {"ignore": [column]}},
        )


def repeated_rows(
    table: Table, rows: pd.DataFrame, others: Collection[str], moments: list[pd.Series], request: Request
) -> np.ndarray:
    """Which rows to drop as repeats of an earlier one, in `rows` and in the file's `others` columns.

    Equal rows can be separate events, so they raise the question only where one of `moments`, a time of day
    or a counter, is equal too; where every row has a twin; or where each episode would else have one row.
    """
    nothing = np.zeros(len(rows), dtype=bool)
    if request.repeats == "keep":
        return nothing
    stamped = nothing.copy()
    for moment in moments:
        dated = moment.dtype.kind == "M" and (moment.dropna() == moment.dropna().dt.normalize()).all()
        stamped |= moment.notna().to_numpy() & (not dated)
    group = rows.groupby(list(rows), sort=False, dropna=False).ngroup().to_numpy()
    episodes = len(rows.filter(["student", "episode"]).drop_duplicates())

    def in_question() -> np.ndarray:
        counts = np.bincount(group)
        doubled = len(counts) >= MANY_ROWS and (len(counts) == episodes or not (counts % 2).any())
        return pd.Series(group).duplicated().to_numpy() & (stamped | doubled | (request.repeats == "drop"))

    for column in others:
        if not in_question().any():
            return nothing
        cells = table.strings(column)
        if not (cells.str.isdecimal().all() and is_row_number(pd.to_numeric(cells).to_numpy(dtype=float))):
            group = pd.factorize(group * (len(rows) + 1) + pd.factorize(cells)[0] + 1)[0]
    repeats = in_question()
    if repeats.any() and request.repeats is None:
        row = int(repeats.argmax())
        raise Undecided(
            f"{table.source}, {table.place(row)} repeats {table.place(int((group == group[row]).argmax()))}, "
            f"and {repeats.sum():,} of the {len(rows):,} rows repeat an earlier one in this way.",
            {"To count each once": {"repeats": "drop"}, "If they are separate events": {"repeats": "keep"}},
        )
    return repeats
