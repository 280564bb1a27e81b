"""Features from raw steps: a fold over a table of counters, vectorised over students.

A batch costs a fixed number of numpy calls, and a step touches only its own skills' counters.
"""

import numpy as np

from preceptor.core.columns import LARGEST_NUMBER, NONE, PROBLEM
from preceptor.core.tracking import features
from preceptor.core.tracking.features import (
    COUNTERS,
    FEATURES,
    SKILL_COUNTERS,
    SKILL_SCOPES,
    STUDENT_SCOPES,
    UPCOMING,
)
from preceptor.core.tracking.steps import UNNAMED, Steps
from preceptor.core.tutor import Tutor

BREAK_SECONDS = 1800  # a longer gap between steps opens a session, and no step counts for longer
QUICK_SECONDS = 3  # a wrong answer this fast is a guess
MOST_HINTS = 100
RECENT_DECAY = 0.95  # for each step
LATELY_DECAY = 0.7  # for each graded step

ALL, SESSION, CURRENT, LAST, RECENT = range(len(STUDENT_SCOPES))
COLUMN = {name: column for column, name in enumerate(COUNTERS)}
PER_SKILL = len(SKILL_COUNTERS)
# The columns, as (counter, scope), of the table that `read` builds. A feature is the ratio of two of them.
CELLS = [
    *((counter, scope) for scope in STUDENT_SCOPES for counter in COUNTERS),
    *((counter, scope) for scope in SKILL_SCOPES for counter in SKILL_COUNTERS),
    *((name, features.ALL) for name in UPCOMING),
]


