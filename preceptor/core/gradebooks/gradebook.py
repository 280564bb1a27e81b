"""A table of students as a school's systems export it, with rows that are no student set aside."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from preceptor.core.errors import InvalidInput
from preceptor.core.gradebooks.marks import read_marks, without_ungraded
from preceptor.core.tables.spelling import NO_LABEL
from preceptor.core.tables.table import Table

FULL_MARKS = (
    r"points possible|possible points|out of|full marks|(max|maximum)\.? (points|score|marks?|grade)"
    r"|(total )?(points|marks) available"
)
SUMMARY = (
    r"((overall|group|class|course|section|grand) )?(averages?|avg\.?|mean|median|totals?|sum)"
    r"( scores?| grades?)?|standard deviation|std?\.? ?dev\.?|maximum|minimum"
    r"|(highest|lowest)( score| grade)?|due date"
)
# Each of these is also a name or someone's initials, so it counts only in a block of summary rows.
SHORT_SUMMARY = r"max\.?|min\.?|high|low|sd|std|n|count|mode|range"
LIKE_USERNAMES = ["avg", "mean", "sum"]  # these count only at the table's head or foot
# The accounts that Canvas, Blackboard and Brightspace make for a teacher to preview a course.
TEST_STUDENT = (
    r"student,? (test|demo)|(test|demo),? student|test[._]student|.*_previewuser"
    r"|zzstudent,? zzdemo|zzdemo,? zzstudent"
)
NAME_COLUMN = re.compile(r"name|^student$|^user$", re.IGNORECASE)
# Moodle's Grade/20.00, Blackboard's [Total Pts: 20 Score], Brightspace's MaxPoints:20, and "out of 20".
FULL_MARKS_IN_HEADER = re.compile(
    r"(?:(?:grade|score|marks?|points)\s*/|/(?=\d+[.,]00$)|total pts:|maxpoints:|out of)\s*(\d+(?:[.,]\d+)?)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Gradebook:
    table: Table  # the students' rows alone
    skipped: list[str]  # each other row's place and label
    _full_marks: Table  # the row that says what each column is out of, if there is one

    @classmethod
    def of(cls, table: Table, student: str | None, group: str | None = None) -> Self:
        """Sort a table's rows. `student` names its column of ids, and `group` that of the conditions."""
        labels = _labels(table, student)
        if not student:  # the first cell may hold a category, such as an ability of Average
            pairs = pd.DataFrame({"label": labels, "group": table.strings(group) if group else ""})
            labels = labels.mask(labels.isin(labels[pairs.duplicated()]), "")
        full_marks = labels.str.fullmatch(FULL_MARKS, case=False).to_numpy()
        summary = full_marks | labels.str.fullmatch(SUMMARY, case=False).to_numpy()
        summary = _with_short_labels(summary, labels)
        at_an_end = np.logical_and.accumulate(summary) | _foot(summary)
        summary &= at_an_end | (bool(student) & ~labels.isin(LIKE_USERNAMES).to_numpy())
        testers = _test_students(table, student)
        skip = summary | testers.notna().to_numpy()
        labels = testers.fillna(labels)
        skipped = [f"{table.place(row)} ({labels[row][:60]})" for row in np.flatnonzero(skip).tolist()]
        return cls(table.select(~skip), skipped, table.select(full_marks))

    def without(self, rows: pd.Series, reason: str) -> Self:
        skipped = [f"{self.table.place(row)} ({reason})" for row in np.flatnonzero(rows).tolist()]
        return replace(self, table=self.table.select(~rows.to_numpy()), skipped=self.skipped + skipped)

    def scores(self, column: str, max_score: float | None) -> pd.Series:
        """Marks as scores from 0 to 1, out of `max_score` or else of what the file itself states."""
        stated = self._stated_max_score(column)
        if stated and max_score and max_score != stated:
            highest = without_ungraded(self.table, column).numbers(column).max()
            if not stated < highest <= max_score:  # extra credit is a reason to overrule the file
                raise InvalidInput(
                    f"{self.table.source} says that {self.table.find(column)} is out of {stated:g}, "
                    f"and not {max_score:g}; leave out --max-score"
                )
        return read_marks(self.table, column, stated if max_score is None else max_score)

    def _stated_max_score(self, column: str) -> float | None:
        row = self._full_marks
        if len(row) and row.is_numeric(column) and (stated := row.numbers(column).max()) > 0:
            return float(stated)
        found = FULL_MARKS_IN_HEADER.search(self.table.find(column))
        return (float(found[1].replace(",", ".")) or None) if found else None


def _labels(table: Table, student: str | None) -> pd.Series:
    """Each row's id, or else a summary's label in any cell; in a table with no ids, in the first two."""
    labels = pd.Series(np.nan, range(len(table)), dtype="str")
    if student:
        ids = table.strings(student)
        # A formula that was dragged across the id column leaves an error or a fraction there.
        labels = ids.mask(ids.str.lower().isin(NO_LABEL) | ids.str.fullmatch(r"#.*[!?]|\d+[.,]\d*[1-9]\d*"))
    for column in table.columns if student else table.columns[:2]:
        if labels.isna().any():
            cells = table.strings(column).str.rstrip(": ")
            known = cells.str.fullmatch(f"{FULL_MARKS}|{SUMMARY}|{SHORT_SUMMARY}", case=False)
            labels = labels.fillna(cells.where(known))
    return labels.fillna("").str.rstrip(": ")


def _with_short_labels(summary: np.ndarray, labels: pd.Series) -> np.ndarray:
    """Add the rows such as Max that follow a summary row at the foot, or stand there as Max and Min."""
    short = labels.str.fullmatch(SHORT_SUMMARY, case=False).to_numpy()
    foot = _foot(summary | short)
    words = labels.str.lower().str.rstrip(".").where(foot)
    paired = words.isin(["max", "min"]).to_numpy() & ({"max", "min"} <= set(words))
    return summary | (foot & np.logical_or.accumulate((summary & foot) | paired))


def _foot(rows: np.ndarray) -> np.ndarray:
    """The unbroken run of these rows that ends the table."""
    return np.logical_and.accumulate(rows[::-1])[::-1]


def _test_students(table: Table, student: str | None) -> pd.Series:
    """The name of each row that is a test student, in one column or in two that are side by side."""
    found = pd.Series(np.nan, range(len(table)), dtype="str")
    previous = found
    for column in table.columns:
        if column == student or NAME_COLUMN.search(column):
            cells = table.strings(column)
            for names in (cells, previous + " " + cells):
                found = found.fillna(names.where(names.str.fullmatch(TEST_STUDENT, case=False)))
            previous = cells
    return found
