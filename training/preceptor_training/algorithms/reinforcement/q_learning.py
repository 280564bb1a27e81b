"""Offline double Q-learning on two levels, with CQL's penalty: what `dqn`, `cql` and `cql-t` share.

loss = huber(Q(s, a) - r - discount * Q'(s', argmax Q(s', .))) + conservatism * (logsumexp Q(s, .) - Q(s, a))
"""

from collections.abc import Iterable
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
from preceptor_training.algorithms.policy_module import CERTAIN, CLOSED, PolicyModule
from preceptor_training.algorithms.reinforcement.experience import Experience, some_rows
from preceptor_training.algorithms.reinforcement.settings import LearnerSettings
from preceptor_training.algorithms.scaling import RankScaler
from preceptor_training.progress import track
from preceptor_training.stats.pca import principal_axes

TARGET_EVERY = 100  # updates


class QSettings(LearnerSettings):
    conservatism: float = Field(0, ge=0, le=1000, description="The weight of CQL's penalty")
    discount: float = Field(0.98, ge=0, le=1, description="For each problem")
    components: int = Field(16, ge=1, description="Leading principal components that the network sees")
    width: int = Field(64, ge=1, le=4096, description="Of each of two hidden layers")
    updates: int = Field(3000, ge=1)
    batch: int = Field(256, ge=1, le=100_000)
    learning_rate: float = Field(1e-3, gt=0, le=1)


class Transitions(NamedTuple):
    state: Tensor
    closed: Tensor  # to add to Q: 0 for an open action
    action: Tensor
    reward: Tensor
    successor: Tensor
    discount: Tensor  # 0 at an episode's end
    pools: list[Tensor]  # the rows to learn from, by level; a batch draws evenly on them


class Greedy(PolicyModule):
    def __init__(self, scaler: RankScaler, axes: Tensor, network: nn.Module, leads: Tensor) -> None:
        super().__init__()
        self.scaler, self.axes, self.network = scaler, axes, network
        self.leads = leads  # by level: the best action's lead in logits

    def forward(
        self,
        features: Tensor,
        memory: Tensor,
        action: Tensor,
        chooser: Tensor,
        level: Tensor,
        allowed: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        values = torch.where(allowed, self.network(states(self.scaler(features), self.axes, level)), CLOSED)
        best = values == values.amax(dim=1, keepdim=True)
        return self.leads[level, None] * best, memory, torch.ones_like(memory)


def states(scaled: Tensor, axes: Tensor, level: Tensor) -> Tensor:
    return torch.cat([scaled @ axes, level[:, None].float()], dim=1)


def projection(experience: Experience, components: int) -> Tensor:
    rows = torch.cat([some_rows(rows) for rows in experience.levels.values()])
    axes, variances = map(torch.from_numpy, principal_axes(experience.features[rows].numpy()))
    return axes[:, :components] / (variances[:components].mean() + 1e-6).sqrt()


def transitions(experience: Experience, axes: Tensor, settings: QSettings, used: np.ndarray) -> Transitions:
    """A problem leads to the next problem, so that hundreds of steps do not stand between it and the end."""
    outcome = torch.tensor(experience.outcome(settings.dropout_penalty), dtype=torch.float32)
    rows, successor = torch.arange(len(experience.episode)), experience.successor
    last = successor == NONE
    so_far = experience.earned(experience.reward)
    reward = torch.where(last, outcome[experience.episode], so_far[successor]) - so_far
    usable = (torch.tensor(used) & ~outcome.isnan())[experience.episode]
    pools = [rows[usable & (experience.level == level)] for level in experience.level[usable].unique()]
    return Transitions(
        states(experience.features, axes, experience.level),
        CLOSED * ~experience.allowed,
        experience.action,
        reward,
        successor,
        ~last * torch.where(experience.level[successor] == PROBLEM, settings.discount, 1),
        pools,
    )


class QLearner:
    def __init__(self, data: Transitions, settings: QSettings) -> None:
        sizes = [data.state.shape[1], settings.width, settings.width]
        hidden = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU())]
        self.network = nn.Sequential(*hidden, nn.Linear(settings.width, data.closed.shape[1]))
        self.optimiser = torch.optim.Adam(self.network.parameters(), settings.learning_rate, fused=True)
        self.data, self.settings = data, settings

    def improve(self, updates: int) -> None:
        """Updates against one target network, whose values can therefore be computed for all at once."""
        data, each = self.data, -(-self.settings.batch // len(self.data.pools))
        rows = torch.cat([pool[torch.randint(len(pool), (updates, each))] for pool in data.pools], dim=1)
        after = data.successor[rows]
        next_states = data.state[after]
        with torch.no_grad():
            targets = data.reward[rows, None] + data.discount[rows, None] * self.network(next_states)
        batches = (data.state[rows], data.closed[rows], data.action[rows], next_states, data.closed[after])
        for state, closed, action, next_state, next_closed, target in zip(*batches, targets, strict=True):
            with torch.no_grad():
                best = (self.network(next_state) + next_closed).argmax(dim=1, keepdim=True)
            values = self.network(state)
            loss = smooth_l1_loss(values.gather(1, action[:, None]), target.gather(1, best))
            if self.settings.conservatism:
                loss = loss + self.settings.conservatism * cross_entropy(values + closed, action)
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()


def fit(experience: Experience, settings: QSettings) -> tuple[Greedy, int]:
    """The network that did best on held-out students, and the update at which it stood."""
    outcome = experience.outcome(settings.dropout_penalty)
    held = (experience.folds == experience.folds[~np.isnan(outcome)].max()) & ~np.isnan(outcome)
    axes = projection(experience, settings.components)
    data = transitions(experience, axes, settings, ~held if (~held & ~np.isnan(outcome)).any() else held)
    learner = QLearner(data, settings)

    @torch.no_grad()
    def gains(network: nn.Module, level: int) -> np.ndarray:
        """To first order, what each held-out episode gains if the network replaces a level's logged draws."""
        rows = experience.levels[level]
        rows = rows[torch.tensor(held)[experience.episode[rows]]]
        choice = (network(data.state[rows]) + data.closed[rows]).argmax(dim=1)
        weights = experience.centred[rows, choice] / experience.logging[rows, choice].clamp(min=0.05)
        return (np.bincount(experience.episode[rows].numpy(), weights.numpy(), len(outcome)) * outcome)[held]

    most, kept, network = -np.inf, 0, learner.network
    for done in track(range(0, settings.updates, TARGET_EVERY), f"Q-learning on {experience.tutor.name}"):
        learner.improve(updates := min(TARGET_EVERY, settings.updates - done))
        if (gain := gains(learner.network, min(experience.levels)).mean()) >= most:
            most, kept, network = gain, done + updates, deepcopy(learner.network)

    leads = torch.full((len(LEVELS),), CERTAIN)
    if len(experience.levels) > 1:
        # Greed on noise would give runs of one step action, so random steps stay random without evidence.
        rows, found = experience.levels[STEP], gains(network, STEP)
        random = (experience.logging[rows].amax(dim=1) * experience.allowed[rows].sum(dim=1)).mean() < 1.1
        if random and found.sum() <= 2 * found.std() * len(found) ** 0.5:
            leads[STEP] = 0
    return Greedy(experience.scaler, axes, network, leads), kept


def train_each(experiences: Iterable[Experience], settings: QSettings) -> Trained:
    trained = Trained({})
    for experience in experiences:
        name = experience.tutor.name
        trained.modules[name], kept = fit(experience, settings)
        trained.results[name] = {**experience.facts(), "kept_update": kept}
        trained.summary.append(experience.describe())
    return trained
