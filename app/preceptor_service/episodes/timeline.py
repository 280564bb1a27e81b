"""Interprets an episode's rows: what was shown, in what order, and with what outcome.

Replaying a state and exporting both read the log through here, so that they agree.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import orjson

from preceptor.core.columns import NONE
from preceptor.core.rewards import credit_rewards
from preceptor_service import clock
from preceptor_service.episodes.log import ACTIONS, REPORTS, Row
from preceptor_service.tutors.registered import RegisteredTutor


def received_by(rows: Sequence[Row], moment: int) -> Sequence[Row]:
    """Return the first rows of an episode, as far as they had arrived by this moment.

    A row that is stamped in the future came from a wrong clock, and counts as arriving with the row before.
    """
    count = next((n + 1 for n in reversed(range(len(rows))) if rows[n].received_at <= moment), 0)
    while count < len(rows) and rows[count].received_at > clock.now() + clock.SKEW:
        count += 1
    return rows[:count]


def actions_taken(rows: Iterable[Row]) -> list[Row]:
    """Return the last row of each request, which has the action that the student really saw.

    A correction takes the position of the row that it replaces. A decision that replaces one keeps its own.
    """
    taken: dict[int | None, Row] = {}
    for row in rows:
        if row.kind == "decision":
            taken.pop(row.request, None)
        if row.kind in ACTIONS:
            taken[row.request] = row
    return list(taken.values())


def steps_taken(rows: Iterable[Row]) -> list[Row]:
    """Return a row for each step. The backend's takes the place of a token's that came first."""
    return list({(row.request, row.problem): row for row in rows if row.kind == "step"}.values())


def with_consistent_times(rows: Sequence[Row]) -> Sequence[Row]:
    """Return these rows, with times that never put a decision before what its policy had seen.

    A choice may be reported late, so its `at` places it. A decision happens when it is asked for, and so does
    a choice with no time of its own. If one is dated before an earlier row, the frontend's clocks disagree or
    went back, and the service's own times replace theirs.
    """
    latest = 0
    for row in actions_taken(rows):
        if row.at < latest and (row.kind == "decision" or row.at == row.received_at):
            break
        latest = max(latest, row.at)
    else:
        return rows
    arrived = {row.request: row.received_at for row in rows if row.kind in ("decision", "choice")}
    return [
        row._replace(at=arrived[row.request] if row.kind == "correction" else row.received_at) for row in rows
    ]


def allowed_actions(tutor: RegisteredTutor, taken: Iterable[Row]) -> list[str]:
    """Return the actions that were allowed on each of these rows, in the order given."""
    problem_action, allowed = NONE, []
    for row in taken:
        allowed.append(row.allowed or tutor.default_allowed(row.level, problem_action, row.action))
        if row.level == "problem":
            problem_action = tutor.position[row.action]
    return allowed


def reported_values(rows: Iterable[Row]) -> dict[int | None, dict[str, Any]]:
    """Return the column values from results, by request, and those from tests and ends, under None.

    The backend's value wins over a token's, and otherwise the later `at` wins.
    """
    values: dict[int | None, dict[str, Any]] = {None: {}}
    reports = [row for row in rows if row.kind in REPORTS]
    for row in sorted(reports, key=lambda row: (not row.by_token, row.at, row.detail)):
        values.setdefault(row.request, {}).update(orjson.loads(row.detail))
    return values


def rewards(
    rows: Sequence[Row],
    taken: Sequence[Row],
    values: dict[int | None, dict[str, Any]],
    bounds: tuple[float, float] | None,
) -> list[float | None]:
    """Return the reward of each action `taken`, which are in order of time.

    A reward whose request has no action, such as a forced step's, is credited to the action before it. A
    token can invent any number of these, so their sum is clipped to `bounds`, and is used only where the
    backend sent no reward.
    """
    requests = [row.request for row in taken]
    results = [row for row in rows if row.kind == "result"]
    results.sort(key=lambda row: (not row.by_token, -row.at))  # a request's date is the backend's earliest
    times = {row.request: row.at for row in (*results, *taken)}
    unmatched = sorted(times.keys() - set(requests), key=lambda request: (times[request], request))
    if not unmatched:
        return [values.get(request, {}).get("reward") for request in requests]

    everything = requests + unmatched
    order = np.argsort([times[request] for request in everything], kind="stable")
    reward = np.array([values.get(request, {}).get("reward", np.nan) for request in everything])[order]
    from_backend = {row.request for row in results if not row.by_token and '"reward"' in row.detail}
    is_trusted = np.array([request in from_backend for request in everything])[order]
    trusted, claimed = (
        credit_rewards(np.where(own, reward, np.nan), np.zeros(len(order)), order < len(taken))
        for own in (is_trusted, ~is_trusted)
    )
    total = np.where(np.isnan(trusted), claimed.clip(*bounds) if bounds else claimed, trusted)
    return [None if np.isnan(one) else one for one in total.tolist()]


def cohort(rows: Iterable[Row]) -> str | None:
    """Return the latest cohort that the backend named."""
    return max(((row.at, row.cohort) for row in rows if row.cohort), default=(0, None))[1]


def claimed_cohort(rows: Sequence[Row]) -> str | None:
    """Return the last cohort that a browser named before the finish, or else the first after it.

    It may label an episode, but never enrols it.
    """
    claims, finish = [row for row in rows if row.claimed_cohort], finished_at(rows) or np.inf
    standing = [row for row in claims if row.received_at < finish] or claims[:1]
    return standing[-1].claimed_cohort if standing else None


def study(rows: Iterable[Row]) -> str | None:
    """Return the study in which the episode made its first decision."""
    return next((orjson.loads(row.detail).get("study") for row in rows if row.kind == "decision"), None)


def last_policy(rows: Sequence[Row]) -> str | None:
    return next((row.policy for row in reversed(rows) if row.kind == "decision"), None)


def is_finished(outcomes: dict[str, Any]) -> bool:
    """Whether these values finish an episode. A posttest does, whatever an end event said."""
    return outcomes.get("finished", False) or any(column.startswith("posttest") for column in outcomes)


def finished_at(rows: Iterable[Row]) -> int:
    """Return when the backend first finished the episode, or 0 if it has not."""
    ends = (row for row in rows if row.kind in ("test", "end") and not row.by_token)
    return next((row.received_at for row in ends if is_finished(orjson.loads(row.detail))), 0)
