"""The record of a tutor's retraining attempts, which keeps repeated testing honest.

No student is tested on twice, and the k-th test has level 0.05 / (k (k + 1)). This is alpha spending: the
levels add up to 0.05 over any number of attempts.
"""

from typing import Any, NamedTuple

from sqlalchemy import Connection, func, insert, select

from preceptor.core.bundle import Bundle
from preceptor.core.errors import Conflict
from preceptor_service import clock
from preceptor_service.policies.store import add_policy, promote, read_bundle, read_releases
from preceptor_service.storage import audit
from preceptor_service.storage.schema import erasures, retrainings, spent_students
from preceptor_service.tutors.store import read_tutor


class RetrainingAttempt(NamedTuple):
    """The attempt that is about to be made, with what the earlier ones have used up."""

    tutor: str
    live: Bundle
    number: int  # from 1
    tests: int  # earlier attempts with enough students for a verdict; only these spend alpha
    spent: set[str]  # students whom an earlier attempt trained or tested on

    @property
    def alpha(self) -> float:
        return 0.05 / ((self.tests + 1) * (self.tests + 2))


def read_attempt(connection: Connection, tutor: str) -> RetrainingAttempt:
    read_tutor(connection, tutor)
    if not (live := read_releases(connection)[tutor].live):
        raise Conflict(f"tutor {tutor} has no live policy to compare with; add one with `policy add --live`")
    number = _next_number(connection, tutor)
    earlier = connection.scalars(select(retrainings.c.evidence).where(retrainings.c.tutor == tutor))
    tests = sum("few_students" not in evidence.get("withheld", ()) for evidence in earlier)
    spent = connection.scalars(select(spent_students.c.student).where(spent_students.c.tutor == tutor))
    return RetrainingAttempt(tutor, read_bundle(connection, live), number, tests, set(spent))


def record_attempt(
    connection: Connection,
    actor: str,
    attempt: RetrainingAttempt,
    candidate: Bundle,
    students: set[str],
    evidence: dict[str, Any],
) -> str | None:
    """Store the attempt, and promote the candidate if it is better. Return why it was not, or else None.

    Of two concurrent runs only the first counts, whatever its verdict, so a race gives no second test.
    """
    audit.begin_change(connection)
    tutor, number, rival = attempt.tutor, attempt.number, attempt.live.version
    if _next_number(connection, tutor) != number:
        raise Conflict("another run has just retrained on these students, so this one's result was dropped")
    version, releases = add_policy(connection, actor, candidate), read_releases(connection)[tutor]
    if evidence["verdict"] != "better":
        refusal = f"the verdict is {evidence['verdict']}"
    elif releases.live != rival:
        refusal = f"{releases.live} went live meanwhile, and the comparison was with {rival}"
    elif version in releases.withdrawn:
        refusal = "this very version was rolled back"
    else:
        refusal = None
        promote(connection, actor, tutor, version)
    outcome = {
        "tutor": tutor,
        "attempt": number,
        "candidate": version,
        "rival": rival,
        "promoted": not refusal,
    }
    connection.execute(insert(retrainings).values(**outcome, at=clock.now(), evidence=evidence))
    remaining = students - set(connection.scalars(select(erasures.c.student)))
    if remaining:
        rows = [{"student": student} for student in remaining]
        connection.execute(insert(spent_students).values(tutor=tutor, attempt=number), rows)
    audit.record(connection, actor, "retrain", **outcome, verdict=evidence["verdict"])
    return refusal


def _next_number(connection: Connection, tutor: str) -> int:
    return 1 + (
        connection.scalar(select(func.max(retrainings.c.attempt)).where(retrainings.c.tutor == tutor)) or 0
    )
