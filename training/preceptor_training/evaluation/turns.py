"""Arranges a dataset in turns, with the logging policy's probabilities.

A turn is a problem-level decision together with the step-level decisions under it. Throughout this package,
`target` holds the evaluated policy's probabilities on the log's rows, as [rows, actions].
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from preceptor.core.columns import POLICY, PROBLEM
from preceptor.core.grouping import by_position, positions
from preceptor_training.data.dataset import Dataset
from preceptor_training.data.propensities import expected_probabilities, with_logged
from preceptor_training.prediction import PolicyLike, predict

# An action is outside the log's support below this share of an even draw. The second is higher, because
# estimated probabilities blur a fixed rule's zeros.
RARE_IF_LOGGED, RARE_IF_ESTIMATED = 0.004, 0.06
CLIPPED_SHARE = 0.01  # of students, whose smallest probabilities may be raised


class TurnLog:
    """A log whose rows are sorted by episode and grouped into turns. Forced steps are left out."""

    def __init__(self, dataset: Dataset) -> None:
        dataset = dataset.without_forced_steps().sorted_by_episode()
        self.dataset, self.rows = dataset, dataset.decisions
        self.student, self.weights = dataset.students, dataset.weights  # of each episode
        self.expected = expected_probabilities(dataset)
        self.stated, self.estimated = with_logged(dataset, self.expected)
        rare = np.where(self.estimated, RARE_IF_ESTIMATED, RARE_IF_LOGGED) / self.rows.allowed.sum(axis=1)
        self.unsupported = self.rows.allowed & (self.stated < rare[:, None])
        self.logging = self._clipped(self.stated)

        is_problem = self.rows.level == PROBLEM
        under_problem = pd.Series(is_problem).groupby(self.rows.episode).cummax().to_numpy()
        # Where no problem leaves a choice, or none was logged, each step is a turn of its own.
        self.opens_turn = is_problem | ~under_problem | (not (is_problem & dataset.free).any())
        self.first_rows = np.flatnonzero(self.opens_turn)
        self.turn = self.opens_turn.cumsum() - 1  # of each row
        self.episode = self.rows.episode[self.opens_turn]  # of each turn
        self.first_turns = np.flatnonzero(np.diff(self.episode, prepend=-1))
        self.last_turns = np.append(self.first_turns[1:], len(self.episode)) - 1
        self.position = positions(self.episode)
        self.turns_by_position = by_position(self.episode)

    def _clipped(self, stated: np.ndarray) -> np.ndarray:
        """Raise any probability that is far below all the other students', which bounds its ratio."""
        tried = self.rows.allowed & ~self.unsupported
        smallest = pd.Series(np.where(tried, stated, 1).min(axis=1))[self.dataset.free]
        each = smallest.groupby(self.student[self.rows.episode[self.dataset.free]]).min()
        floor = each.quantile(CLIPPED_SHARE, interpolation="higher") / 2
        raised = np.where(tried, stated.clip(floor), stated)
        return raised / raised.sum(axis=1, keepdims=True)

    @cached_property
    def horizon(self) -> float:
        """The number of turns that leave a choice, in an average episode."""
        return max(self.mean(self.by_episode(self.dataset.free[self.opens_turn].astype(float))), 1.0)

    def mean(self, episode_values: np.ndarray) -> float:
        """Return the mean over students of each one's mean over their episodes."""
        return float(np.average(episode_values, weights=self.weights))

    def share(self, row_values: np.ndarray, rows: np.ndarray) -> float:
        """Return the mean over these rows, in which each student's episodes together count as one."""
        return float(np.average(row_values[rows], weights=self.weights[self.rows.episode[rows]]))

    def probabilities_of(self, policy: PolicyLike) -> np.ndarray:
        """Return the policy's probabilities on each row, as if it had made the earlier choices itself."""
        rows = replace(self.rows, chooser=np.where(self.dataset.free, POLICY, self.rows.chooser))
        return predict(policy, replace(self.dataset, decisions=rows)).probabilities

    def within_support(self, target: np.ndarray) -> np.ndarray:
        """Return the policy that defers to the logging policy wherever `target` leaves the support."""
        lost = (target * self.unsupported).sum(axis=1, keepdims=True)
        return np.where(self.unsupported, 0, target) + lost * self.logging

    def ratios(self, target: np.ndarray) -> np.ndarray:
        taken = np.arange(len(target)), self.rows.action
        return target[taken] / self.logging[taken]

    def parent_ratios(self, target: np.ndarray) -> np.ndarray:
        """Return for each step the importance ratio of the problem action above it, and elsewhere 1."""
        return np.where(self.opens_turn, 1, self.ratios(target)[self.first_rows][self.turn])

    def by_turn(self, row_values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(row_values, self.first_rows)

    def by_episode(self, turn_values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(turn_values, self.first_turns)

    def to_go(self, turn_values: np.ndarray) -> np.ndarray:
        """Return the sum from each turn to the end of its episode."""
        running = turn_values.cumsum(axis=0)
        return running[self.last_turns][self.episode] - running + turn_values
