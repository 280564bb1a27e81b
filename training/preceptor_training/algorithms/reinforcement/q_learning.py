"""Offline double Q-learning with an optional CQL penalty, which `dqn`, `cql` and `cql-t` all run.

    TD loss     = huber(Q(s, a) - r - discount * Q_target(s', argmax Q(s', .)))    (van Hasselt et al., 2016)
    CQL penalty = logsumexp Q(s, .) - Q(s, a)                                      (Kumar et al., 2020)

Their sum is eq. 10 of the EM-EDM paper (Islam et al., 2024), with a Huber loss and a double Q target in place
of its squared Bellman error, and `GreedyPolicy` is its eq. 11. We add principal components as the state, a
baseline subtracted from the return, two levels of decision, and early stopping on held-out students.
"""

from collections.abc import Sequence
from copy import deepcopy
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, smooth_l1_loss

from preceptor.core.columns import LEVELS, NONE, PROBLEM, STEP
from preceptor_training.algorithms.interface import Trained
from preceptor_training.algorithms.policy_module import DOMINANT_LOGIT, MASKED_LOGIT, PolicyModule
from preceptor_training.algorithms.reinforcement.experience import (
    Experience,
    LearnerSettings,
    TutorFit,
    collect,
    subsample,
)
from preceptor_training.algorithms.scaling import RankScaler
from preceptor_training.data.dataset import Dataset
from preceptor_training.progress import track
from preceptor_training.stats.pca import principal_axes

TARGET_EVERY = 100  # updates between refreshes of the target network


class QSettings(LearnerSettings):
    """The settings that the Q-learners share."""

    conservatism: float = Field(0, ge=0, le=1000, description="The weight of CQL's penalty")
    discount: float = Field(0.98, ge=0, le=1, description="The discount from one problem to the next")
    components: int = Field(16, ge=1, description="Leading principal components that the network sees")
    width: int = Field(64, ge=1, le=4096, description="The width of each of two hidden layers")
    updates: int = Field(3000, ge=1)
    batch: int = Field(256, ge=1, le=100_000)
    learning_rate: float = Field(1e-3, gt=0, le=1)


class ReplayBuffer(NamedTuple):
    """One transition for each row of an experience."""

    state: Tensor
    mask: Tensor  # added to Q: 0 for an allowed action, and MASKED_LOGIT for any other
    action: Tensor
    reward: Tensor
    successor: Tensor  # the next state's row
    discount: Tensor  # 0 at an episode's end
    strata: list[Tensor]  # each level's training rows; a batch takes equally many from each


