"""Finds the independent units of a table: which rows are one student, and whether classes were assigned."""

import re

import numpy as np
import pandas as pd

from preceptor.core.errors import InvalidInput, some
from preceptor.core.tables.spelling import plain
from preceptor.core.tables.table import Table

STUDENT_COLUMN = re.compile(
    r"(anon|sis)?(student|user|learner|participant|pupil)(id|number|name)?|(subject|person)id|idnumber"
)
CLASS_COLUMN = re.compile(r"(class|classroom|cohort|section)(id)?")
SETTING_COLUMN = re.compile(r"class|cohort|section|room|school|teacher|course|district")
TEST_PHASE = r"(pre|post)([ _-]?test)?"
CHANCE = 0.01  # of a pattern arising in a table whose rows were assigned one by one
FEWEST_IDS = 5  # a column with fewer labels is a category, such as gender


def student_column(table: Table, used: list[str]) -> str | None:
    """The column whose name says that it identifies students. Several must agree on who is who."""
    named = [name for name in table.columns if STUDENT_COLUMN.fullmatch(plain(name)) and name not in used]
    if len({pd.factorize(table.strings(name))[0].tobytes() for name in named}) > 1:
        raise InvalidInput(
            f"name the students' column with --student; in {table.source} it may be {some(named)}"
        )
    return named[0] if named else None


def require_one_row_each(table: Table, group: pd.Series, used: list[str]) -> None:
    """Refuse a table with no student column if another column could hold the ids of repeated students."""
    suspects = []
    for name in table.columns:
        if name not in used and not SETTING_COLUMN.search(plain(name)):
            cells = table.strings(name).dropna()
            is_label = plain(name).endswith("id") or not table.is_numeric(name)
            if _lies_within(cells, group) or (is_label and FEWEST_IDS <= cells.nunique() < len(cells)):
                suspects.append(name)
    if suspects:
        raise InvalidInput(
            f"{table.source} may hold several rows for one student, since values repeat in {some(suspects)}. "
            f"Name the students' column, as in --student '{suspects[0]}', or add --row-per-student"
        )


def assigned_classes(table: Table, group: pd.Series, students: pd.Series, used: list[str]) -> str | None:
    """The column of classes that each lie in one group, as only the assignment of whole classes explains."""
    first_rows = group.index[~students.duplicated()]
    for name in table.columns:
        if name not in used and CLASS_COLUMN.fullmatch(plain(name)):
            classes = table.strings(name)[first_rows].dropna()
            if _lies_within(classes, group) and classes.groupby(group).nunique().min() > 1:
                return name
    return None


def _lies_within(labels: pd.Series, group: pd.Series) -> bool:
    """Whether labels subdivide the groups, and repeat too often for that to be chance."""
    group = group[labels.index]
    if not group.nunique() < labels.nunique() or group.groupby(labels).nunique().max() > 1:
        return False
    agreement = np.square(group.value_counts(normalize=True)).sum()  # of two rows drawn at random
    return bool(agreement ** (len(labels) - labels.nunique()) < CHANCE)


def read_students(table: Table, column: str, group: pd.Series) -> pd.Series:
    """Each row's student, who must be named, spelt in one way, and in one group."""
    ids = table.ids(column)
    table.refuse(column, ids.isna(), "names no student; fill it in, or add --row-per-student")
    table.refuse(
        column,
        ids != ids.groupby(ids.str.lower()).transform("first"),
        "differs from an earlier id only in letter case; spell each student one way",
    )
    table.refuse(
        column,
        group != group.groupby(ids).transform("first"),
        "is in two groups, and these tests need independent groups. If each row is a different student, "
        "as where each group is numbered from 1, add --row-per-student",
    )
    if ids.duplicated().any():
        _refuse_stacked_tests(table)
    return ids.rename(column)


def _refuse_stacked_tests(table: Table) -> None:
    for name in table.columns:
        labels = pd.Series(table.strings(name).dropna().unique()).str.lower()
        if labels.nunique() > 1 and labels.str.fullmatch(TEST_PHASE).all():
            raise InvalidInput(
                f"column {name} puts pretests and posttests on separate rows, which would be averaged; "
                "give each test a column of its own"
            )
