"""Records consent, which decides whether a student's data is used, and never whether they are served."""

from collections.abc import Collection, Mapping

from sqlalchemy import Connection, delete, insert, select, union

from preceptor.core.errors import NotFound, some
from preceptor.core.options import option
from preceptor_service import clock
from preceptor_service.access.pseudonyms import Pseudonyms
from preceptor_service.enrolment.store import read_studies
from preceptor_service.enrolment.student_ids import (
    on_record,
    refuse_rounded,
    spellings,
    unmatched_ids,
    with_suggestion,
)
from preceptor_service.storage import audit
from preceptor_service.storage.schema import assignments, consents, erasures


def record_consent(connection: Connection, actor: str, answers: Mapping[str, bool]) -> None:
    """Store answers by the ids that the frontend uses. A later answer replaces an earlier one."""
    refuse_rounded(answers, "students")
    audit.begin_change(connection)
    pseudonyms, erased = Pseudonyms.read(connection), set(connection.scalars(select(erasures.c.student)))
    rows = [{"student": pseudonyms.student(name), "given": given} for name, given in answers.items()]
    if rows := [row for row in rows if row["student"] not in erased]:
        connection.execute(delete(consents).where(consents.c.student.in_([row["student"] for row in rows])))
        connection.execute(insert(consents).values(at=clock.now()), rows)
        given = sum(answers.values())
        audit.record(connection, actor, "student consent", given=given, refused=len(answers) - given)


def submit_consent(connection: Connection, actor: str, answers: Mapping[str, bool]) -> dict[str, str | None]:
    """Record answers that a person typed, and return `unmatched_ids` of their students."""
    record_consent(connection, actor, answers)
    unknown = unmatched_ids(connection, answers)
    _refuse_for_other_spellings(connection, [name for name in unknown if not answers[name]])
    return unknown


def _refuse_for_other_spellings(connection: Connection, students: Collection[str]) -> None:
    """Extend refusals to the unused spellings of their ids, since the frontend may yet send any of them."""
    others = {other for student in students for other in spellings(student)}
    others -= on_record(connection, others) | on_record(connection, others, [consents])
    pseudonyms = Pseudonyms.read(connection)
    if rows := [{"student": pseudonyms.student(other)} for other in others]:
        connection.execute(insert(consents).values(given=False, at=clock.now()), rows)


def require_matched_refusals(answers: Mapping[str, bool], unknown: Mapping[str, str | None]) -> None:
    """Raise for a refusal that protects nobody. Call it after the commit, so that no answer is lost."""
    if missed := [with_suggestion(name, known) for name, known in unknown.items() if not answers[name]]:
        raise NotFound(
            f"these refusals match nobody in any log or roster: {some(missed, 20)}. Every answer was "
            "recorded, but a student whose id is misspelt is still exported. Send their refusal again "
            f"under the right id; for one who has yet to start, add {option('force', True)}",
            "students",
        )


def refused(connection: Connection) -> set[str]:
    """Return the students who refused consent or were erased."""
    declined = select(consents.c.student).where(~consents.c.given)
    return set(connection.scalars(union(declined, select(erasures.c.student))))


def withheld(connection: Connection, tutor: str) -> set[str]:
    """Return the students whom exports leave out: the `refused`, and those who owe a study an answer."""
    asking = [study.name for study in read_studies(connection, tutor) if study.consent == "required"]
    unanswered = select(assignments.c.student).where(
        assignments.c.study.in_(asking), assignments.c.student.not_in(select(consents.c.student))
    )
    return refused(connection) | set(connection.scalars(unanswered))