class GreedyPolicy(PolicyModule):
    """Gives the allowed action of highest Q the logit `best_logit[level]`, and the others zero."""

    def __init__(self, scaler: RankScaler, axes: Tensor, network: nn.Module, best_logit: Tensor) -> None:
        super().__init__()
        self.scaler, self.axes, self.network, self.best_logit = scaler, axes, network, best_logit

    def forward(
        self,
        features: Tensor,
        memory: Tensor,
        action: Tensor,
        chooser: Tensor,
        level: Tensor,
        allowed: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        values = self.network(states(self.scaler(features), self.axes, level))
        values = torch.where(allowed, values, MASKED_LOGIT)
        best = values == values.amax(dim=1, keepdim=True)
        return self.best_logit[level, None] * best, memory, torch.ones_like(memory)


def states(scaled: Tensor, axes: Tensor, level: Tensor) -> Tensor:
    """Return the Q-network's inputs: principal components, and the level."""
    return torch.cat([scaled @ axes, level[:, None].float()], dim=1)


def projection(experience: Experience, components: int) -> Tensor:
    """Return the leading principal axes, scaled so that the components have a mean variance of one."""
    rows = torch.cat([subsample(rows) for rows in experience.free_rows.values()])
    axes, variances = map(torch.from_numpy, principal_axes(experience.features[rows].numpy()))
    return axes[:, :components] / (variances[:components].mean() + 1e-6).sqrt()


def replay_buffer(experience: Experience, axes: Tensor, returns: np.ndarray, discount: float) -> ReplayBuffer:
    """Return the transitions. Episodes whose entry in `returns` is NaN are not trained on.

    A problem's successor is the next problem, so that its value need not travel back through every step.
    """
    final = torch.tensor(returns, dtype=torch.float32)[experience.episode]
    level, successor, usable = experience.level, experience.successor, ~final.isnan()
    terminal, so_far = successor == NONE, experience.sum_before(experience.reward)
    return ReplayBuffer(
        state=states(experience.features, axes, level),
        mask=MASKED_LOGIT * ~experience.allowed,
        action=experience.action,
        reward=torch.where(terminal, final, so_far[successor]) - so_far,
        successor=successor,
        discount=~terminal * torch.where(level[successor] == PROBLEM, discount, 1),
        strata=[(usable & (level == each)).nonzero()[:, 0] for each in level[usable].unique()],
    )


class QLearner:
    """A Q-network and its optimiser."""

    def __init__(self, buffer: ReplayBuffer, settings: QSettings) -> None:
        sizes = [buffer.state.shape[1], settings.width, settings.width]
        hidden = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU())]
        self.network = nn.Sequential(*hidden, nn.Linear(settings.width, buffer.mask.shape[1]))
        self.optimiser = torch.optim.Adam(self.network.parameters(), settings.learning_rate, fused=True)
        self.buffer, self.settings = buffer, settings

    def update(self, count: int) -> None:
        """Take `count` gradient steps, with the network as it stands now for their target network.

        All of its values are computed before the first step, so the target network needs no copy.
        """
        data, size = self.buffer, -(-self.settings.batch // len(self.buffer.strata))
        rows = torch.cat([each[torch.randint(len(each), (count, size))] for each in data.strata], dim=1)
        after = data.successor[rows]
        next_states = data.state[after]
        with torch.no_grad():
            targets = data.reward[rows, None] + data.discount[rows, None] * self.network(next_states)
        batches = (data.state[rows], data.mask[rows], data.action[rows], next_states, data.mask[after])
        for state, mask, action, next_state, next_mask, target in zip(*batches, targets, strict=True):
            with torch.no_grad():  # in double Q-learning, the online network picks the next action
                next_action = (self.network(next_state) + next_mask).argmax(dim=1, keepdim=True)
            values = self.network(state)
            loss = smooth_l1_loss(values.gather(1, action[:, None]), target.gather(1, next_action))
            if self.settings.conservatism:
                cql_penalty = cross_entropy(values + mask, action)  # logsumexp Q(s, .) - Q(s, a)
                loss = loss + self.settings.conservatism * cql_penalty
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()


def fit_q_network(experience: Experience, settings: QSettings) -> TutorFit:
    """Train a Q-network, and keep the update whose greedy policy does best on one fold of students."""
    returns = experience.residual_return(settings.dropout_penalty)
    known = ~np.isnan(returns)
    held_out = known & (experience.folds == experience.folds[known].max())
    training = np.where(held_out, np.nan, returns) if (known & ~held_out).any() else returns
    axes = projection(experience, settings.components)
    buffer = replay_buffer(experience, axes, training, settings.discount)
    learner = QLearner(buffer, settings)

    @torch.no_grad()
    def gains(network: nn.Module, level: int) -> np.ndarray:
        """Return each held-out episode's first-order importance sampling estimate of the greedy gain."""
        rows = experience.free_rows[level]
        rows = rows[torch.tensor(held_out)[experience.episode[rows]]]
        greedy = rows, (network(buffer.state[rows]) + buffer.mask[rows]).argmax(dim=1)
        weights = experience.centred_action[greedy] / experience.propensities[greedy].clamp(min=0.05)
        return (np.bincount(experience.episode[rows], weights, len(returns)) * returns)[held_out]

    best_gain, best_update, network = -np.inf, 0, learner.network
    for done in track(range(0, settings.updates, TARGET_EVERY), f"Q-learning on {experience.tutor.name}"):
        learner.update(count := min(TARGET_EVERY, settings.updates - done))
        if (gain := gains(learner.network, experience.top_level).mean()) >= best_gain:
            best_gain, best_update, network = gain, done + count, deepcopy(learner.network)

    best_logit = torch.full((len(LEVELS),), DOMINANT_LOGIT)
    if len(experience.free_rows) > 1:
        # A greedy policy fitted to noise repeats one step action, so uniform steps need evidence to change.
        rows, step_gains = experience.free_rows[STEP], gains(network, STEP)
        largest, choices = experience.propensities[rows].amax(dim=1), experience.allowed[rows].sum(dim=1)
        uniform = (largest * choices).mean() < 1.1
        if uniform and step_gains.sum() <= 2 * step_gains.std() * len(step_gains) ** 0.5:
            best_logit[STEP] = 0
    policy = GreedyPolicy(experience.scaler, axes, network, best_logit)
    return experience, policy, {"kept_update": best_update}


def train(datasets: Sequence[Dataset], settings: QSettings, seed: int) -> Trained:
    return collect(fit_q_network(Experience(dataset, seed), settings) for dataset in datasets)
