"""Reads the log as the dataset table, some hundreds of rows at a time."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
from sqlalchemy import ColumnElement, Connection, select, true

from preceptor.core.columns import ABANDONED_AFTER, COLUMNS, NAMED_POSTTEST, kind_of
from preceptor_service import clock
from preceptor_service.enrolment.consent import withheld
from preceptor_service.episodes import log, timeline
from preceptor_service.storage.database import in_pages
from preceptor_service.storage.schema import assignments, events
from preceptor_service.studies.membership import Memberships
from preceptor_service.trajectories.selection import Selection
from preceptor_service.tutors.store import read_tutor

TYPES = {"text": pa.string(), "number": pa.float64(), "flag": pa.bool_(), "time": pa.timestamp("us", "UTC")}
Record = dict[str, Any]


class Trajectories:
    """A tutor's dataset table, with its rows ordered by student and then by time."""

    def __init__(self, connection: Connection, selection: Selection) -> None:
        assert selection.as_of is not None
        self._connection, self._selection = connection, selection
        self.tutor = read_tutor(connection, selection.tutor)
        self._moment = clock.to_microseconds(selection.as_of)
        self._abandoned_before = clock.to_microseconds(selection.as_of - ABANDONED_AFTER)
        self._withheld = withheld(connection, selection.tutor)
        self._memberships = Memberships(connection, selection.tutor)

        tests = select(events.c.student, events.c.detail).where(
            events.c.kind == "test",
            events.c.tutor == selection.tutor,
            ~events.c.received_at.between(self._moment + 1, clock.now() + clock.SKEW),
        )
        named = connection.execute(tests.where(events.c.detail.contains(NAMED_POSTTEST, autoescape=True)))
        posttests = {
            name
            for student, detail in named
            if student not in self._withheld
            for name in orjson.loads(detail)
        }
        self._fields = [
            pa.field(name, TYPES[kind_of(name) or "number"]) for name in (*COLUMNS, *sorted(posttests))
        ]
        self.schema = pa.schema(
            [*self._fields, *(pa.field(name, pa.float64()) for name in self.tutor.features)]
        )

    def chunks(self, size: int = 500) -> Iterator[pa.Table]:
        query = (
            select(*log.COLUMNS)
            .where(events.c.tutor == self._selection.tutor, self._may_be_selected())
            .order_by(events.c.student, events.c.episode, events.c.sequence)
        )
        rows = map(log.Row._make, in_pages(self._connection, query))
        pending: list[Record] = []
        for student, own in groupby(rows, lambda row: row.student):
            if student in self._withheld:
                continue
            episodes = [self._records(list(episode)) for _, episode in groupby(own, lambda row: row.episode)]
            pending += sorted(
                (record for episode in episodes for record in episode), key=lambda record: record["at"]
            )
            if len(pending) >= size:
                yield self._table(pending)
                pending = []
        if pending:
            yield self._table(pending)

    def _may_be_selected(self) -> ColumnElement[bool]:
        """Narrow the students in SQL, so that one class's export does not read every class."""
        wanted, members = self._selection, select(assignments.c.student)
        if wanted.study:
            return events.c.student.in_(members.where(assignments.c.study == wanted.study))
        if wanted.cohort:
            named = select(events.c.student).where(
                (events.c.cohort == wanted.cohort) | (events.c.claimed_cohort == wanted.cohort)
            )
            return events.c.student.in_(named.union(members.where(assignments.c.cohort == wanted.cohort)))
        return true()

    def _records(self, rows: list[log.Row]) -> list[Record]:
        """Return one episode's rows of the table, or none if the selection leaves it out."""
        rows = log.with_rising_times(timeline.received_by(rows, self._moment))
        timed = timeline.with_consistent_times(rows)
        taken = sorted(timeline.actions_taken(timed), key=lambda row: row.at)
        if not taken:
            return []
        reported, member = timeline.reported_values(rows), self._memberships.of(rows)
        finished, ended = timeline.is_finished(reported[None]), "finished" in reported[None]
        last_seen = min(taken[-1].at, rows[-1].received_at)  # a clock that is ahead keeps no one at work
        episode = {
            "student": rows[0].student,
            "episode": rows[0].episode or None,
            "cohort": (member and member.cohort) or timeline.cohort(rows) or timeline.claimed_cohort(rows),
            "condition": member and member.condition,
            "pretest": member and member.pretest,
            **reported[None],
            "finished": finished,
            "episode_in_progress": not (finished or ended) and last_seen > self._abandoned_before,
        }
        if not self._is_selected(taken, episode, member and member.study):
            return []
        rewards = timeline.rewards(timed, taken, reported, self.tutor.definition.reward_range)
        every_problem_action = self.tutor.permitted("problem")
        return [
            {
                **episode,
                **reported.get(row.request, {}),
                "reward": reward,
                "at": row.at,
                "level": row.level,
                "problem": row.problem,
                "action": row.action,
                "chosen_by": row.chosen_by,
                "allowed": None if (row.level, allowed) == ("problem", every_problem_action) else allowed,
                "probability": row.probability,
                "policy": row.policy,
                "features": row.features,
            }
            for row, allowed, reward in zip(
                taken, timeline.allowed_actions(self.tutor, taken), rewards, strict=True
            )
        ]

    def _is_selected(self, taken: list[log.Row], episode: Record, study: str | None) -> bool:
        wanted, start = self._selection, taken[0].at
        return (
            (wanted.since is None or start >= clock.to_microseconds(wanted.since))
            and (wanted.until is None or start < clock.to_microseconds(wanted.until))
            and wanted.cohort in (None, episode["cohort"])
            and wanted.study in (None, study)
            and wanted.finished in (None, episode["finished"])
            and (wanted.policy is None or any(row.policy == wanted.policy for row in taken))
        )

    def _table(self, records: list[Record]) -> pa.Table:
        columns = [
            pa.array([record.get(field.name) for record in records], field.type) for field in self._fields
        ]
        features = np.ascontiguousarray(self.tutor.unpack([record["features"] for record in records]).T)
        return pa.table(
            columns + [pa.array(column, mask=np.isnan(column)) for column in features], self.schema
        )
