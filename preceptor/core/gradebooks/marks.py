"""Reads a column of test marks as scores from 0 to 1, for imports, rosters, score sheets and analyses."""

from dataclasses import replace

import pandas as pd
import pyarrow as pa

from preceptor.core.errors import InvalidInput
from preceptor.core.tables.table import Table

FEWEST_MARKS = 5  # on a test of this many marks, most students who score at all get one or more
# What Canvas, Moodle, Blackboard and teachers write where there is no mark.
UNGRADED = (
    "ex|exc|excused|exempt|exempted|abs|absent"
    "|ungraded|not (yet )?graded|(needs|requires) grading|in progress"
)


def read_marks(table: Table, column: str, max_score: float | None) -> pd.Series:
    """Divide marks by `max_score`, which is 1 unless given, and refuse those that cannot be out of it."""
    full = 1 if max_score is None else max_score
    if not 0 < full < float("inf"):
        raise InvalidInput(f"--max-score must be a number above 0, not {full:g}")
    table = without_ungraded(table, column)
    scores = table.numbers(column, out_of=full)
    fix = "give the tests' full marks with --max-score" if full == 1 else "check --max-score"
    table.refuse(column, (scores < 0) | (scores > 1), f"is outside 0 to {full:g}; {fix}")

    # A cell such as 4% states its own scale.
    marks = (scores * full).round(9)[(scores > 0) & ~table.strings(column).str.endswith("%", na=False)]
    if full > 1 and _look_like_fractions(marks, full):
        how_many = "no score" if marks.max() <= 1 else "few scores"
        raise InvalidInput(
            f"{table.source}, column {table.find(column)} has {how_many} above 1, so it seems to hold "
            f"fractions and not marks out of {full:g}. For fractions, leave out --max-score; "
            f"if the marks really are so low, write them as percentages, such as {100 / full:.4g}% for 1"
        )
    return scores


def without_ungraded(table: Table, column: str) -> Table:
    """The table with an empty cell wherever this column says that a student has no mark, as EX does."""
    column = table.find(column)
    if not pa.types.is_string(table.load(column).type):
        return table
    cells = table.strings(column)
    marks = pa.chunked_array([pa.array(cells.mask(cells.str.fullmatch(UNGRADED, case=False)))]).cast("string")
    return replace(table, load=lambda name: marks if name == column else table.load(name))


def _look_like_fractions(marks: pd.Series, full: float) -> bool:
    """Whether positive marks are too small for their test. On a short one, half marks are no evidence."""
    if marks.empty:
        return False
    if full < FEWEST_MARKS:
        return bool(marks.max() <= 1 and (marks % 0.5).any())
    return bool(marks.max() <= 1 or (marks < 1).mean() > 0.5)
