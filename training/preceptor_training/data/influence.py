"""Bounds one student's influence, by winsorising their values and by capping their number of rows."""

import numpy as np
import pandas as pd

from preceptor.core.columns import PROBLEM, STEP
from preceptor.core.fold import Decisions, leaves_choice

FEWEST_STUDENTS = 5  # fewer do not show what range is usual
MOST_OUTLIERS, STUDENTS_PER_OUTLIER = 3, 50
MARGIN = 0.25  # of the width of the other students' range
BUSY = 0.95  # the quantile of students that sets an allowance
SPARE_DECISIONS = 1.5  # times that student's, so that an episode of ordinary length is never cut


def winsorise(values: np.ndarray, student: np.ndarray, margin: float = MARGIN) -> np.ndarray:
    """Clip values a little beyond the range that remains without the most extreme students at each end.

    At most three are set aside at an end, so a large class with a truly long tail keeps its mean. NaN stays.
    """
    own = pd.Series(values).groupby(student).agg(["min", "max"]).dropna()
    if len(own) < FEWEST_STUDENTS:
        return values
    lowest, highest = np.sort(own["min"]), np.sort(own["max"])[::-1]
    # Where only a few students ever succeed, setting them all aside would leave no range.
    for outliers in range(min(1 + len(own) // STUDENTS_PER_OUTLIER, MOST_OUTLIERS), 0, -1):
        low, high = lowest[outliers], highest[outliers]
        if low < high:
            return values.clip(low - margin * (high - low), high + margin * (high - low))
    return values


def within_allowance(rows: Decisions, students: np.ndarray) -> np.ndarray:
    """Return a mask of the rows within each student's caps. `students` has an entry for each episode.

    Whether a row is kept depends on none of the student's later rows, so the cut favours no outcome.
    """
    student, free = students[rows.episode], leaves_choice(rows.allowed)
    beyond = np.zeros(len(rows), dtype=bool)
    for counted, spare in (
        (rows.positions() == 0, 1),
        (rows.level == PROBLEM, SPARE_DECISIONS),
        (free & (rows.level == PROBLEM), SPARE_DECISIONS),
        (free & (rows.level == STEP), SPARE_DECISIONS),
    ):
        if counted.any():
            counts = np.unique(student[counted], return_counts=True)[1]
            allowance = spare * np.quantile(counts, BUSY, method="lower")
            beyond |= counted & (pd.Series(counted).groupby(student).cumsum().to_numpy() > allowance)
    return ~pd.Series(beyond).groupby(rows.episode).cummax().to_numpy()
