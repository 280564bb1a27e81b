"""What an episode's rows amount to. Rebuilding a state and exporting both read the log through here."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import Any

import orjson

from preceptor.core.columns import NONE
from preceptor_service import clock
from preceptor_service.episodes.log import REPORTS, Row
from preceptor_service.tutors.registered import RegisteredTutor


def received_by(rows: Sequence[Row], moment: int) -> Sequence[Row]:
    """The first rows of an episode, as far as they had arrived by this moment.

    A row that is stamped in the future came from a wrong clock, and counts as arriving with the row before.
    """
    count = next((n + 1 for n in reversed(range(len(rows))) if rows[n].received_at <= moment), 0)
    while count < len(rows) and rows[count].received_at > clock.now() + clock.SKEW:
        count += 1
    return rows[:count]


def shown(rows: Iterable[Row]) -> list[Row]:
    """A row for each action that the student really saw: a correction takes its decision's place."""
    kinds = ("decision", "choice", "correction")
    return list({row.request: row for row in rows if row.kind in kinds}.values())


def on_one_clock(rows: Sequence[Row]) -> Sequence[Row]:
    """These rows, with times that never put a decision before what its policy had seen.

    A choice may be reported late, so its `at` places it. A decision happens when it is asked for, and so does
    a choice with no time of its own. If one is dated before an earlier row, the frontend's clocks disagree or
    went back, and the service's own times replace theirs.
    """
    latest = 0
    for row in shown(rows):
        if row.at < latest and (row.kind == "decision" or row.at == row.received_at):
            break
        latest = max(latest, row.at)
    else:
        return rows
    decided = {row.request: row.received_at for row in rows if row.kind == "decision"}
    return [
        row._replace(at=decided[row.request] if row.kind == "correction" else row.received_at) for row in rows
    ]


def open_actions(tutor: RegisteredTutor, rows: Iterable[Row]) -> list[str]:
    """What was open on each of these shown rows, taken in the order given."""
    under, spelled = NONE, []
    for row in rows:
        spelled.append(row.allowed or tutor.open_to_choice(row.level, under, row.action))
        if row.level == "problem":
            under = tutor.position[row.action]
    return spelled


def reported(rows: Iterable[Row]) -> dict[int | None, dict[str, Any]]:
    """Column values from results, by request, and from tests and ends, under None.

    The backend's value wins over a token's, and otherwise the later `at` wins.
    """
    values: dict[int | None, dict[str, Any]] = {None: {}}
    reports = [row for row in rows if row.kind in REPORTS]
    for row in sorted(reports, key=lambda row: (not row.by_token, row.at, row.detail)):
        values.setdefault(row.request, {}).update(orjson.loads(row.detail))
    return values


def cohort(rows: Iterable[Row]) -> str | None:
    """The latest cohort that the backend named."""
    return max(((row.at, row.cohort) for row in rows if row.cohort), default=(0, None))[1]


def claimed_cohort(rows: Sequence[Row]) -> str | None:
    """The last cohort that a browser named, which may label an episode but never enrols it."""
    return next((row.claimed_cohort for row in reversed(rows) if row.claimed_cohort), None)


def study(rows: Iterable[Row]) -> str | None:
    """The study in which the episode made its first decision."""
    return next((orjson.loads(row.detail).get("study") for row in rows if row.kind == "decision"), None)


def last_policy(rows: Sequence[Row]) -> str | None:
    return next((row.policy for row in reversed(rows) if row.kind == "decision"), None)


def move_stray_rewards(
    rows: Sequence[Row],
    ordered: Sequence[Row],
    values: dict[int | None, dict[str, Any]],
    bounds: tuple[float, float] | None,
) -> None:
    """A reward for what has no row, such as a forced step never asked for, joins the row before it.

    A token can invent any number of these. So they add nothing to a row that the backend rewarded, and
    never take a row's reward out of `bounds`.
    """
    placed, times = {row.request for row in ordered}, [row.at for row in ordered]
    results = sorted(
        (row for row in rows if row.kind == "result"), key=lambda row: (not row.by_token, -row.at)
    )
    strays = {row.request: row.at for row in results if row.request not in placed}
    vouched = {row.request for row in results if not row.by_token and '"reward"' in row.detail}
    for request, at in sorted(strays.items(), key=lambda stray: (stray[0] not in vouched, *stray[::-1])):
        if (reward := values[request].get("reward")) is None:
            continue
        owner = ordered[max(bisect_right(times, at) - 1, 0)].request
        total = values.setdefault(owner, {}).get("reward", 0) + reward
        if request in vouched:
            values[owner]["reward"] = total if owner in vouched else reward
            vouched.add(owner)
        elif owner not in vouched and bounds:
            values[owner]["reward"] = min(max(total, bounds[0]), bounds[1])


def is_finished(outcomes: dict[str, Any]) -> bool:
    """A posttest finishes an episode, whenever it comes and whatever an end event said."""
    return outcomes.get("finished", False) or any(column.startswith("posttest") for column in outcomes)
