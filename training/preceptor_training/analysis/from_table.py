"""Prepares any table for analysis: one named outcome, or all that its tests and training times yield."""

import re
from difflib import get_close_matches
from pathlib import Path

import pandas as pd

from preceptor.core.columns import NAMED_POSTTEST
from preceptor.core.errors import InvalidInput, some
from preceptor.core.gradebooks.gradebook import Gradebook
from preceptor.core.gradebooks.marks import without_ungraded
from preceptor.core.options import option
from preceptor.core.tables.raw_table import RawTable
from preceptor.core.tables.read_options import ReadOptions
from preceptor.core.tables.reading import read_table
from preceptor_training.analysis import units
from preceptor_training.analysis.measures import pick, study_measures
from preceptor_training.analysis.study_data import MOST_GROUPS, AnalysisOptions, StudyData, Variable

USUAL_COLUMNS = ["condition", "pretest", "posttest", "training_minutes", "student", "student_id"]
DERIVED = re.compile(r"nlg|learning.?efficiency|posttest.?per.?hour", re.IGNORECASE)
FURTHER_POSTTEST = re.compile(r"post[ _-]?test[ _](?!per hour)(.+)", re.IGNORECASE)


def study_from_table(
    source: pd.DataFrame | Path | str, options: AnalysisOptions, file: ReadOptions
) -> StudyData:
    group, outcome, classes = options.group, options.outcome, options.classes
    if options.student and options.row_per_student:
        raise InvalidInput(f"give {option('student')} or {option('row_per_student')}, and not both")
    named = [name for name in (group, outcome, options.covariate, classes, *options.student) if name]
    table = read_table(source, named + ([] if group and outcome else USUAL_COLUMNS), file)
    group = group or table.get("condition")
    from_tests = table.get("posttest") and (
        not outcome or (DERIVED.match(outcome) and not table.get(outcome))
    )
    if not group or not (outcome or from_tests):
        raise InvalidInput(
            f"a table needs {option('group')} and {option('outcome')}; "
            f"{table.source} has {some(table.columns, 20)}"
        )
    table, student = units.with_ids(table, options.student) if options.student else (table, None)
    roles = {"group": group, "y": None if from_tests else outcome, "x": options.covariate, "class": classes}
    names = {role: table.find(name) for role, name in roles.items() if name}
    if len({*names.values(), student}) <= len(names):
        raise InvalidInput(
            "one column is named twice; the group, outcome, covariate, class and student each need their own"
        )
    tests = _test_columns(table) if from_tests else {}
    used = [*names.values(), *tests.values()]
    if not (student or options.row_per_student):
        student = units.student_column(table, used)

    book = Gradebook.of(table, student, names["group"])
    notes = [f"Rows that are no student, and are left out: {some(book.skipped, 20)}."] if book.skipped else []
    unplaced = book.table.words(names["group"]).isna()
    if unplaced.any():
        notes.append(f"Rows with no {names['group']}, which are left out: {unplaced.sum():,}.")
        book = book.without(unplaced, "no group")
    table = book.table
    rows = pd.DataFrame(
        {"group": _groups(table, names["group"])} | _measured(book, names, tests, options.max_score)
    )

    ids = units.read_students(table, student, rows["group"]) if student else rows.index.to_series()
    if not (student or options.row_per_student):
        units.require_one_row_each(table, rows["group"], used)
        notes.append("No column names the students, so each row is taken for one.")
    if not (classes or options.ignore_classes) and (
        classes := units.assigned_classes(table, rows["group"], ids, [*used, *options.student])
    ):
        names["class"] = classes
        notes.append(
            f"Every {classes} lies within one group, so it is taken as the unit; "
            f"{option('ignore_classes', True)} prevents that."
        )
    if classes:
        rows = rows.assign(**{"class": table.ids(classes)})
    rows = _one_per_student(rows, ids, notes)

    series = {role: rows[role].rename(name) for role, name in names.items()}
    before = series.get("x")
    if from_tests:
        measures = study_measures(rows, notes) or {"posttest": Variable(rows["posttest"])}
        primary = measures.pop(pick(outcome, list(measures)) if outcome else next(iter(measures)))
        outcomes = [primary if before is None else Variable(primary.values, before), *measures.values()]
        before = rows["pretest"] if rows["pretest"].notna().any() else before
    else:
        outcomes = [Variable(series["y"], before)]
    baselines = [] if before is None else [Variable(before)]
    return StudyData(
        Path(table.source).name, series["group"], series.get("class"), outcomes, baselines, notes=notes
    )


def _groups(table: RawTable, column: str) -> pd.Series:
    """Give each row's group. A typing slip would make a group of its own, and change the test."""
    groups = table.words(column)
    counts = groups.value_counts()
    if len(counts) <= MOST_GROUPS:
        for label in counts.index[counts == 1]:
            others = [other for other in counts.index[counts > 1] if other[:-1] != label[:-1]]
            if close := get_close_matches(label, others, 1, 0.85):
                table.refuse(column, groups == label, f"is on no other row; is it a slip for {close[0]}?")
    return groups


def _test_columns(table: RawTable) -> dict[str, str]:
    """Find the table's tests and training time, by the names of a dataset's columns."""
    found = {name: table.get(name) for name in ("pretest", "posttest", "training_minutes")}
    for column in table.columns:
        further = FURTHER_POSTTEST.fullmatch(column)
        if further and without_ungraded(table, column).is_numeric(column):
            found[NAMED_POSTTEST + further[1]] = column
    return {name: column for name, column in found.items() if column}


def _measured(
    book: Gradebook, names: dict[str, str], tests: dict[str, str], max_score: float | None
) -> dict[str, pd.Series]:
    """Read tests as scores from 0 to 1, and a named outcome or covariate in the file's own units."""
    table = book.table
    values = {
        role: without_ungraded(table, names[role]).numbers(names[role]) for role in "yx" if role in names
    }
    if not tests:
        if max_score is not None:
            book.scores({"y": names["y"]}, max_score)  # refuses marks that cannot be out of it
        return values
    unknown = pd.Series(float("nan"), range(len(table)))
    minutes = unknown
    if column := tests.get("training_minutes"):
        minutes = table.numbers(column)
        table.refuse(column, minutes < 0, "is negative")
    scores = book.scores({name: column for name, column in tests.items() if "test" in name}, max_score)
    times = minutes.where(scores["posttest"].notna())
    return values | {"pretest": unknown} | scores | {"training_minutes": times}


def _one_per_student(rows: pd.DataFrame, ids: pd.Series, notes: list[str]) -> pd.DataFrame:
    """Average each student's rows, since counting them apart would be pseudoreplication."""
    labels = rows.columns.intersection(["group", "class"])
    students = rows.assign(id=ids).groupby([*labels, "id"], dropna=False).mean().reset_index()
    if len(twice := students["id"][students["id"].duplicated()]):
        raise InvalidInput(
            f"the class is the unit, but these students are in two classes: {some(list(twice))}"
        )
    if len(students) < len(rows):
        notes.append(
            f"The {len(rows):,} rows belong to {len(students):,} students, by column {ids.name}; "
            "each counts once, by their mean."
        )
    return students
