"""Decides what an entry adds to its episode: a new row, a row that replaces another, or nothing.

A repeated request adds nothing, with three exceptions:

- The backend's entry replaces one that a student's token sent under the same request id.
- A fallback that the student saw in place of a decision is logged as a correction of it.
- A report with no `at` is logged again if a later report has changed its value since.
"""

import math
from dataclasses import replace
from typing import Any

import orjson

from preceptor.core.errors import Conflict, PreceptorError, TooLarge
from preceptor_service import clock
from preceptor_service.episodes.deciding import decision_answer
from preceptor_service.episodes.entries import Entry, Outcome, fingerprint
from preceptor_service.episodes.log import ACTIONS, FOLLOWING_ROWS, REPORTS, Row
from preceptor_service.episodes.state import EpisodeState

LONGEST_EPISODE = 20_000
LONGEST_TOKEN_REPLAY = 500  # rows; a replay holds up other students, so a token cannot cause a long one


def admit(entry: Entry, state: EpisodeState) -> Entry | Outcome:
    """Return the entry to log, or else the outcome of one that logs nothing."""
    if first := state.rows.get(entry.idempotency_key):
        if not isinstance(resolved := _resolve_repeat(entry, state, first), Entry):
            return resolved
        entry = resolved
    return _refusal(entry, state) or entry


def changes_only_last_action(correction: Entry, state: EpisodeState) -> bool:
    """Whether a correction leaves the policy's inputs as they were, so that it needs no replay."""
    replaced = correction.replaces
    assert replaced is not None
    following = state.rows_after(replaced)
    return (
        replaced.kind == "decision"
        and (correction.level, correction.features) == (replaced.level, replaced.features)
        and correction.allowed == replaced.allowed
        and len(following) == state.last.sequence - replaced.sequence
        and not any(row.kind in ACTIONS for row in following)
    )


def _refusal(entry: Entry, state: EpisodeState) -> PreceptorError | None:
    if entry.by_token and state.finished_at and not _is_late_report(entry, state):
        message = "the backend has finished this episode, so a student's token cannot change it"
        return Conflict(message, "action" if entry.kind == "correction" else "episode")
    # Tokens get half of the row limit, so that a browser cannot lock the backend out of an episode. The
    # backend's tests, ends and corrections are accepted even past the limit.
    most = LONGEST_EPISODE // 2 if entry.by_token else LONGEST_EPISODE
    if state.last.sequence >= most and (entry.by_token or entry.kind not in ("test", "end", "correction")):
        return TooLarge(f"the episode has reached this credential's limit of {most} events; start another")
    if entry.kind == "decision" and not state.policy.version:
        return Conflict(f"tutor {entry.key.tutor} has no live policy; promote one first")
    return None


def _is_late_report(entry: Entry, state: EpisodeState) -> bool:
    """Whether a token's entry arrived after the episode finished, but overwrites nothing in it."""
    if entry.kind in ("step", "end"):
        return True  # neither changes a row of the finished episode's export
    if entry.kind not in ("choice", "result") or entry.happened_at(clock.now()) >= state.finished_at:
        return False
    if entry.kind == "choice":
        return True
    same_request = [row for row in state.rows.values() if row.request == entry.request]
    was_logged = any(row.kind in ACTIONS and row.received_at < state.finished_at for row in same_request)
    is_first = state.verified and not any(row.kind == "result" for row in same_request)
    return is_first and (was_logged or "reward" not in entry.detail)


def _resolve_repeat(entry: Entry, state: EpisodeState, first: Row) -> Entry | Outcome:
    if entry.kind in REPORTS:
        if not _restores_value(entry, state):
            return "duplicate"
        key = fingerprint(f"{entry.idempotency_key}/{state.last.idempotency_key}")
        return replace(entry, idempotency_key=key)

    replacements = filter(None, map(state.rows.get, entry.replacement_keys()))
    current = max(replacements, key=lambda row: row.sequence, default=first)
    if current.by_token and not entry.by_token:
        return _overrule(entry, first, current, state)
    if entry.kind == "step":
        return "duplicate"
    if current.level != entry.level or len({current.problem, entry.problem} - {None}) > 1:
        return Conflict("this request_id was already used for another level or problem", "request_id")
    if entry.kind == "decision":
        certain = {name: float(name == current.action) for name, _ in state.tutor.at_level[current.level]}
        detail = orjson.loads(current.detail) or {"probabilities": certain, "clusters": []}
        return decision_answer(current, detail)
    if (current.action, current.chosen_by) == (entry.action, entry.chosen_by):
        return "duplicate"
    if not current.policy:
        return Conflict(f"this request_id was already reported as {current.action}", "request_id")
    correction = _correction(entry, current, state)
    if reason := _why_not_a_fallback(entry, correction, current, state):
        return Conflict(f"this request_id was already decided as {current.action}, and {reason}", "action")
    return correction


