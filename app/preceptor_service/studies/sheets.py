"""Reads rosters and score sheets, as people save them."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError

from preceptor.core.errors import InvalidInput, some
from preceptor.core.gradebooks.gradebook import Gradebook
from preceptor.core.options import option
from preceptor.core.tables.raw_table import RawTable
from preceptor.core.tables.read_options import ReadOptions
from preceptor.core.tables.reading import read_table
from preceptor.core.tables.vocabulary import FLAGS, NO_LABEL, plain
from preceptor_service.studies.rosters import Enrollee
from preceptor_service.studies.scores import Graded

STUDENT_COLUMNS = ("student", "student_id")
ID_COLUMN = re.compile(r"(sis)?(student|user|login)?id(number)?|username|email(address)?")
CONSENT_COLUMN = re.compile(r"consent|assent|permission|opt(ed)?in|agree")
CONSENT_ANSWER = r"\b(?:consent|(?:dis)?agree|decline|opt(?:ed)?[ -](?:in|out))"
YES, NO = ["yes", "y", "true"], ["no", "n", "false"]
REFUSAL_COLUMN = re.compile(r"opt(ed|s)?out|withdr[ae]w|refus|declin|(no|not|non)consent")
Tell = Callable[[str], None]


def read_roster(
    path: Path,
    named: Mapping[str, str | None],
    max_score: float | None,
    options: ReadOptions | None = None,
    tell: Tell = print,
) -> list[Enrollee]:
    """`named` gives a column for student, cohort, pretest and consent; None means its own name, if there.

    An empty name for consent says that no column holds it.
    """
    table = read_table(path, [column or field for field, column in named.items()], options)
    found = {field: table.find(column) if column else table.get(field) for field, column in named.items()}
    student = found["student"] = _student_column(table, named["student"])
    _refuse_overlooked(table, found, no_consent=named.get("consent") == "")
    refusals = None
    if found["consent"]:
        refusals = (table.strings(found["consent"]).str.lower().map(FLAGS) == 0).to_numpy()
    book = Gradebook.of(table, student, keep=refusals)
    if found["consent"]:
        refusal = ~book.table.flags(found["consent"]).fillna(True)
        book.table.refuse(
            student, refusal & _nameless(book.table, student), "names no student, for a refusal"
        )
    book = _identified(book, student, [found["pretest"]], tell)
    table = book.table
    columns = {"student": _students(table, student)}
    if found["cohort"]:
        columns["cohort"] = cohorts = table.ids(found["cohort"])
        # Taken for two classes, one would be divided between conditions.
        respelt = cohorts.notna() & (cohorts != cohorts.groupby(cohorts.str.casefold()).transform("first"))
        table.refuse(found["cohort"], respelt, "differs from an earlier class only in letter case")
    if found["pretest"]:
        columns |= book.scores({"pretest": found["pretest"]}, max_score)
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
    path: Path,
    student: str | None,
    episode: str | None,
    named: Mapping[str, str],
    max_score: float | None,
    options: ReadOptions | None = None,
    tell: Tell = print,
) -> list[Graded]:
    """`named` gives the sheet's column for each test; with none, those called pretest and posttest."""
    table = read_table(path, [student or "student", *(named.values() or ["pretest", "posttest"])], options)
    named = named or {test: test for test in ("pretest", "posttest") if table.get(test)}
    if not named:
        raise InvalidInput(
            f"{path} has no pretest or posttest column; "
            f"name one with {option('posttest')} or {option('pretest')}"
        )
    student = _student_column(table, student)
    book = _identified(Gradebook.of(table, student), student, list(named.values()), tell)
    episodes = book.table.ids(episode) if episode else None
    students = pd.DataFrame({"student": _students(book.table, student, episodes), "episode": episodes})
    scores = pd.DataFrame(book.scores(named, max_score))
    return [
        Graded(who["student"], who.get("episode"), own)
        for who, own in zip(_known(students), _known(scores), strict=True)
    ]


def _student_column(table: RawTable, named: str | None) -> str:
    """Find the column of the frontend's ids. Canvas's Student holds names, beside several ids."""
    if named:
        return table.find(named)
    usual = [column for column in map(table.get, STUDENT_COLUMNS) if column]
    ids = [column for column in table.columns if ID_COLUMN.fullmatch(plain(column)) and column not in usual]
    if len(usual) == 1 and not (ids and table.strings(usual[0]).str.contains(" ").mean() >= 0.5):
        return usual[0]
    offered = f"it may be {some(usual + ids)}" if usual + ids else f"it has {some(table.columns, 20)}"
    raise InvalidInput(
        f"name the column of {table.source} that holds the frontend's student ids, "
        f"with {option('student')}; {offered}"
    )


def _refuse_overlooked(table: RawTable, found: Mapping[str, str | None], no_consent: bool) -> None:
    """Refuse an unnamed column that may hold consent or the pretest, since assignment is final."""
    for column in table.columns:
        name = plain(column)
        if REFUSAL_COLUMN.search(name) and table.strings(column).notna().any():
            raise InvalidInput(
                f"{table.source} has a column {column}, in which yes seems to mean a refusal; "
                "give the answers in one column called consent, with no for a refusal, or else rename it"
            )
        if column in found.values():
            continue
        if not (found["consent"] or no_consent) and _may_hold_consent(table, column):
            raise InvalidInput(
                f"{table.source} has a column {column}; if it records consent, name it with "
                f"{option('consent')}, and if no column does, add {option('consent', '')}"
            )
        if not found["pretest"] and "pretest" in name and table.is_numeric(column):
            raise InvalidInput(
                f"{table.source} has a column {column}; "
                f"if it is the pretest, name it with {option('pretest')}, else rename it"
            )


def _may_hold_consent(table: RawTable, column: str) -> bool:
    """Whether a column's name or cells speak of consent, or it has a no among answers of yes and no."""
    answers = table.strings(column).dropna().str.lower()
    if CONSENT_COLUMN.search(plain(column)) or answers.str.contains(CONSENT_ANSWER).any():
        return True
    return bool(answers.isin(NO).any() and answers.isin(YES + NO).mean() >= 0.5)


def _nameless(table: RawTable, student: str) -> pd.Series:
    """Mark the rows with no id. Moodle writes a dash there."""
    ids = table.strings(student)
    return ids.isna() | ids.isin([mark for mark in NO_LABEL if not any(map(str.isalpha, mark))])


def _identified(book: Gradebook, student: str, tests: list[str | None], tell: Tell) -> Gradebook:
    """Skip and list the rows that have no id. A mark with nothing else on its row is refused."""
    table = book.table
    nameless = _nameless(table, student)
    if nameless.any():
        marked = [table.find(test) for test in tests if test]
        cells = pd.DataFrame({column: table.strings(column) for column in table.columns if column != student})
        has_mark = cells.filter(marked).apply(lambda marks: marks.str.contains(r"\d")).any(axis=1)
        bare = cells.drop(columns=marked, errors="ignore").isna().all(axis=1)
        table.refuse(student, nameless & has_mark & bare, "names no student")
        book = book.without(nameless, f"no {student}")
    for row in book.skipped:
        tell(f"Skipped: {row}")
    if not len(book.table):
        raise InvalidInput(f"{table.source} has no rows with a student in column {student}")
    return book


def _students(table: RawTable, column: str, episodes: pd.Series | None = None) -> pd.Series:
    students = table.ids(column)
    table.refuse(
        column, pd.DataFrame({"student": students, "episode": episodes}).duplicated(), "is listed twice"
    )
    return students


def _known(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {name: value for name, value in row.items() if pd.notna(value)} for row in frame.to_dict("records")
    ]
