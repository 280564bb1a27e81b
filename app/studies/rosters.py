"""Assigns a class list ahead of the first lesson."""

from collections import Counter
from typing import Annotated

from pydantic import BaseModel, Field
from sqlalchemy import Connection, select

from app.access.pseudonyms import Pseudonyms
from app.episodes.messages import Flag, Id
from app.errors import Conflict, InvalidInput, some
from app.storage import audit
from app.storage.schema import assignments, events
from app.strict import Strict
from app.studies.assigning import Newcomer, enrol
from app.studies.consent import record_consent, refused
from app.studies.store import open_studies, read_study
from app.tutors.definition import TutorName

LONGEST_ROSTER = 10_000


class Enrollee(Strict):
    student: Id
    cohort: Id | None = None
    pretest: Annotated[float, Field(strict=True, ge=0, le=1)] | None = None
    consent: Flag | None = None


class Roster(Strict):
    study: TutorName
    students: list[Enrollee] = Field(min_length=1, max_length=LONGEST_ROSTER)
    dry_run: Flag = Field(False, description="Show the assignments that a real run would make, and keep none")


class Placement(BaseModel):
    student: str
    condition: str | None
    note: str | None


def assign_roster(connection: Connection, actor: str, roster: Roster) -> list[Placement]:
    audit.begin_change(connection)
    study, students = read_study(connection, roster.study), roster.students
    if study not in open_studies(connection).values():
        raise Conflict(f"study {study.name} is closed", "study")
    if repeated := [name for name, count in Counter(row.student for row in students).items() if count > 1]:
        raise InvalidInput(f"on the roster more than once: {some(repeated)}", "students")
    if study.unit == "class" and (classless := [row.student for row in students if row.cohort is None]):
        raise InvalidInput(
            f"this study assigns whole classes, but these have no cohort: {some(classless)}. "
            "In a sheet, --cohort names the column",
            "students",
        )

    record_consent(
        connection, actor, {row.student: row.consent for row in students if row.consent is not None}
    )
    pseudonyms = list(map(Pseudonyms.read(connection).student, (row.student for row in students)))
    newcomers = [
        Newcomer(name, row.cohort, row.pretest) for name, row in zip(pseudonyms, students, strict=True)
    ]
    conditions = enrol(connection, study.name, newcomers)
    decided = select(events.c.student).where(events.c.tutor == study.tutor, events.c.kind == "decision")
    started = connection.scalars(decided.where(events.c.student.in_(pseudonyms)).distinct())
    notes = dict.fromkeys(started, "has started: an episode under way keeps its policy")
    notes |= _overruled(connection, study.name, newcomers)
    notes |= dict.fromkeys(refused(connection), "refused consent, or was erased")
    audit.record(connection, actor, "study assign", study=study.name, students=len(students))
    if roster.dry_run:
        connection.get_transaction().rollback()  # type: ignore[union-attr]
    return [
        Placement(student=row.student, condition=conditions.get(name), note=notes.get(name))
        for name, row in zip(pseudonyms, students, strict=True)
    ]


def _overruled(connection: Connection, study: str, newcomers: list[Newcomer]) -> dict[str, str]:
    """Notes for those whom the roster gives another class or pretest than they were randomised on."""
    query = select(assignments).where(assignments.c.study == study)
    kept = {row.student: row for row in connection.execute(query)}
    notes = {}
    for student, cohort, pretest, _ in newcomers:
        if row := kept.get(student):
            if cohort not in (None, row.cohort):
                notes[student] = f"was assigned before, and keeps cohort {row.cohort}"
            elif pretest not in (None, row.pretest):
                notes[student] = f"was assigned before, on pretest {row.pretest:g}; `scores` corrects a test"
    return notes
