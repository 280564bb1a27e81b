"""Summarises what a tutor has served lately. Totals come from an index, and shares from a sample."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from preceptor.core.columns import ALLOWED_SEPARATOR
from preceptor_service import clock
from preceptor_service.storage.schema import events

PERIODS = 14
SAMPLE = 3000
MINUTE, HOUR, DAY = (seconds * clock.SECOND for seconds in (60, 3600, 86_400))
KINDS = ("decision", "choice", "correction")


@dataclass
class Period:
    start: int
    decisions: int = 0
    choices: int = 0
    fallbacks: int = 0  # a correction is a fallback too, shown in place of a decision that was never seen
    sampled: bool = False
    mix: Counter[tuple[str, str]] = field(default_factory=Counter)  # by level and action


def recent_activity(connection: Connection, tutor: str) -> tuple[int, list[Period]]:
    """Return the length of a period, and the latest ones in which anything was shown, newest first."""
    if not (latest := _extreme_times(connection, tutor, func.max)):
        return DAY, []
    span = max(latest) - min(_extreme_times(connection, tutor, func.min))
    length = next((length for length in (MINUTE, HOUR) if span < (PERIODS - 1) * length), DAY)
    periods: list[Period] = []
    while latest and len(periods) < PERIODS:
        start = max(latest) // length * length
        periods.append(_period(connection, tutor, start, length))
        latest = _extreme_times(connection, tutor, func.max, events.c.received_at < start)
    return length, periods


def _extreme_times(
    connection: Connection, tutor: str, extreme: Any, *conditions: ColumnElement[bool]
) -> list[int]:
    """Return each kind's earliest or latest time. A subquery for each kind is one look-up in the index."""
    moment = select(extreme(events.c.received_at)).where(events.c.tutor == tutor, *conditions)
    times = select(*(moment.where(events.c.kind == kind).scalar_subquery() for kind in KINDS))
    return [moment for moment in connection.execute(times).one() if moment is not None]


def _period(connection: Connection, tutor: str, start: int, length: int) -> Period:
    """Count one period's decisions, choices and fallbacks."""
    period, received = Period(start), events.c.received_at
    facts = events.c.level, events.c.action, events.c.allowed, events.c.chosen_by
    for kind in KINDS:
        own = events.c.tutor == tutor, events.c.kind == kind
        within = [*own, received >= start, received < start + length]
        if not (total := connection.execute(select(func.count()).where(*within)).scalar_one()):
            continue
        tally = select(*facts, func.count()).group_by(*facts)
        if total > SAMPLE:
            # Sample by the time's last digits. The stride ends in 1, in case a coarse clock ends in 0.
            stride = total // SAMPLE // 10 * 10 + 11 if total > 10 * SAMPLE else 3
            drawn = select(received).where(*within, received % stride == 0).correlate(None)
            within, period.sampled = [*own, received.in_(drawn)], True
        rows = connection.execute(tally.where(*within)).all()
        if kind == "decision":
            period.decisions = total
            for level, action, allowed, _, count in rows:
                period.mix[level, action] += count * (ALLOWED_SEPARATOR in allowed)
        else:
            period.choices += total * (kind == "choice")
            by_tutor = sum(row[-1] for row in rows if row.chosen_by == "tutor")
            period.fallbacks += round(total * by_tutor / max(1, sum(row[-1] for row in rows)))
    return period
