"""An episode's state is a pure fold over its decisions, vectorised over students.

Serving, cache rebuilds, prediction, evaluation and simulation all go through `consider` and `advance`.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from preceptor.core.columns import NONE, PROBLEM, STEP
from preceptor.core.grouping import by_position, positions
from preceptor.core.runtime import Policy


@cache
def state_type(memory_size: int) -> np.dtype:
    """One episode's state as a record, so that a class is an array and a cache entry is its bytes."""
    marks = [(name, "<i8") for name in ("last_action", "last_chooser", "problem_action")]
    return np.dtype([*marks, ("memory", "<f4", (memory_size,))])


def initial_states(policy: Policy, count: int) -> np.ndarray:
    states = np.zeros(count, state_type(policy.memory_size))
    states["last_action"] = states["last_chooser"] = states["problem_action"] = NONE
    return states


def leaves_choice(allowed: np.ndarray) -> np.ndarray:
    return allowed.sum(axis=1) > 1


def is_forced_step(level: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Such a step is no part of a policy's history, so a frontend need not ask for it."""
    return (level == STEP) & ~leaves_choice(allowed)


class Outlook(NamedTuple):
    """What a policy makes of one decision for each student, before any action is taken."""

    probabilities: np.ndarray
    memory: np.ndarray
    clusters: np.ndarray
    level: np.ndarray
    allowed: np.ndarray


def policy_inputs(features: np.ndarray, pretest: np.ndarray | float) -> np.ndarray:
    """A float32 matrix with the columns of `Tutor.inputs`."""
    inputs = np.empty((len(features), features.shape[1] + 1), dtype=np.float32)
    inputs[:, :-1], inputs[:, -1] = features, pretest
    return inputs


def consider(
    policy: Policy, states: np.ndarray, inputs: np.ndarray, level: np.ndarray, allowed: np.ndarray
) -> Outlook:
    past = (np.ascontiguousarray(states[name]) for name in ("memory", "last_action", "last_chooser"))
    memory, action, chooser = past
    return Outlook(*policy.run(inputs, memory, action, chooser, level, allowed), level, allowed)


def advance(states: np.ndarray, outlook: Outlook, action: np.ndarray, chooser: np.ndarray) -> np.ndarray:
    """The states once `chooser` has taken `action`."""
    after = np.empty_like(states)
    after["memory"], after["last_action"], after["last_chooser"] = outlook.memory, action, chooser
    after["problem_action"] = np.where(outlook.level == PROBLEM, action, states["problem_action"])
    unmoved = is_forced_step(outlook.level, outlook.allowed)
    after[unmoved] = states[unmoved]
    return after


def sample(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One action a row, from one uniform draw each. An action of probability zero is never drawn."""
    cumulative = probabilities.cumsum(axis=1)
    return (cumulative > rng.random((len(probabilities), 1)) * cumulative[:, -1:]).argmax(axis=1)


@dataclass(frozen=True)
class Decisions:
    """Decisions as arrays with a row each. An episode's rows are in order; episodes may interleave."""

    episode: np.ndarray  # int64, numbered from 0
    inputs: np.ndarray  # float32, with the columns of Tutor.inputs; NaN is unknown
    level: np.ndarray  # int64, position in LEVELS
    allowed: np.ndarray  # bool [rows, actions]
    action: np.ndarray  # int64, position in Tutor.action_names
    chooser: np.ndarray  # int64, position in CHOOSERS

    @property
    def features(self) -> np.ndarray:
        return self.inputs[:, :-1]

    def __len__(self) -> int:
        return len(self.episode)

    def __getitem__(self, rows: np.ndarray) -> "Decisions":
        return Decisions(**{name: values[rows] for name, values in vars(self).items()})

    def positions(self) -> np.ndarray:
        """Each row's place within its episode, from 0."""
        return positions(self.episode)


class Replay(NamedTuple):
    probabilities: np.ndarray
    clusters: np.ndarray
    states: np.ndarray


def replay(policy: Policy, decisions: Decisions, episodes: int) -> Replay:
    """Each row's probabilities, from its own features and earlier rows alone, and the final states."""
    states = initial_states(policy, episodes)
    probabilities = np.empty(decisions.allowed.shape)
    clusters = np.empty((0, 1), dtype=np.float32)
    for rows in by_position(decisions.episode):
        turn = decisions[rows]
        before = states[turn.episode]
        outlook = consider(policy, before, turn.inputs, turn.level, turn.allowed)
        if not len(clusters):
            clusters = np.empty((len(decisions), outlook.clusters.shape[1]), dtype=np.float32)
        probabilities[rows], clusters[rows] = outlook.probabilities, outlook.clusters
        states[turn.episode] = advance(before, outlook, turn.action, turn.chooser)
    return Replay(probabilities, clusters, states)
