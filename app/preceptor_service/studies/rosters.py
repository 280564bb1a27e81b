"""Assigns a class list ahead of the first lesson."""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated

from pydantic import BaseModel, FailFast, Field
from sqlalchemy import Connection, select

from preceptor.core.errors import Conflict, InvalidInput, some
from preceptor.core.options import option
from preceptor.core.strict import Strict
from preceptor.core.tutor import TutorName
from preceptor_service.access.pseudonyms import Pseudonyms
from preceptor_service.enrolment.consent import refused, submit_consent
from preceptor_service.enrolment.randomisation import Newcomer, enrol
from preceptor_service.enrolment.store import open_studies, read_study
from preceptor_service.enrolment.student_ids import (
    on_record,
    refuse_rounded,
    spellings,
    unmatched_ids,
    with_suggestion,
)
from preceptor_service.episodes.messages import Flag, Id
from preceptor_service.storage import audit
from preceptor_service.storage.schema import assignments, consents, events

LONGEST_ROSTER = 10_000


class Enrollee(Strict):
    student: Id
    cohort: Id | None = None
    pretest: Annotated[float, Field(strict=True, ge=0, le=1)] | None = None
    consent: Flag | None = None


class Roster(Strict):
    study: TutorName
    students: Annotated[list[Enrollee], FailFast()] = Field(min_length=1, max_length=LONGEST_ROSTER)
    dry_run: Flag = Field(False, description="Show the assignments that a real run would make, and keep none")
    force: Flag = Field(
        False, description="Take the ids and answers as written, though the records cast doubt"
    )


class Placement(BaseModel):
    student: str
    condition: str | None
    note: str | None


def assign_roster(connection: Connection, actor: str, roster: Roster) -> list[Placement]:
    """Check a roster, record its consents, and randomise its students."""
    audit.begin_change(connection)
    study, students = read_study(connection, roster.study), roster.students
    if study not in open_studies(connection).values():
        raise Conflict(f"study {study.name} is closed", "study")
    if repeated := [name for name, count in Counter(row.student for row in students).items() if count > 1]:
        raise InvalidInput(f"on the roster more than once: {some(repeated)}", "students")
    if study.unit == "class" and (classless := [row.student for row in students if row.cohort is None]):
        message = f"this study assigns whole classes, but these have no cohort: {some(classless)}"
        raise InvalidInput(f"{message}. Give it with {option('cohort')}", "students")

    refuse_rounded((name for row in students for name in (row.student, row.cohort) if name), "students")
    unknown = unmatched_ids(connection, [row.student for row in students])
    if not roster.force and (mistake := next(_likely_mistakes(connection, students, unknown), None)):
        advice = f"Nothing was stored; if the roster is right, add {option('force', True)}"
        raise InvalidInput(f"{mistake}. {advice}", "students")

    submit_consent(
        connection, actor, {row.student: row.consent for row in students if row.consent is not None}
    )
    pseudonym = Pseudonyms.read(connection).student
    newcomers = []
    for row in students:
        others = filter(None, [spellings(row.student)[0], unknown.get(row.student)])
        newcomers.append(Newcomer(pseudonym(row.student), row.cohort, row.pretest, [*map(pseudonym, others)]))
    pseudonyms = [newcomer.student for newcomer in newcomers]
    conditions = enrol(connection, study.name, newcomers)
    decided = select(events.c.student).where(events.c.tutor == study.tutor, events.c.kind == "decision")
    started = connection.scalars(decided.where(events.c.student.in_(pseudonyms)).distinct())
    notes = dict.fromkeys(started, "has started: an episode under way keeps its policy")
    notes |= _conflict_notes(connection, study.name, newcomers)
    notes |= dict.fromkeys(refused(connection), "refused consent, or was erased")
    notes |= {
        pseudonym(row.student): "refused consent; in no log yet, so check that the frontend uses this id"
        for row in students
        if row.consent is False and row.student in unknown
    }
    audit.record(connection, actor, "study assign", study=study.name, students=len(students))
    if roster.dry_run:
        connection.get_transaction().rollback()  # type: ignore[union-attr]
    return [
        Placement(student=row.student, condition=conditions.get(name), note=notes.get(name))
        for name, row in zip(pseudonyms, students, strict=True)
    ]


def _likely_mistakes(
    connection: Connection, students: list[Enrollee], unknown: dict[str, str | None]
) -> Iterator[str]:
    """Yield the signs that a roster would randomise one student twice, or lose a refusal."""
    names = [row.student for row in students]
    counts = Counter(spellings(name)[0] for name in names)
    if alike := [name for name in names if counts[spellings(name)[0]] > 1]:
        yield f"these ids differ only in letter case or format: {some(sorted(alike, key=str.lower))}"
    if respelt := [with_suggestion(name, known) for name, known in unknown.items() if known]:
        yield f"these ids are on record in another spelling: {some(respelt)}"

    unseen = [row.student for row in students if row.consent is False and row.student in unknown]
    answered = on_record(connection, unseen, [consents])
    # Before the first lesson nobody is in the log, and a refusal can match no one.
    missed = [name for name in unseen if name not in answered]
    if missed and on_record(connection, names, [events]):
        yield f"others on the roster have started, but these refusals match nobody in the log: {some(missed)}"

    pseudonyms = Pseudonyms.read(connection)
    declined = set(connection.scalars(select(consents.c.student).where(~consents.c.given)))
    if overruled := [
        row.student for row in students if row.consent and pseudonyms.student(row.student) in declined
    ]:
        yield f"the roster says yes for students whose refusal is on record: {some(overruled)}"


def _conflict_notes(connection: Connection, study: str, newcomers: list[Newcomer]) -> dict[str, str]:
    """Return a note for each student who was randomised on another class or pretest than the roster's."""
    query = select(assignments).where(assignments.c.study == study)
    kept = {row.student: row for row in connection.execute(query)}
    notes = {}
    for student, cohort, pretest, _ in newcomers:
        if row := kept.get(student):
            if cohort and cohort.lower() != (row.cohort or "").lower():
                notes[student] = f"was assigned before, and keeps cohort {row.cohort}"
            elif pretest not in (None, row.pretest):
                notes[student] = f"was assigned before, on pretest {row.pretest:g}; `scores` corrects a test"
    return notes
