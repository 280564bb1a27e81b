"""Consent governs the use of a student's data, never whether they are served."""

from collections.abc import Mapping

from sqlalchemy import Connection, delete, insert, select, union

from app import clock
from app.access.pseudonyms import Pseudonyms
from app.episodes import log
from app.storage import audit
from app.storage.schema import assignments, consents, erasures
from app.studies.store import read_studies


def record_consent(connection: Connection, actor: str, answers: Mapping[str, bool]) -> None:
    """By the ids that the frontend uses. A later answer replaces an earlier one."""
    audit.begin_change(connection)
    pseudonyms, erased = Pseudonyms.read(connection), set(connection.scalars(select(erasures.c.student)))
    rows = [{"student": pseudonyms.student(name), "given": given} for name, given in answers.items()]
    if rows := [row for row in rows if row["student"] not in erased]:
        connection.execute(delete(consents).where(consents.c.student.in_([row["student"] for row in rows])))
        connection.execute(insert(consents).values(at=clock.now()), rows)
        given = sum(answers.values())
        audit.record(connection, actor, "student consent", given=given, refused=len(answers) - given)


def refused(connection: Connection) -> set[str]:
    """Those who said no, and those who were erased."""
    declined = select(consents.c.student).where(~consents.c.given)
    return set(connection.scalars(union(declined, select(erasures.c.student))))


def withheld(connection: Connection, tutor: str) -> set[str]:
    """The students left out of a tutor's exports: also those who have not said yes to a study that asks."""
    asking = [study.name for study in read_studies(connection, tutor) if study.consent == "required"]
    silent = select(assignments.c.student).where(
        assignments.c.study.in_(asking), assignments.c.student.not_in(select(consents.c.student))
    )
    return refused(connection) | set(connection.scalars(silent))


def withheld_notice(connection: Connection, tutor: str) -> str:
    """For the commands that read a log: how many of its students they leave out, if any."""
    left_out = withheld(connection, tutor)
    count = len(left_out and left_out.intersection(connection.scalars(log.episodes_of(tutor))))
    return f"{count:,} students of {tutor} are left out, for lack of consent\n" if count else ""
