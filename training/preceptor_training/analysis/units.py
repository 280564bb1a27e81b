"""Finds the independent units of a table: which rows are one student, and whether classes were assigned."""

import re
from itertools import combinations

import numpy as np
import pandas as pd

from preceptor.core.errors import InvalidInput, some
from preceptor.core.options import option
from preceptor.core.tables.frames import as_arrow
from preceptor.core.tables.raw_table import RawTable
from preceptor.core.tables.vocabulary import plain

STUDENT_COLUMN = re.compile(
    r"(anon|sis)?(student|user|learner|participant|pupil)(id|number|name)?|(subject|person)id|idnumber"
)
CLASS_COLUMN = re.compile(r"(class|classroom|cohort|section)(id)?")
SETTING_COLUMN = re.compile(r"class|cohort|section|room|school|teacher|course|district")
TEST_PHASE = r"(pre|post)([ _-]?test)?"
CHANCE = 0.01  # of a pattern arising in a table whose rows were assigned one by one
FEWEST_IDS = 5  # a column with fewer labels is a category, such as gender
MOST_PAIRED = 12  # the columns, from the left, that are tried in pairs


def student_column(table: RawTable, used: list[str]) -> str | None:
    """Find the column whose name says that it identifies students. Several must agree on who is who."""
    named = [name for name in table.columns if STUDENT_COLUMN.fullmatch(plain(name)) and name not in used]
    if len({pd.factorize(table.strings(name))[0].tobytes() for name in named}) > 1:
        raise InvalidInput(
            f"name the students' column with {option('student')}; in {table.source} it may be {some(named)}"
        )
    return named[0] if named else None


def with_ids(table: RawTable, names: list[str]) -> tuple[RawTable, str]:
    """Give the table and its column of ids, which is added if several columns together identify students."""
    if len(names) == 1 and not table.get(names[0]):
        names = names[0].split(",")
    first, *others = columns = list(map(table.find, names))
    if not others:
        return table, first
    name = " + ".join(columns)
    ids = table.ids(first).str.cat(list(map(table.ids, others)), sep=" ", na_rep="")
    return table.with_column(name, as_arrow(ids.str.strip())), name


def require_one_row_each(table: RawTable, group: pd.Series, used: list[str]) -> None:
    """Refuse a table with no student column if one or two other columns could identify repeated students."""
    cells = {name: table.strings(name).dropna() for name in table.columns if name not in used}
    repeating = [name for name, values in cells.items() if 1 < values.nunique() < len(values)]
    singles = [name for name in repeating if not SETTING_COLUMN.search(plain(name))]
    suspects = [[name] for name in singles if _is_nested(cells[name], group)]
    # A column that gives the group away would make every pair with it look nested.
    crossed = [name for name in repeating if group.groupby(cells[name]).nunique().max() > 1]
    pairs = [list(pair) for pair in combinations(crossed[:MOST_PAIRED], 2) if set(pair) & set(singles)]
    suspects += [
        pair
        for pair in pairs
        if _is_nested((cells[pair[0]] + "\n" + cells[pair[1]]).dropna(), group, len(pairs))
    ]
    suspects += [
        [name]
        for name in singles
        if (plain(name).endswith("id") or not table.is_numeric(name)) and cells[name].nunique() >= FEWEST_IDS
    ]
    if suspects:
        listed = some(list(dict.fromkeys(map(" + ".join, suspects))))
        first = suspects[0] if len(suspects[0]) > 1 else suspects[0][0]
        raise InvalidInput(
            f"{table.source} may hold several rows for one student, since values repeat in {listed}. "
            f"Say what identifies a student, as in {option('student', first)}, "
            f"or add {option('row_per_student', True)}"
        )


def assigned_classes(table: RawTable, group: pd.Series, students: pd.Series, used: list[str]) -> str | None:
    """Find a column of classes that are nested in the groups, which shows cluster randomisation."""
    first_rows = group.index[~students.duplicated()]
    for name in table.columns:
        if name not in used and CLASS_COLUMN.fullmatch(plain(name)):
            classes = table.strings(name)[first_rows].dropna()
            if _is_nested(classes, group) and classes.groupby(group).nunique().min() > 1:
                return name
    return None


def _is_nested(labels: pd.Series, group: pd.Series, tried: int = 1) -> bool:
    """Whether each label lies in one group, too often for chance to explain it in `tried` tests."""
    group = group[labels.index]
    if not group.nunique() < labels.nunique() or group.groupby(labels).nunique().max() > 1:
        return False
    agreement = np.square(group.value_counts(normalize=True)).sum()  # of two rows drawn at random
    return bool(agreement ** (len(labels) - labels.nunique()) < CHANCE / tried)


def read_students(table: RawTable, column: str, group: pd.Series) -> pd.Series:
    """Give each row's student, who must be named, spelt in one way, and in one group."""
    ids = table.ids(column)
    table.refuse(
        column, ids.isna(), f"names no student; fill it in, or add {option('row_per_student', True)}"
    )
    table.refuse(
        column,
        ids != ids.groupby(ids.str.lower()).transform("first"),
        "differs from an earlier id only in letter case; spell each student one way",
    )
    table.refuse(
        column,
        group != group.groupby(ids).transform("first"),
        "is in two groups, and these tests need independent groups. If each row is a different student, "
        f"as where each group is numbered from 1, add {option('row_per_student', True)}",
    )
    if ids.duplicated().any():
        _refuse_stacked_tests(table)
    return ids.rename(column)


def _refuse_stacked_tests(table: RawTable) -> None:
    for name in table.columns:
        labels = pd.Series(table.strings(name).dropna().unique()).str.lower()
        if labels.nunique() > 1 and labels.str.fullmatch(TEST_PHASE).all():
            raise InvalidInput(
                f"column {name} puts pretests and posttests on separate rows, which would be averaged; "
                "give each test a column of its own"
            )