def _overrule(entry: Entry, first: Row, current: Row, state: EpisodeState) -> Entry | Outcome:
    """Put the backend's entry in the place of what a token sent under the same request id."""
    if entry.kind == "choice":
        return _correction(entry, current, state)
    entry = replace(entry, idempotency_key=entry.replacement_keys().override, replaces=current)
    detail = orjson.loads(first.detail)
    if entry.kind == "step":
        entry.at = entry.at or first.at
        if (entry.action, entry.at, entry.detail) == (first.action, first.at, detail):
            return "duplicate"
    elif detail.get("situation") == entry.situation_hash():
        # The token sent the same inputs, so its action is kept. Sampling again would let a student preview
        # one action and then get another.
        drawn = {name: getattr(first, name) for name in ("action", "chosen_by", "allowed", "probability")}
        drawn |= {"policy": first.policy, "features": first.features, "detail": detail}
        return replace(entry, kind="correction", at=first.at, **drawn)
    return entry


def _correction(choice: Entry, replaced: Row, state: EpisodeState) -> Entry:
    """Return the choice as a correction, which keeps from the replaced row whatever it does not say."""
    keys = choice.replacement_keys()
    key = keys.token_correction if choice.by_token else keys.correction
    correction = replace(choice, kind="correction", idempotency_key=key, replaces=replaced)
    correction.at = (None if choice.by_token else choice.at) or replaced.at
    correction.problem = choice.problem or replaced.problem
    correction.features = choice.features or replaced.features
    if choice.allowed is None and state.tutor.is_allowed(replaced.allowed or "", choice.action):
        correction.allowed = replaced.allowed
    return correction


def _why_not_a_fallback(choice: Entry, correction: Entry, decision: Row, state: EpisodeState) -> str | None:
    """Return why a choice cannot have been shown in place of a decision, or None if it can."""
    if choice.chosen_by != "tutor":
        return "only a fallback, chosen by the tutor, can replace it"
    if choice.by_token and not decision.by_token:
        return "a student's token cannot replace what its backend asked for"
    nearby = (row for row in state.rows_after(decision) if row.sequence <= decision.sequence + FOLLOWING_ROWS)
    if any(_shows_work(row, decision) and _came_before(row, choice) for row in nearby):
        return "the student had worked on it before this fallback"
    is_long = choice.by_token and state.last.sequence > LONGEST_TOKEN_REPLAY
    if is_long and not changes_only_last_action(correction, state):
        return "in so long an episode a token can correct only the last decision's action"
    return None


def _shows_work(row: Row, decision: Row) -> bool:
    """Whether a later row is a result or step of the decision, or the end of its episode."""
    if row.kind == "step" and row.problem is not None and row.problem == decision.problem:
        return True
    return row.kind == "end" or row.request == decision.request


def _came_before(row: Row, fallback: Entry) -> bool:
    """Whether a row that arrived before a fallback also happened before it.

    A browser sends its events in order. A backend may have several processes, so its `at` is compared.
    """
    if row.by_token:
        return fallback.by_token
    return row.at < (fallback.at or (math.inf if fallback.by_token else 0))


def _restores_value(report: Entry, state: EpisodeState) -> bool:
    """Whether a report with no `at` brings back a value that a later one from its sender replaced.

    If the later one is dated, as a score sheet's is, this is taken for a retry, which must not undo it.
    """
    if report.at is not None:
        return False
    latest: dict[str, Any] = {}
    for row in state.rows.values():
        if (row.request, row.kind, row.by_token) == (report.request, report.kind, report.by_token):
            values = orjson.loads(row.detail)
            latest |= values if row.at == row.received_at else dict.fromkeys(values)
    return any(latest.get(column) not in (None, value) for column, value in report.detail.items())
