"""Finds who started a study, finished it, or was moved off its policy, from a few rows of each episode."""

from itertools import groupby
from operator import itemgetter
from typing import Any

from sqlalchemy import ColumnElement, Connection, ScalarSelect, case, literal, select

from preceptor_service.enrolment.design import Study
from preceptor_service.episodes import log, timeline
from preceptor_service.storage.database import in_pages
from preceptor_service.storage.schema import assignments, events
from preceptor_service.studies.membership import belongs

OTHER = events.alias()


class Participation:
    """The sets of students who had `started`, `finished` or been `moved` by the time `as_of`."""

    def __init__(self, connection: Connection, study: Study, closed_at: int | None, as_of: int) -> None:
        self._connection, self._study, self._as_of = connection, study, as_of
        own = assignments.c.study == study.name, assignments.c.condition.is_not(None)
        self._members = select(assignments.c.student).where(*own)
        assigned_at = select(assignments.c.at).where(*own, assignments.c.student == events.c.student)
        detail = self._of_first("decision", OTHER.c.detail)
        # Only an episode with no decision is searched for a choice, which most would lack to their last row.
        chosen_at = case((detail.is_(None), self._of_first("choice", OTHER.c.received_at)))
        query = (
            log.episodes_of(study.tutor)
            .add_columns(events.c.received_at, assigned_at.scalar_subquery(), detail, chosen_at)
            .where(events.c.student.in_(self._members))
        )
        self._began = {
            (student, episode): began
            for student, episode, began, assigned, *first in in_pages(connection, query)
            if belongs(study.name, assigned, closed_at, *first)
        }
        self.started = {student for student, _ in self._began}

    def finished(self) -> set[str]:
        if not self._began:
            return set()
        student = _unindexed(events.c.student)  # found by their kind, and not by reading whole episodes
        facts = ("student", "episode", "kind", "request", "at", "detail", "by_token")
        query = select(*(events.c[name] for name in facts)).where(
            events.c.kind.in_(["test", "end"]),
            # The subquery hides the name from Postgres, which reads all of a tutor that its statistics lack.
            events.c.tutor == select(literal(self._study.tutor)).scalar_subquery(),
            events.c.received_at.between(min(self._began.values()), self._as_of),
            student.in_(self._members),
        )
        rows = in_pages(self._connection, query.order_by(student, events.c.episode))
        return {
            key[0]
            for key, own in groupby(rows, itemgetter(0, 1))
            if key in self._began and timeline.is_finished(timeline.reported_values(own)[None])
        }

    def moved(self, withdrawn: set[str]) -> set[str]:
        """Find who was served another policy. Only a rollback can cause that, so little else is read."""
        moved = set()
        for condition, version in self._study.conditions.items():
            if version in withdrawn:
                query = select(events.c.student, events.c.episode).where(
                    events.c.tutor == self._study.tutor,
                    events.c.student.in_(self._members.where(assignments.c.condition == condition)),
                    events.c.received_at <= self._as_of,
                    events.c.policy != version,
                )
                rows = in_pages(self._connection, query.distinct())
                moved |= {student for student, episode in rows if (student, episode) in self._began}
        return moved

    def _of_first(self, kind: str, column: ColumnElement[Any]) -> ScalarSelect[Any]:
        """Select a column of the episode's first row of this kind."""
        rows = select(column).where(
            *(OTHER.c[name] == events.c[name] for name in log.KEY),
            _unindexed(OTHER.c.kind) == kind,
            OTHER.c.received_at <= self._as_of,
        )
        return rows.order_by(OTHER.c.sequence).limit(1).scalar_subquery()


def _unindexed(column: ColumnElement[str]) -> ColumnElement[str]:
    """Wrap a column in an expression, so that neither database uses its index."""
    return column + ""
