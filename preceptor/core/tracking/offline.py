"""The features that the service would have read, for a whole table of steps."""

from typing import NamedTuple

import numpy as np

from preceptor.core.columns import NONE, PROBLEM, STEP
from preceptor.core.grouping import latest
from preceptor.core.tracking.steps import UNNAMED, Steps, padded
from preceptor.core.tracking.tracker import Tracker
from preceptor.core.tutor import Tutor

STUDENTS_AT_ONCE = 1024  # few enough that their states stay in the processor's cache


class Tracked(NamedTuple):
    """Decisions in the table's order, with a problem's decision just before that of its first step."""

    row: np.ndarray  # the step that the decision came before
    level: np.ndarray
    features: np.ndarray


def track(
    tutor: Tutor,
    episode: np.ndarray,
    steps: Steps,
    decided: np.ndarray | None = None,
    opens: np.ndarray | None = None,
    out: np.ndarray | None = None,
) -> Tracked:
    """Return the features before each decision in a table of steps.

    Each episode's steps are in time order; episodes, numbered from 0, may interleave.
    The masks mark the steps that follow a step-level decision (by default, all) and a problem-level one (by
    default, `opens_problem`). A problem's skills are those of its steps anywhere in the table, since one
    student's own later steps were not yet known. The features are written into `out`, if it is given.
    """
    decided = np.ones(len(steps), dtype=bool) if decided is None else decided
    opens = opens_problem(episode, steps.problem) if opens is None else opens
    slots = np.flatnonzero(np.column_stack([opens, decided]))
    row, level = np.divmod(slots, 2)
    features = np.empty((len(slots), len(tutor.features)), dtype=np.float32) if out is None else out
    problem, problem_skills = _skills_by_problem(steps)

    tracker = Tracker(tutor)
    order, lengths = np.argsort(episode, kind="stable"), np.bincount(episode)
    starts = lengths.cumsum() - lengths
    longest_first = np.argsort(-lengths)
    for first in range(0, len(lengths), STUDENTS_AT_ONCE):
        group = longest_first[first : first + STUDENTS_AT_ONCE]
        states = tracker.initial_states(len(group))
        for turn in range(lengths[group[0]]):
            rows = order[starts[group[lengths[group] > turn]] + turn]
            active, now = states[: len(rows)], steps[rows]
            for number, wanted in ((PROBLEM, opens[rows]), (STEP, decided[rows])):
                if wanted.any():
                    skills = now.skills if number == STEP else problem_skills[problem[rows]]
                    read = tracker.read(active, np.full(len(rows), number), now.problem, skills)
                    features[slots.searchsorted(2 * rows[wanted] + number)] = read[wanted]
            tracker.update(active, now)
    return Tracked(row, level, features)


def opens_problem(episode: np.ndarray, problem: np.ndarray) -> np.ndarray:
    """Mark the steps that are an episode's first, or name another problem than the last that it named."""
    order = np.argsort(episode, kind="stable")
    first = np.diff(episode[order], prepend=NONE) != 0
    current = problem[order][latest(episode[order], first | (problem[order] != UNNAMED))]
    opens = np.empty(len(order), dtype=bool)
    opens[order] = first | (current != np.roll(current, 1))
    return opens


def _skills_by_problem(steps: Steps) -> tuple[np.ndarray, np.ndarray]:
    """Return a number for each step's problem, and the skills of each such number."""
    keys, problem = np.unique(steps.problem, return_inverse=True)
    rows, columns = np.nonzero((steps.skills != NONE) & (steps.problem != UNNAMED)[:, None])
    span = int(steps.skills.max(initial=0)) + 1
    lists: list[list[int]] = [[] for _ in keys]
    for pair in np.unique(problem[rows] * span + steps.skills[rows, columns]).tolist():
        lists[pair // span].append(pair % span)
    return problem, padded(lists)
