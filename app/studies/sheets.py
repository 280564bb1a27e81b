"""Rosters and score sheets, as people save them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError

from app.errors import InvalidInput, some
from app.studies.rosters import Enrollee
from app.studies.scores import Graded
from app.tables.reading import read_table
from app.tables.table import Table

STUDENT_COLUMNS = ("student", "student_id")


def student_column(table: Table) -> str | None:
    return next(filter(None, map(table.get, STUDENT_COLUMNS)), None)


def read_roster(path: Path, named: Mapping[str, str | None], max_score: float) -> list[Enrollee]:
    """`named` gives a column for student, cohort, pretest and consent; None means its own name, if there."""
    table = read_table(path, [column or field for field, column in named.items()])
    found = {field: table.find(column) if column else table.get(field) for field, column in named.items()}
    # Ignoring such a column could export a student who said no.
    if not found["consent"] and (
        alike := [column for column in table.columns if "consent" in column.lower()]
    ):
        raise InvalidInput(
            f"{path} has a column {alike[0]}; if it records consent, name it with --consent, else rename it"
        )
    columns = {"student": _students(table, named["student"])}
    if found["cohort"]:
        columns["cohort"] = cohorts = table.ids(found["cohort"])
        # Taken for two classes, one would be divided between conditions.
        respelt = cohorts.notna() & (cohorts != cohorts.groupby(cohorts.str.casefold()).transform("first"))
        table.refuse(found["cohort"], respelt, "differs from an earlier class only in letter case")
    if found["pretest"]:
        columns["pretest"] = read_marks(table, found["pretest"], max_score)
    if found["consent"]:
        columns["consent"] = table.flags(found["consent"])
    roster = []
    for number, row in enumerate(_known(pd.DataFrame(columns))):
        try:
            roster.append(Enrollee.model_validate(row))
        except ValidationError as error:
            raise InvalidInput.from_validation(error, f"{path}, {table.place(number)}") from None
    return roster


def read_scores(
    path: Path, student: str | None, episode: str | None, named: Mapping[str, str], max_score: float
) -> list[Graded]:
    """`named` gives the sheet's column for each test; with none, those called pretest and posttest."""
    table = read_table(path, [student or "student", *(named.values() or ["pretest", "posttest"])])
    named = named or {test: test for test in ("pretest", "posttest") if table.get(test)}
    if not named:
        raise InvalidInput(f"{path} has no pretest or posttest column; name one with --pretest or --posttest")
    episodes = table.ids(episode) if episode else None
    students = pd.DataFrame({"student": _students(table, student, episodes), "episode": episodes})
    scores = pd.DataFrame({test: read_marks(table, column, max_score) for test, column in named.items()})
    return [
        Graded(who["student"], who.get("episode"), own)
        for who, own in zip(_known(students), _known(scores), strict=True)
    ]


def _students(table: Table, column: str | None, episodes: pd.Series | None = None) -> pd.Series:
    if not (column := column or student_column(table)):
        raise InvalidInput(
            f"name the students' column with --student; {table.source} has {some(table.columns, 20)}"
        )
    students = table.ids(column)
    if not len(students):
        raise InvalidInput(f"{table.source} has no rows")
    table.refuse(column, students.isna(), "names no student")
    table.refuse(
        column, pd.DataFrame({"student": students, "episode": episodes}).duplicated(), "is listed twice"
    )
    return students


def read_marks(table: Table, column: str, max_score: float) -> pd.Series:
    """As scores from 0 to 1."""
    if not 0 < max_score < float("inf"):
        raise InvalidInput("--max-score must be above 0")
    scores = table.numbers(column, out_of=max_score)
    table.refuse(column, (scores < 0) | (scores > 1), f"is outside 0 to {max_score:g}; is --max-score right?")
    return scores


def _known(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {name: value for name, value in row.items() if pd.notna(value)} for row in frame.to_dict("records")
    ]
