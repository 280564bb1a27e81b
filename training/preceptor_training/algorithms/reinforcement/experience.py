"""A dataset as a reinforcement learner needs it: scaled, in episode order, with returns and propensities."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from preceptor.core.columns import NONE, PROBLEM
from preceptor.core.tutor import Tutor
from preceptor_training.algorithms.reinforcement.returns import (
    FOLDS,
    Returns,
    background,
    foreseen,
    standard_returns,
)
from preceptor_training.algorithms.scaling import RankScaler
from preceptor_training.data.dataset import Dataset
from preceptor_training.data.propensities import logging_probabilities

# An estimate this high is taken for a fixed rule, whose choices say nothing of the other actions.
RULED = 0.96
LEAST_KEPT = 0.2  # of a rare action's probability, so that evidence can still raise it
MOST_ROWS = 20_000


@dataclass(frozen=True)
class Experience:
    """Tensors have a row for each decision that a policy's memory sees; arrays have one for each episode."""

    dataset: Dataset
    scaler: RankScaler
    features: Tensor
    episode: Tensor
    level: Tensor
    allowed: Tensor
    action: Tensor
    logging: Tensor  # the logging policy's probability of each action
    reward: Tensor  # logged along the way, on the returns' scale
    returns: Returns
    folds: np.ndarray
    estimated: Tensor  # the free decisions whose probability was not logged

    @classmethod
    def of(cls, dataset: Dataset, seed: int, rewards: np.ndarray | None = None) -> Self:
        """`rewards`, one for each episode, stand in for the tutor's own."""
        own = rewards is None and dataset.tutor.reward == "logged"
        dataset = dataset.without_forced_steps()
        returns = standard_returns(
            dataset, dataset.episodes["reward"].to_numpy() if rewards is None else rewards
        )
        if (np.diff(dataset.decisions.episode) < 0).any():
            order = np.argsort(dataset.decisions.episode, kind="stable")
            table = dataset.table.iloc[order].reset_index(drop=True)
            dataset = replace(dataset, table=table, decisions=dataset.decisions[order])
        rows = dataset.decisions
        logging, estimated = logging_probabilities(dataset, seed)
        along = own * dataset.rewards / returns.scale
        # Hundreds of steps must not set the scale for a dozen problems.
        rng = np.random.default_rng(seed)
        sample = [rng.permutation(np.flatnonzero(rows.level == level))[:15_000] for level in range(2)]
        scaler = RankScaler(rows.inputs[np.concatenate(sample)])
        return cls(
            dataset,
            scaler,
            scaler.scale(rows.inputs),
            torch.tensor(rows.episode),
            torch.tensor(rows.level),
            torch.tensor(rows.allowed),
            torch.tensor(rows.action),
            torch.tensor(logging, dtype=torch.float32),
            torch.tensor(along, dtype=torch.float32),
            returns,
            dataset.folds(FOLDS, seed),
            torch.tensor(estimated),
        )

    @property
    def tutor(self) -> Tutor:
        return self.dataset.tutor

    @cached_property
    def free(self) -> Tensor:
        return torch.tensor(self.dataset.free)

    @cached_property
    def levels(self) -> dict[int, Tensor]:
        """The free rows of each level that has any."""
        return {
            level: (self.free & (self.level == level)).nonzero()[:, 0]
            for level in self.level[self.free].unique().tolist()
        }

    @cached_property
    def first(self) -> Tensor:
        return torch.searchsorted(self.episode, torch.arange(len(self.folds)))

    @cached_property
    def centred(self) -> Tensor:
        """The action's indicator less its probability: it has mean zero whatever came before."""
        ruled = self.estimated & (self.logging.amax(dim=1) > RULED)
        return (torch.eye(self.allowed.shape[1])[self.action] - self.logging) * ~ruled[:, None]

    @cached_property
    def successor(self) -> Tensor:
        """The next problem for a problem, the next row for a step, and NONE at an episode's end."""
        successor = torch.arange(1, len(self.episode) + 1)
        problems = (self.level == PROBLEM).nonzero()[:, 0]
        successor[problems] = torch.cat([problems[1:], torch.tensor([len(self.episode)])])[: len(problems)]
        same = torch.cat([self.episode, torch.tensor([NONE])])[successor] == self.episode
        return torch.where(same, successor, NONE)

    @cached_property
    def surprise(self) -> np.ndarray:
        """The standard return less a cross-fitted baseline from the first state, pretest and cohort."""
        known = np.hstack([background(self.dataset), self.features[self.first].numpy()])
        return self.returns.standard - foreseen(known, self.returns.standard, self.folds)

    def outcome(self, dropout_penalty: float) -> np.ndarray:
        """`surprise`, in which a drop-out counts as a bad episode; NaN where still missing."""
        outcome = np.where(self.returns.left, -dropout_penalty, self.surprise)
        return outcome - np.nanmean(outcome)

    def earned(self, along: Tensor) -> Tensor:
        """For each row, the sum of `along` over its episode's earlier rows."""
        before = along.double().cumsum(dim=0) - along
        return (before - before[self.first][self.episode]).float()

    def anchor(self, exploration: float) -> Tensor:
        """The policy to keep to without evidence: the logging policy, less the exploration that serving adds.

        Otherwise a bundle would explore more than its log did, and more again with each retraining.
        """
        logging, even = self.logging.double(), self.allowed / self.allowed.sum(dim=1, keepdim=True).double()
        anchor = (logging - exploration * even).maximum(LEAST_KEPT * logging)
        return (anchor / anchor.sum(dim=1, keepdim=True)).float()

    def share(self, level: int) -> float:
        """How much of an episode one decision is. A problem's steps together count as half a problem."""
        rows, lead = self.levels[level], min(self.levels)
        if level == lead:
            return min(len(self.folds) / len(rows), 1)
        problems = (self.level == PROBLEM).cumsum(dim=0)[rows].unique_consecutive()
        return self.share(lead) * len(problems) / len(rows) / 2

    def facts(self) -> dict[str, float]:
        return {
            "episodes": len(self.folds),
            "with_reward": int(np.isfinite(self.returns.standard).sum()),
            "dropped_out": int(self.returns.left.sum()),
            "in_progress": int(self.returns.working.sum()),
            "probabilities_estimated": round(float(self.estimated.sum() / self.free.sum()), 3),
        }

    def describe(self) -> str:
        line = "{episodes:,} episodes, {with_reward:,} with a reward, {dropped_out:,} dropped out"
        if self.returns.working.any():
            line += ", {in_progress:,} still in progress"
        if self.estimated.any():
            line += "; {probabilities_estimated:.0%} of logging probabilities estimated"
        return f"{self.tutor.name}: {line.format(**self.facts())}"


def some_rows(rows: Tensor, most: int = MOST_ROWS) -> Tensor:
    return rows if len(rows) <= most else rows[torch.randperm(len(rows))[:most]]
