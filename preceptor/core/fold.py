"""An episode's state is a pure fold over its decisions, vectorised over students.

Serving, cache rebuilds, prediction, evaluation and simulation all go through `Policy.step` and `advance`.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from preceptor.core.columns import NONE, PROBLEM, STEP
from preceptor.core.grouping import by_position, positions
from preceptor.core.policy import Policy, PolicyOutput


@cache
def state_type(memory_size: int) -> np.dtype:
    """Return the record type of one episode's state. A batch is an array, and a cache entry is raw bytes."""
    history = [(name, "<i8") for name in ("last_action", "last_chooser", "problem_action")]
    return np.dtype([*history, ("memory", "<f4", (memory_size,))])


def initial_states(policy: Policy, count: int) -> np.ndarray:
    states = np.zeros(count, state_type(policy.memory_size))
    states["last_action"] = states["last_chooser"] = states["problem_action"] = NONE
    return states


def leaves_choice(allowed: np.ndarray) -> np.ndarray:
    return allowed.sum(axis=1) > 1


def is_forced_step(level: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Mark the steps with one allowed action. They never change a state, so a frontend may skip them."""
    return (level == STEP) & ~leaves_choice(allowed)


def policy_inputs(features: np.ndarray, pretest: np.ndarray | float) -> np.ndarray:
    """Return a float32 matrix with the columns of `Tutor.inputs`."""
    inputs = np.empty((len(features), features.shape[1] + 1), dtype=np.float32)
    inputs[:, :-1], inputs[:, -1] = features, pretest
    return inputs


def advance(states: np.ndarray, output: PolicyOutput, action: np.ndarray, chooser: np.ndarray) -> np.ndarray:
    """Return the states after `chooser` has taken `action`."""
    after = np.empty_like(states)
    after["memory"], after["last_action"], after["last_chooser"] = output.memory, action, chooser
    after["problem_action"] = np.where(output.level == PROBLEM, action, states["problem_action"])
    forced = is_forced_step(output.level, output.allowed)
    after[forced] = states[forced]
    return after


def sample(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw an action for each row by inverse transform sampling. One of probability zero is never drawn."""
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
        """Return each row's place within its episode, from 0."""
        return positions(self.episode)


class Replay(NamedTuple):
    """A policy's probabilities and cluster weights on each row of a log, and each episode's final state."""

    probabilities: np.ndarray
    clusters: np.ndarray
    states: np.ndarray


def replay(
    policy: Policy,
    decisions: Decisions,
    episodes: int,
    problems: np.ndarray | None = None,
    groups: np.ndarray | None = None,
) -> Replay:
    """Return each row's probabilities, from its own features and earlier rows alone, and the final states.

    The policy is given one row of each group at a time. A group is an episode, or any set of whole episodes.
    """
    states = initial_states(policy, episodes)
    probabilities = np.empty(decisions.allowed.shape)
    clusters = np.empty((0, 1), dtype=np.float32)
    for rows in by_position(decisions.episode if groups is None else groups):
        batch, problem = decisions[rows], None if problems is None else problems[rows]
        before = states[batch.episode]
        output = policy.step(before, batch.inputs, batch.level, batch.allowed, problem)
        if not len(clusters):
            clusters = np.empty((len(decisions), output.clusters.shape[1]), dtype=np.float32)
        probabilities[rows], clusters[rows] = output.probabilities, output.clusters
        states[batch.episode] = advance(before, output, batch.action, batch.chooser)
    return Replay(probabilities, clusters, states)
