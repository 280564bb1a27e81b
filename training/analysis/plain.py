"""Any table, as a design: for one named outcome, or for all that its pretest, posttests and times yield."""

import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from app.columns import NAMED_POSTTEST
from app.errors import InvalidInput, some
from app.studies.sheets import STUDENT_COLUMNS, read_marks, student_column
from app.tables.reading import read_table
from app.tables.table import Table
from training.analysis.design import Design, Measure
from training.analysis.measures import pick, study_measures

STUDY_COLUMNS = ("condition", "pretest", "posttest", "training_minutes")
DERIVED = re.compile(r"nlg|learning.?efficiency|posttest.?per.?hour", re.IGNORECASE)
FURTHER_POSTTEST = re.compile(r"post[ _-]?test[ _](?!per hour)(.+)", re.IGNORECASE)


def read_plain(
    path: Path,
    group: str | None,
    outcome: str | None,
    covariate: str | None = None,
    classes: str | None = None,
    max_score: float = 1,
) -> Design:
    named = [name for name in (group, outcome, covariate, classes) if name]
    table = read_table(path, named if group and outcome else [*named, *STUDY_COLUMNS, *STUDENT_COLUMNS])
    group = group or table.get("condition")
    from_tests = table.get("posttest") and (
        not outcome or (DERIVED.match(outcome) and not table.get(outcome))
    )
    if not group or not (outcome or from_tests):
        raise InvalidInput(f"a table needs --group and --outcome; {path} has {some(table.columns, 20)}")
    roles = {"group": group, "y": None if from_tests else outcome, "x": covariate, "class": classes}
    names = {role: table.find(name) for role, name in roles.items() if name}
    if len(set(names.values())) < len(names):
        raise InvalidInput(
            "one column is named twice; the group, outcome, covariate and class each need their own"
        )
    readers: dict[str, Callable[[str], pd.Series]] = {"group": table.words, "class": table.ids}
    rows = pd.DataFrame({role: readers.get(role, table.numbers)(name) for role, name in names.items()})
    if from_tests:
        rows = rows.assign(**_tests(table, max_score))

    notes = []
    if unplaced := int(rows["group"].isna().sum()):
        notes.append(f"Rows with no {names['group']}, which are left out: {unplaced:,}.")
    rows = rows[rows["group"].notna()]
    if student := student_column(table):
        rows = _one_per_student(rows, table.ids(student)[rows.index], notes)
    rows = rows.reset_index(drop=True)
    series = {role: rows[role].rename(name) for role, name in names.items()}
    before = series.get("x")
    if from_tests:
        measures = study_measures(rows, notes) or {"posttest": Measure(rows["posttest"])}
        primary = measures.pop(pick(outcome, list(measures)) if outcome else next(iter(measures)))
        outcomes = [primary if before is None else Measure(primary.values, before), *measures.values()]
        before = rows["pretest"] if rows["pretest"].notna().any() else before
    else:
        outcomes = [Measure(series["y"], before)]
    baselines = [] if before is None else [Measure(before)]
    return Design(path.name, series["group"], series.get("class"), outcomes, baselines, notes=notes)


def _tests(table: Table, max_score: float) -> dict[str, pd.Series]:
    """Under the names of a dataset's columns."""
    tests = {test: table.get(test) for test in ("pretest", "posttest")}
    for column in table.columns:
        if (further := FURTHER_POSTTEST.fullmatch(column)) and table.is_numeric(column):
            tests[NAMED_POSTTEST + further[1]] = column
    unknown = pd.Series(float("nan"), range(len(table)))
    minutes = table.get("training_minutes")
    scores = {test: read_marks(table, name, max_score) if name else unknown for test, name in tests.items()}
    times = table.numbers(minutes) if minutes else unknown
    return scores | {"training_minutes": times.where(scores["posttest"].notna())}


def _one_per_student(rows: pd.DataFrame, ids: pd.Series, notes: list[str]) -> pd.DataFrame:
    """A log repeats a student on many rows, and counting each would make any difference look certain."""
    student = ids.fillna("\n" + ids.index.to_series().astype(str))
    labels = rows.columns.intersection(["group", "class"])
    students = rows.assign(id=student).groupby([*labels, "id"], dropna=False).mean().reset_index()
    if len(students) < len(rows):
        notes.append(
            f"The {len(rows):,} rows belong to {len(students):,} students; each counts once, by their mean."
        )
    if crossing := int((students.groupby("id")["group"].nunique() > 1).sum()):
        notes.append(
            f"{crossing:,} student ids occur in more than one group, and are taken for different students. "
            "If they are the same students, these tests for independent groups do not apply."
        )
    return students
