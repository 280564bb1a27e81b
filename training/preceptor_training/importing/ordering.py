"""Puts each episode's rows in order, and finds rows that were logged twice."""

import re
from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pandas as pd

from preceptor.core.errors import InvalidInput, some
from preceptor.core.tables.raw_table import RawTable
from preceptor_training.importing.request import Ambiguous, Request

FIRST_YEAR, LAST_YEAR = 1990, 2100  # a number that would be a time outside these is a counter
CLOCK_TIME = r"\d.*\d:\d\d|\d{1,4}[./-]\d{1,2}[./-]\d{2,4}"
MANY_ROWS = 20
MOSTLY = 0.75  # some logs have a row for each of a step's skills, under one number
ID = re.compile(r"(^|[\W_])(?i:id)$|[a-z](Id|ID)$")
# Values alone cannot tell a counter from a measurement or a random id. The name only raises the question.
COUNTER = re.compile(
    r"(?i)((^|[ _])(order|seq|sequence)[ _]?(id)?|^(step|row|turn|event|trial)[ _]?)(n|no|num|number|index)?$"
)


def is_counter(table: RawTable, column: str) -> bool:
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


def label_kind(column: str, values: np.ndarray) -> str | None:
    """Return "id" or "timestamp" for a numeric column that labels its rows, and None for a measurement."""
    if ID.search(column) or is_row_number(values):
        return "id"
    return "timestamp" if is_unix_time(values) else None


def arrange(
    table: RawTable,
    rows: pd.DataFrame,
    episode: np.ndarray,
    keys: pd.DataFrame,
    unused: list[str],
    features: Collection[str],
    request: Request,
) -> np.ndarray:
    """Return the positions of the rows to keep, in the order of `keys` within each episode.

    `keys` holds the times and the counter that the user named, if any. Where they tie, the table's order
    stands, unless the `unused` columns contradict it.
    """
    times = _unused_times(table, unused) if keys.columns.empty else {}
    unused = [column for column in unused if column not in times]
    moments = keys.assign(**{f"unused {name}": values for name, values in times.items()})
    kept = np.flatnonzero(~_repeats(table, rows, moments, unused, request))

    # A row with no key keeps its place after the row before it.
    filled = keys.iloc[kept].groupby(episode[kept]).ffill().groupby(episode[kept]).bfill()
    ranks = filled.assign(episode=episode[kept]).groupby(["episode", *keys], dropna=False).ngroup().to_numpy()
    if "order" not in keys:
        counters = _unused_counters(table, [one for one in unused if one not in features], episode, kept)
        _check_ties(table, {"at": times, "order": counters}, kept, ranks, request)
    in_order = not (pd.Series(ranks).groupby(episode[kept]).diff() < 0).any()
    return kept if in_order else kept[np.argsort(ranks, kind="stable")]


def _unused_times(table: RawTable, unused: list[str]) -> dict[str, pd.Series]:
    found = {}
    for column in unused:
        with suppress(InvalidInput):
            first = pd.Series(table.load(column).drop_null()[:MANY_ROWS].to_pylist(), dtype="object")
            numbers = pd.to_numeric(first, errors="coerce").dropna().to_numpy(dtype=float)
            if first.astype("str").str.contains(CLOCK_TIME).any() or (len(numbers) and is_unix_time(numbers)):
                found[column] = table.times(column)
    return found


def _unused_counters(
    table: RawTable, unused: list[str], episode: np.ndarray, kept: np.ndarray
) -> dict[str, pd.Series]:
    """Find the counters that seldom repeat in an episode, and the ids that fall on every row."""
    found = {}
    for column in unused:
        if COUNTER.search(column) or ID.search(column):
            with suppress(InvalidInput):
                values = table.numbers(column)
                each = values.iloc[kept].groupby(episode[kept])
                counts = COUNTER.search(column) and each.nunique().sum() >= MOSTLY * len(kept)
                if (values.dropna() % 1 == 0).all() and (counts or each.diff().max() < 0):
                    found[column] = values
    return found


