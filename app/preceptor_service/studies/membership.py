"""Decides which study an episode belongs to. Exports and counts both use it, so that they agree."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import orjson
from sqlalchemy import Connection, select

from preceptor_service.episodes.log import Row
from preceptor_service.storage.schema import assignments, studies


class Memberships:
    """The assignments of all of a tutor's studies."""

    def __init__(self, connection: Connection, tutor: str) -> None:
        query = select(assignments, studies.c.closed_at).join(studies).where(studies.c.tutor == tutor)
        self._assignments = defaultdict(list)
        for assignment in connection.execute(query.where(assignments.c.condition.is_not(None))):
            self._assignments[assignment.student].append(assignment)

    def of(self, rows: Sequence[Row]) -> Any:
        """Return the assignment that an episode belongs to, or None."""
        detail = next((row.detail for row in rows if row.kind == "decision"), None)
        chosen_at = next((row.received_at for row in rows if row.kind == "choice"), None)
        own = self._assignments.get(rows[0].student, ())
        return next(
            (one for one in own if belongs(one.study, one.at, one.closed_at, detail, chosen_at)), None
        )


def belongs(
    study: str, assigned_at: int, closed_at: int | None, detail: str | None, chosen_at: int | None
) -> bool:
    """Whether an episode is in a student's study, by its first decision's detail or first choice's time.

    A student who got nothing but fallbacks was randomised all the same, and stays in their condition
    (intention to treat).
    """
    if detail is not None:
        return orjson.loads(detail).get("study") == study
    return chosen_at is not None and assigned_at <= chosen_at <= (closed_at or chosen_at)
