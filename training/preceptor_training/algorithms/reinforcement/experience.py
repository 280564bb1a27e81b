"""A dataset prepared for reinforcement learning: scaled, in episode order, with returns and propensities."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from preceptor.core.columns import NONE, PROBLEM
from preceptor_training.algorithms.interface import BaseSettings, Trained
from preceptor_training.algorithms.policy_module import PolicyModule
from preceptor_training.algorithms.reinforcement.returns import pretreatment_covariates, standardise_returns
from preceptor_training.algorithms.scaling import RankScaler
from preceptor_training.data.dataset import Dataset
from preceptor_training.data.propensities import logging_probabilities
from preceptor_training.stats.cross_fitting import student_folds
from preceptor_training.stats.ridge import out_of_fold

# An estimated propensity this high is taken for a deterministic rule, which gives no overlap.
DETERMINISTIC = 0.96
# The reference policy keeps this share of a rare action's propensity, so that evidence can still raise it.
REFERENCE_FLOOR = 0.2
MOST_ROWS = 20_000


class LearnerSettings(BaseSettings):
    """The settings that all reinforcement learners share."""

    exploration: float = Field(0.05, ge=0, le=1, description="Share of choices made uniformly at random")
    dropout_penalty: float = Field(2, ge=0, le=100, description="What a drop-out costs, in return SDs")


class Experience:
    """One tutor's log without its forced steps. A decision is free if it allowed more than one action.

    Tensors have a row for each decision, and arrays have one for each episode. `rewards`, if given, replace
    the episodes' own.
    """

    def __init__(self, dataset: Dataset, seed: int, rewards: np.ndarray | None = None) -> None:
        self.dataset = dataset = dataset.without_forced_steps().sorted_by_episode()
        self.tutor, rows = dataset.tutor, dataset.decisions
        self.episode, self.level = torch.tensor(rows.episode), torch.tensor(rows.level)
        self.allowed, self.action = torch.tensor(rows.allowed), torch.tensor(rows.action)
        self.folds = student_folds(dataset.students, seed)
        self.first_row = torch.searchsorted(self.episode, torch.arange(len(self.folds)))

        logged = rewards is None and self.tutor.reward == "logged"
        rewards = dataset.episodes["reward"].to_numpy() if rewards is None else rewards
        self.returns = standardise_returns(dataset, rewards)
        # These are the rewards logged during an episode, on the scale of the returns.
        self.reward = torch.tensor(logged * dataset.rewards / self.returns.scale, dtype=torch.float32)

        self.free = torch.tensor(dataset.free)
        levels: list[int] = self.level[self.free].unique().tolist()
        self.free_rows = {level: (self.free & (self.level == level)).nonzero()[:, 0] for level in levels}
        self.top_level = min(levels)  # problems, unless the tutor chooses only steps

        propensities, estimated = logging_probabilities(dataset, seed)
        self.propensities, self.estimated = torch.tensor(propensities).float(), torch.tensor(estimated)

        # Each level is sampled apart, or hundreds of steps would set the scale for a dozen problems.
        rng = np.random.default_rng(seed)
        sample = [rng.permutation(np.flatnonzero(rows.level == level))[:15_000] for level in range(2)]
        self.scaler = RankScaler(rows.inputs[np.concatenate(sample)])
        self.features = self.scaler.scale(rows.inputs)

    @cached_property
    def centred_action(self) -> Tensor:
        """The one-hot action less its propensities, which is the R-learner's treatment residual."""
        no_overlap = self.estimated & (self.propensities.amax(dim=1) > DETERMINISTIC)
        return (torch.eye(self.allowed.shape[1])[self.action] - self.propensities) * ~no_overlap[:, None]

    @cached_property
    def successor(self) -> Tensor:
        """The next problem's row for a problem, the next row for a step, and NONE at an episode's end."""
        successor = torch.arange(1, len(self.episode) + 1)
        problems = (self.level == PROBLEM).nonzero()[:, 0]
        successor[problems] = torch.cat([problems[1:], torch.tensor([len(self.episode)])])[: len(problems)]
        same = torch.cat([self.episode, torch.tensor([NONE])])[successor] == self.episode
        return torch.where(same, successor, NONE)

    def residual_return(self, dropout_penalty: float) -> np.ndarray:
        """Return each episode's return less a cross-fitted baseline from its first state, pretest and cohort.

        A drop-out's residual is minus `dropout_penalty`. Any other missing return gives NaN.
        """
        covariates = np.hstack([pretreatment_covariates(self.dataset), self.features[self.first_row].numpy()])
        residual = self.returns.values - out_of_fold(covariates, self.returns.values, self.folds)
        residual[self.returns.dropped_out] = -dropout_penalty
        return residual - np.nanmean(residual)

    def sum_before(self, values: Tensor) -> Tensor:
        """Return, for each row, the sum of `values` over its episode's earlier rows."""
        before = values.double().cumsum(dim=0) - values
        return (before - before[self.first_row][self.episode]).float()

    def reference_policy(self, exploration: float) -> Tensor:
        """Return the policy to follow without evidence: the logging policy, less what serving will explore.

        Otherwise a bundle would explore more than its log did, and more again with each retraining.
        """
        logging, allowed = self.propensities.double(), self.allowed.double()
        explored = exploration * allowed / allowed.sum(dim=1, keepdim=True)
        reference = (logging - explored).maximum(REFERENCE_FLOOR * logging)
        return (reference / reference.sum(dim=1, keepdim=True)).float()

    def decision_weight(self, level: int) -> float:
        """Return one decision's share of an episode. A problem's steps together count as half a problem."""
        rows = self.free_rows[level]
        if level == self.top_level:
            return min(len(self.folds) / len(rows), 1)
        problems = (self.level == PROBLEM).cumsum(dim=0)[rows].unique_consecutive()
        return self.decision_weight(self.top_level) * len(problems) / len(rows) / 2


# One tutor's experience, the policy trained on it, and the algorithm's own results for the manifest.
TutorFit = tuple[Experience, PolicyModule, dict[str, Any]]


def collect(fits: Iterable[TutorFit]) -> Trained:
    """Gather the tutors' policies, and report what each log held."""
    trained = Trained({})
    for experience, module, own_results in fits:
        name, returns = experience.tutor.name, experience.returns
        counts = {
            "episodes": len(returns.values),
            "with_reward": int(np.isfinite(returns.values).sum()),
            "dropped_out": int(returns.dropped_out.sum()),
            "in_progress": int(returns.in_progress.sum()),
            "probabilities_estimated": round(float(experience.estimated.sum() / experience.free.sum()), 3),
        }
        line = "{episodes:,} episodes, {with_reward:,} with a reward, {dropped_out:,} dropped out"
        if returns.in_progress.any():
            line += ", {in_progress:,} still in progress"
        if experience.estimated.any():
            line += "; {probabilities_estimated:.0%} of logging probabilities estimated"
        trained.modules[name], trained.results[name] = module, counts | own_results
        trained.summary.append(f"{name}: {line.format(**counts)}")
    return trained


def subsample(rows: Tensor, most: int = MOST_ROWS) -> Tensor:
    return rows if len(rows) <= most else rows[torch.randperm(len(rows))[:most]]
