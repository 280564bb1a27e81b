"""Reads a column of test marks as scores from 0 to 1, for imports, rosters, score sheets and analyses."""

import pandas as pd
import pyarrow as pa

from preceptor.core.errors import InvalidInput
from preceptor.core.options import option
from preceptor.core.tables.frames import as_arrow
from preceptor.core.tables.raw_table import RawTable

FEWEST_MARKS = 5  # on a test of this many marks, most students who score at all get one or more
# What Canvas, Moodle, Blackboard and teachers write where there is no mark.
UNGRADED = (
    "ex|exc|excused|exempt|exempted|abs|absent"
    "|ungraded|not (yet )?graded|(needs|requires) grading|in progress"
)


def read_marks(table: RawTable, column: str, max_score: float | None, stated: bool = False) -> pd.Series:
    """Divide marks by `max_score`, which is 1 unless given, and refuse those that cannot be out of it.

    `stated` says that the table itself gave `max_score`, so that advice does not blame an option.
    """
    full, keyword = 1 if max_score is None else max_score, option("max_score")
    if not 0 < full < float("inf"):
        raise InvalidInput(f"{keyword} must be a number above 0, not {full:g}")
    table = without_ungraded(table, column)
    scores, marks = table.numbers(column, out_of=full), positive_marks(table, column)
    fix = f"give the tests' full marks with {keyword}" if full == 1 else f"check {keyword}"
    if stated or (full == 1 and look_like_fractions(marks, FEWEST_MARKS)):
        fix = f"correct it, or for extra credit give the highest possible score with {keyword}"
    table.refuse(column, (scores < 0) | (scores > 1), f"is outside 0 to {full:g}; {fix}")

    # Whole marks agree with the table's own statement, however low they are.
    if full > 1 and look_like_fractions(marks, full) and not (stated and (marks % 1 == 0).all()):
        fix = "change the table's full marks to 1" if stated else f"leave out {keyword}, if no test has marks"
        how_many, first = ("no score", "") if marks.max() <= 1 else ("few scores", "correct those and ")
        raise InvalidInput(
            f"{table.source}, column {table.find(column)} has {how_many} above 1, so it seems to hold "
            f"fractions and not marks out of {full:g}. For fractions, {first}{fix}. Or write the column in "
            f"percentages: 50% for a fraction of 0.5, or {100 / full:.4g}% for a mark of 1"
        )
    return scores


def positive_marks(table: RawTable, column: str) -> pd.Series:
    """Give the marks that say something of a column's scale: not zero, and not a percentage such as 4%."""
    marks = without_ungraded(table, column).numbers(column)
    return marks[(marks > 0) & ~table.strings(column).str.endswith("%", na=False)]


def without_ungraded(table: RawTable, column: str) -> RawTable:
    """Give the table with an empty cell wherever this column says that a student has no mark, as EX does."""
    column = table.find(column)
    if not pa.types.is_string(table.load(column).type):
        return table
    cells = table.strings(column)
    return table.with_column(column, as_arrow(cells.mask(cells.str.fullmatch(UNGRADED, case=False))))


def look_like_fractions(marks: pd.Series, full: float) -> bool:
    """Whether positive marks are too small for their test. On a short one, half marks are no evidence."""
    if marks.empty:
        return False
    if full < FEWEST_MARKS:
        return bool(marks.max() <= 1 and (marks % 0.5).any())
    return bool(marks.max() <= 1 or (marks < 1).mean() > 0.5)
