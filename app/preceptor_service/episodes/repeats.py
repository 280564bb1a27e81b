"""Decides when a message that the log has seen before is news: a restored value, or a correction."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import orjson

from preceptor.core.errors import Conflict
from preceptor_service.episodes.entries import Entry
from preceptor_service.episodes.log import FOLLOWING, REPORTS, Row


def restores_value(entry: Entry, rows: Iterable[Row]) -> bool:
    """Whether a report with no `at` brings back a value that a later one of its sender's replaced.

    If the later one is dated, as a score sheet's is, this is taken for a retry, which must not undo it.
    """
    if entry.kind not in REPORTS or entry.at is not None:
        return False
    latest: dict[str, Any] = {}
    for row in rows:
        if row.request == entry.request and (row.kind, row.by_token) == (entry.kind, entry.by_token):
            values = orjson.loads(row.detail)
            latest |= values if row.at == row.received_at else dict.fromkeys(values)
    return any(latest.get(column) not in (None, value) for column, value in entry.detail.items())


def refuse_correction(choice: Entry, shown: Row, following: Sequence[Row]) -> Conflict | None:
    """Why a choice may not take the place of the row that has its request id, or None if it may."""
    if shown.kind != "decision":
        if shown.by_token and not choice.by_token:
            return None
        return Conflict(f"this request_id was already reported as {shown.action}", "request_id")
    nearby = (row for row in following if row.sequence <= shown.sequence + FOLLOWING)
    if choice.chosen_by != "tutor":
        reason = "only a fallback, chosen by the tutor, can replace it"
    elif choice.by_token and not shown.by_token:
        reason = "a student's token cannot replace what its backend asked for"
    elif any(_shows_work(row, shown) and _came_first(row, choice) for row in nearby):
        reason = "the student had worked on it before this fallback"
    else:
        return None
    return Conflict(f"this request_id was already decided as {shown.action}, and {reason}", "action")


def _shows_work(row: Row, decision: Row) -> bool:
    """Whether a later row is a result or step of the decision, or the end of its episode."""
    if row.kind == "step" and row.problem is not None and row.problem == decision.problem:
        return True
    return row.kind == "end" or row.request == decision.request


def _came_first(row: Row, fallback: Entry) -> bool:
    """Whether a row that arrived before a fallback also happened before it.

    A browser sends its events in order. A backend may have several processes, so only its dates can tell.
    """
    if row.by_token:
        return fallback.by_token
    return row.at < (fallback.at or (math.inf if fallback.by_token else 0))
