"""Reads a table of students as a school's systems export it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from preceptor.core.errors import InvalidInput
from preceptor.core.gradebooks.marks import look_like_fractions, positive_marks, read_marks
from preceptor.core.gradebooks.summaries import FULL_MARKS, find_summaries, matches, row_labels
from preceptor.core.options import option
from preceptor.core.tables.raw_table import RawTable

# The accounts that Canvas, Blackboard and Brightspace make for a teacher to preview a course.
TEST_STUDENT = (
    r"student,? (test|demo)|(test|demo)[,._-]? ?student|.*_previewuser"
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
    """A table whose summary rows and test students have been set aside."""

    table: RawTable  # the students' rows alone
    skipped: list[str]  # each other row's place and label
    _full_marks: RawTable  # the row that says what each column is out of, if there is one

    @classmethod
    def of(
        cls, table: RawTable, student: str | None, group: str | None = None, keep: np.ndarray | None = None
    ) -> Self:
        """Sort a table's rows, given its columns of ids and of conditions. Rows in `keep` are students."""
        labels, testers = row_labels(table, student, group), _test_students(table, student)
        skip = find_summaries(table, labels, student, group) | testers.notna().to_numpy()
        skip = skip if keep is None else skip & ~keep
        shown = testers.fillna(labels)
        skipped = [f"{table.place(row)} ({shown[row][:60]})" for row in np.flatnonzero(skip).tolist()]
        return cls(table.select(~skip), skipped, table.select(matches(labels, FULL_MARKS)))

    def without(self, rows: pd.Series, reason: str) -> Self:
        skipped = [f"{self.table.place(row)} ({reason})" for row in np.flatnonzero(rows).tolist()]
        return replace(self, table=self.table.select(~rows.to_numpy()), skipped=self.skipped + skipped)

    def scores(self, columns: Mapping[str, str], max_score: float | None) -> dict[str, pd.Series]:
        """Read each test's column as scores from 0 to 1, out of what the table states or else `max_score`."""
        stated = {column: self._stated_max_score(column) for column in columns.values()}
        marks = {column: positive_marks(self.table, column) for column in stated}
        unstated = [column for column in stated if not stated[column]]
        large = [column for column in unstated if marks[column].median() > 1]
        small = [column for column in unstated if look_like_fractions(marks[column], 1)]
        if large and small:
            raise InvalidInput(
                f"{self.table.source} seems to hold fractions in {small[0]} and marks in {large[0]}. Write "
                f"{small[0]} in percentages (50% for 0.5), and give {option('max_score')} for {large[0]}"
            )
        for column, full in stated.items():
            if full and max_score and full < marks[column].max() <= max_score:
                stated[column] = None  # extra credit is a reason to overrule the table
        if max_score is not None and all(stated.values()) and max_score not in stated.values():
            column, full = next(iter(stated.items()))
            raise InvalidInput(
                f"{self.table.source} says that {self.table.find(column)} is out of {full:g}, "
                f"and not {max_score:g}; leave out {option('max_score')}"
            )
        return {
            test: read_marks(self.table, column, stated[column] or max_score, bool(stated[column]))
            for test, column in columns.items()
        }

    def _stated_max_score(self, column: str) -> float | None:
        row = self._full_marks
        if len(row) and row.is_numeric(column) and (stated := row.numbers(column).max()) > 0:
            return float(stated)
        found = FULL_MARKS_IN_HEADER.search(self.table.find(column))
        return (float(found[1].replace(",", ".")) or None) if found else None


def _test_students(table: RawTable, student: str | None) -> pd.Series:
    """Give the name of each row that is a test student, in one column or in two that are side by side."""
    found = pd.Series(np.nan, range(len(table)), dtype="str")
    previous = found
    for column in table.columns:
        if column == student or NAME_COLUMN.search(column):
            cells = table.strings(column)
            for names in (cells, previous + " " + cells):
                found = found.fillna(names.where(names.str.fullmatch(TEST_STUDENT, case=False)))
            previous = cells
    return found