class Tracker:
    """Computes a tutor's features. One student's state is one record of `state_type`."""

    def __init__(self, tutor: Tutor) -> None:
        measures = [FEATURES[name] for name in tutor.features]
        self._numerators = np.array([_cell(measure.counter, scope) for measure, scope in measures], dtype=int)
        self._denominators = np.array([_cell(measure.per, scope) for measure, scope in measures], dtype=int)
        self.state_type = np.dtype(
            [
                ("problem", "<i8"),
                ("at", "<f8"),
                ("scopes", "<f4", (len(STUDENT_SCOPES), len(COUNTERS))),
                # The last row stays zero: it is what the padding, -1, points at.
                ("skills", "<f4", (len(tutor.skills or ()) + 1, PER_SKILL)),
            ]
        )

    def initial_states(self, count: int) -> np.ndarray:
        states = np.zeros(count, self.state_type)
        states["at"] = np.nan
        return states

    def update(self, states: np.ndarray, steps: Steps) -> None:
        """Add one step to each state, in place."""
        scopes, skills = states["scopes"], states["skills"]
        own = np.arange(len(states))[:, None], steps.skills
        practised = skills[own]
        facts = _facts(states, steps, practised)
        table = np.array(list(facts.values()), dtype=np.float32).T
        row = {name: position for position, name in enumerate(facts)}
        adds = table.take([row[counter.adds] for counter in COUNTERS.values()], axis=1)
        keeps = table.take([row[counter.keeps] for counter in COUNTERS.values()], axis=1)

        opens = facts["opens_problem"]
        last = np.where(opens[:, None], scopes[:, CURRENT], scopes[:, LAST])
        scopes[opens, CURRENT] = 0
        scopes[facts["opens_session"], SESSION] = 0
        scopes[:, RECENT] *= RECENT_DECAY
        scopes *= keeps[:, None]
        scopes += adds[:, None]
        scopes[:, LAST] = last

        skills[own] = practised * keeps[:, None, :PER_SKILL] + adds[:, None, :PER_SKILL]
        skills[:, NONE] = 0
        np.copyto(states["problem"], steps.problem, where=steps.problem != UNNAMED)
        np.copyto(states["at"], steps.at, where=np.abs(steps.at) < LARGEST_NUMBER)

    def read(
        self,
        states: np.ndarray,
        level: np.ndarray,
        problem: np.ndarray | None = None,
        skills: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the features before a decision on the upcoming `problem` and `skills`; NaN is undefined."""
        count = len(states)
        cells = np.empty((count, len(CELLS)), dtype=np.float32)
        first_skill, first_upcoming = len(STUDENT_SCOPES) * len(COUNTERS), len(CELLS) - len(UPCOMING)
        scopes = cells[:, :first_skill].reshape(count, len(STUDENT_SCOPES), len(COUNTERS))
        scopes[:] = states["scopes"]
        opens = level == PROBLEM
        if problem is not None:
            opens = opens | _is_another(problem, states)
        scopes[opens, LAST] = scopes[opens, CURRENT]
        scopes[opens, CURRENT] = 0

        if skills is None:
            skills = np.full((count, 1), NONE)
        students, named = np.arange(count), skills != NONE
        practised = states["skills"][students[:, None], skills]
        number = named.sum(axis=1, dtype=np.float32)
        number[number == 0] = np.nan
        # Laplace's rule of succession, so that an untried skill is neither the best nor the worst.
        success = (practised[..., COLUMN["correct"]] + 1) / (practised[..., COLUMN["graded"]] + 2)
        by_skill = cells[:, first_skill:first_upcoming].reshape(count, len(SKILL_SCOPES), PER_SKILL)
        by_skill[:, 0] = practised.sum(axis=1) / number[:, None]
        by_skill[:, 1] = practised[students, np.where(named, success, np.inf).argmin(axis=1)]
        since = by_skill[..., COLUMN["last_met"]]
        np.subtract(scopes[:, ALL, COLUMN["steps"], None], since, out=since)
        cells[:, first_upcoming] = 1
        cells[:, first_upcoming + 1] = number
        cells[:, first_upcoming + 2] = _untouched(practised, named, "steps").sum(axis=1)
        unknown = np.isnan(number)
        by_skill[unknown] = cells[unknown, first_upcoming + 2] = np.nan

        denominators = cells.take(self._denominators, axis=1)
        # Decay takes a count towards zero, where the ratio of two such counts is mostly rounding.
        np.putmask(denominators, denominators < 1e-6, np.nan)
        return np.divide(cells.take(self._numerators, axis=1), denominators, out=denominators)


def _cell(counter: str, scope: str) -> int:
    return CELLS.index((counter, features.ALL if counter in UPCOMING else scope))


def _is_another(problem: np.ndarray, states: np.ndarray) -> np.ndarray:
    return (problem != states["problem"]) & (problem != UNNAMED)


def _untouched(practised: np.ndarray, named: np.ndarray, counter: str) -> np.ndarray:
    return (practised[..., COLUMN[counter]] == 0) & named


def _facts(states: np.ndarray, steps: Steps, practised: np.ndarray) -> dict[str, np.ndarray]:
    """Return the facts that update the counters. NaN fails every comparison, so it adds to no count."""
    before = states["scopes"][:, ALL]
    elicit, tell = steps.elicit, ~steps.elicit
    correct, wrong = elicit & (steps.correct > 0), elicit & (steps.correct <= 0)
    graded = correct | wrong
    timed, hinted = steps.seconds >= 0, steps.hints > 0
    seconds = np.fmin(np.fmax(steps.seconds, 0), BREAK_SECONDS)
    gap = steps.at - states["at"]
    opens_session = (gap > BREAK_SECONDS) & (gap < LARGEST_NUMBER)
    named = steps.skills != NONE
    first = _untouched(practised, named, "graded").any(axis=1)
    step_number = before[:, COLUMN["steps"]] + 1
    after_tell, after_wrong = before[:, COLUMN["tell_run"]] > 0, before[:, COLUMN["wrong_run"]] > 0
    return {
        "one": elicit | tell,
        "zero": elicit & tell,
        "step_number": step_number,
        "elicit": elicit,
        "tell": tell,
        "graded": graded,
        "correct": correct,
        "wrong": wrong,
        "not_correct": ~correct,
        "not_wrong": ~wrong,
        "unaided": correct & ~hinted,
        "quick_wrong": wrong & timed & (seconds < QUICK_SECONDS),
        "fading": np.where(graded, LATELY_DECAY, 1),
        "graded_after_tell": graded & after_tell,
        "correct_after_tell": correct & after_tell,
        "graded_after_wrong": graded & after_wrong,
        "correct_after_wrong": correct & after_wrong,
        "graded_first": graded & first,
        "correct_first": correct & first,
        "timed": timed,
        "seconds": seconds,
        "timed_elicit": timed & elicit,
        "elicit_seconds": seconds * elicit,
        "timed_tell": timed & tell,
        "tell_seconds": seconds * tell,
        "hints": np.fmin(np.fmax(steps.hints, 0), MOST_HINTS),
        "hints_known": hinted | (elicit & (steps.hints == 0)),
        "hinted": hinted,
        "not_hinted": ~hinted,
        "timed_hinted": timed & hinted,
        "hinted_seconds": seconds * hinted,
        "opens_problem": _is_another(steps.problem, states) | (step_number == 1),
        "opens_session": opens_session,
        "same_session": ~opens_session,
        "break_seconds": np.where(opens_session, gap, 0),
        "skills": named.sum(axis=1),
        "new_skills": _untouched(practised, named, "steps").sum(axis=1),
    }