def _check_ties(
    table: RawTable,
    found: dict[str, dict[str, pd.Series]],
    kept: np.ndarray,
    ties: np.ndarray,
    request: Request,
) -> None:
    """Refuse the table's order where all the unused times and counters that move contradict it."""
    falls = {}
    for keyword, columns in found.items():
        for column, values in columns.items():
            change = values.rank().iloc[kept].groupby(ties).diff()
            if change.fillna(0).any():
                falls[keyword, column] = change < 0
    if falls and all(fall.any() for fall in falls.values()):
        (keyword, column), fall = next(iter(falls.items()))
        raise Ambiguous(
            f"{table.source}, {table.place(int(fall.idxmax()))}: the value in column {column} "
            "is earlier than on this student's row before, so the order of the rows is in doubt.",
            {
                "To order the rows by it": {keyword: column},
                "To keep the order of the rows": request.ignoring(*(name for _, name in falls)),
            },
        )


def _repeats(
    table: RawTable, rows: pd.DataFrame, moments: pd.DataFrame, others: list[str], request: Request
) -> np.ndarray:
    """Return a mask of the rows to drop, because they repeat an earlier one.

    Equal rows can be separate events. They are taken for repeats where a time of day or a counter is equal
    too (`moments` has these), where every row has a twin, or where each episode would otherwise have one row.
    """
    stamped = np.zeros(len(rows), dtype=bool)
    if request.repeats == "keep":
        return stamped
    for _, moment in moments.items():
        dated = moment.dtype.kind == "M" and (moment.dropna() == moment.dropna().dt.normalize()).all()
        stamped |= moment.notna().to_numpy() & (not dated)
    compared = rows.assign(**moments)
    group = compared.groupby(list(compared), sort=False, dropna=False).ngroup().to_numpy()
    episodes = len(rows.filter(["student", "episode"]).drop_duplicates())

    def in_question() -> np.ndarray:
        counts = np.bincount(group)
        doubled = len(counts) >= MANY_ROWS and (len(counts) == episodes or not (counts % 2).any())
        return pd.Series(group).duplicated().to_numpy() & (stamped | doubled | (request.repeats == "drop"))

    overlooked = []
    for column in others:
        if not in_question().any():
            break
        cells = table.strings(column)
        codes = pd.factorize(cells)[0] + 1
        if cells.str.isdecimal().all() and is_row_number(pd.to_numeric(cells).to_numpy(dtype=float)):
            continue
        if stamped.any() and _is_bookkeeping(table, column, codes, group):
            codes[stamped] = 0
            overlooked.append(column)
        group = pd.factorize(group * (len(rows) + 1) + codes)[0]
    repeats = in_question()
    if repeats.any() and request.repeats is None:
        row = int(repeats.argmax())
        raise Ambiguous(
            f"{table.source}, {table.place(row)} repeats {table.place(int((group == group[row]).argmax()))}, "
            f"and {repeats.sum():,} of the {len(rows):,} rows repeat an earlier one in this way"
            + (f" (not comparing {some(overlooked)})." if overlooked else "."),
            {"To count each once": {"repeats": "drop"}, "If they are separate events": {"repeats": "keep"}},
        )
    return repeats


def _is_bookkeeping(table: RawTable, column: str, codes: np.ndarray, group: np.ndarray) -> bool:
    """Whether a column may tell how a row was logged or exported, and not what happened.

    Such a column is not a measurement. It has one run of rows for each value, as an event's id or a source
    file's name does, or else it is all that parts the twins in a table where every row has one.
    """
    with suppress(InvalidInput):
        if table.is_numeric(column) and not label_kind(column, table.numbers(column).to_numpy()):
            return False
    return bool(0 < np.count_nonzero(np.diff(codes)) < len(set(codes)) or np.bincount(group).min() > 1)
