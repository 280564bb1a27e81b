"""A dataset arranged for evaluation, which any number of policies can share.

Its unit is the turn: a problem-level decision together with the step-level decisions under it.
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

# An action counts as never tried below this share of an even draw. Estimates blur a fixed rule's zeros.
RARE_IF_LOGGED, RARE_IF_ESTIMATED = 0.004, 0.06
UNUSUAL = 0.01  # the share of students whose smallest probabilities may be raised


class TurnLog:
    """Rows are sorted by episode, and forced steps are gone."""

    def __init__(self, dataset: Dataset) -> None:
        dataset = dataset.without_forced_steps().sorted_by_episode()
        self.dataset, self.rows = dataset, dataset.decisions
        self.student, self.weights = dataset.students, dataset.weights  # of each episode
        self.expected = expected_probabilities(dataset)
        self.stated, self.estimated = with_logged(dataset, self.expected)
        rare = np.where(self.estimated, RARE_IF_ESTIMATED, RARE_IF_LOGGED) / self.rows.allowed.sum(axis=1)
        self.untried = self.rows.allowed & (self.stated < rare[:, None])
        self.logging = self._with_bounded_ratios(self.stated)

        is_problem = self.rows.level == PROBLEM
        under_problem = pd.Series(is_problem).groupby(self.rows.episode).cummax().to_numpy()
        # Where no problem leaves a choice, or none was logged, each step is a turn of its own.
        self.leads = is_problem | ~under_problem | (not (is_problem & dataset.free).any())
        self.lead_rows = np.flatnonzero(self.leads)
        self.turn = self.leads.cumsum() - 1  # of each row
        self.episode = self.rows.episode[self.leads]  # of each turn
        self.first_turns = np.flatnonzero(np.diff(self.episode, prepend=-1))
        self.last_turns = np.append(self.first_turns[1:], len(self.episode)) - 1
        self.position = positions(self.episode)
        self.positions = by_position(self.episode)

    def _with_bounded_ratios(self, stated: np.ndarray) -> np.ndarray:
        """The same probabilities, except that no student's smallest is far below all their classmates'."""
        tried = self.rows.allowed & ~self.untried
        smallest = pd.Series(np.where(tried, stated, 1).min(axis=1))[self.dataset.free]
        each = smallest.groupby(self.student[self.rows.episode[self.dataset.free]]).min()
        floor = each.quantile(UNUSUAL, interpolation="higher") / 2
        raised = np.where(tried, stated.clip(floor), stated)
        return raised / raised.sum(axis=1, keepdims=True)

    @cached_property
    def horizon(self) -> float:
        """Turns with a choice, in an average episode."""
        return max(self.mean(self.by_episode(self.dataset.free[self.leads].astype(float))), 1.0)

    def mean(self, episode_values: np.ndarray) -> float:
        """The mean over students of each one's mean over their episodes."""
        return float(np.average(episode_values, weights=self.weights))

    def share(self, row_values: np.ndarray, rows: np.ndarray) -> float:
        """The mean over these rows, in which each student's episodes together count as one."""
        return float(np.average(row_values[rows], weights=self.weights[self.rows.episode[rows]]))

    def probabilities_of(self, policy: PolicyLike) -> np.ndarray:
        """Return the policy's probabilities on each row, as if it had made the earlier choices itself."""
        rows = replace(self.rows, chooser=np.where(self.dataset.free, POLICY, self.rows.chooser))
        return predict(policy, replace(self.dataset, decisions=rows)).probabilities

    def within_support(self, choices: np.ndarray) -> np.ndarray:
        """The same policy, but leaving to the logging policy each choice that the log never tried."""
        lost = (choices * self.untried).sum(axis=1, keepdims=True)
        return np.where(self.untried, 0, choices) + lost * self.logging

    def ratios(self, choices: np.ndarray) -> np.ndarray:
        taken = np.arange(len(choices)), self.rows.action
        return choices[taken] / self.logging[taken]

    def reach(self, choices: np.ndarray) -> np.ndarray:
        """A step matters as far as the policy would choose the problem action above it."""
        return np.where(self.leads, 1, self.ratios(choices)[self.lead_rows][self.turn])

    def by_turn(self, row_values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(row_values, self.lead_rows)

    def by_episode(self, turn_values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(turn_values, self.first_turns)

    def to_go(self, turn_values: np.ndarray) -> np.ndarray:
        """The sum from each turn to the end of its episode."""
        running = turn_values.cumsum(axis=0)
        return running[self.last_turns][self.episode] - running + turn_values
