"""The record of a tutor's retrainings: how many tests were spent, and on whom."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, func, insert, select

from preceptor.core.bundle import Bundle
from preceptor.core.errors import Conflict
from preceptor_service import clock
from preceptor_service.policies.store import add_policy, promote, read_bundle, read_releases
from preceptor_service.storage import audit
from preceptor_service.storage.schema import erasures, retrainings, spent_students
from preceptor_service.tutors.store import read_tutor


class Standing(NamedTuple):
    tutor: str
    live: Bundle
    attempt: int  # the next one's number, from 1
    tests: int  # earlier attempts that had enough students for a verdict: no other could have promoted
    spent: set[str]  # students whom an earlier attempt trained or tested on

    @property
    def alpha(self) -> float:
        """These add up to 0.05 over any number of attempts."""
        return 0.05 / ((self.tests + 1) * (self.tests + 2))


def read_standing(connection: Connection, tutor: str) -> Standing:
    read_tutor(connection, tutor)
    if not (live := read_releases(connection)[tutor].live):
        raise Conflict(f"tutor {tutor} has no live policy to compare with; add one with `policy add --live`")
    attempt = _next_attempt(connection, tutor)
    earlier = connection.scalars(select(retrainings.c.evidence).where(retrainings.c.tutor == tutor))
    tests = sum("few_students" not in evidence.get("withheld", ()) for evidence in earlier)
    spent = connection.scalars(select(spent_students.c.student).where(spent_students.c.tutor == tutor))
    return Standing(tutor, read_bundle(connection, live), attempt, tests, set(spent))


def conclude(
    connection: Connection,
    actor: str,
    standing: Standing,
    candidate: Bundle,
    students: set[str],
    evidence: dict[str, Any],
) -> str | None:
    """Store the attempt, and promote on "better". Returns why not, or None if it was promoted.

    Of two runs at once, the first to get here counts whatever its verdict, so racing gains no second look.
    """
    audit.begin_change(connection)
    tutor, attempt, rival = standing.tutor, standing.attempt, standing.live.version
    if _next_attempt(connection, tutor) != attempt:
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
        "attempt": attempt,
        "candidate": version,
        "rival": rival,
        "promoted": not refusal,
    }
    connection.execute(insert(retrainings).values(**outcome, at=clock.now(), evidence=evidence))
    remaining = students - set(connection.scalars(select(erasures.c.student)))
    if remaining:
        rows = [{"student": student} for student in remaining]
        connection.execute(insert(spent_students).values(tutor=tutor, attempt=attempt), rows)
    audit.record(connection, actor, "retrain", **outcome, verdict=evidence["verdict"])
    return refusal


def _next_attempt(connection: Connection, tutor: str) -> int:
    return 1 + (
        connection.scalar(select(func.max(retrainings.c.attempt)).where(retrainings.c.tutor == tutor)) or 0
    )
