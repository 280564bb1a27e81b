"""A student's past choices as extra features, for the BC that is the mixture's fair rival."""

import numpy as np
import torch
from torch import Tensor

from preceptor_training.algorithms.imitation.demonstrations import Demonstrations
from preceptor_training.algorithms.imitation.mixture import Mixture, is_heard, listening_codes
from preceptor_training.algorithms.policy_module import PolicyModule

# How much of a count survives the next choice: all choices, the recent ones, and the last alone.
DECAYS = torch.tensor([1.0, 0.9, 0.0])[:, None]


def remember(counts: Tensor, action: Tensor, heard: Tensor) -> Tensor:
    """Counts are [rows, decays, actions]."""
    taken = (action[:, None] == torch.arange(counts.shape[2])).float()
    return torch.where(heard[:, None, None], DECAYS * counts + taken[:, None], counts)


def preferences(counts: Tensor, allowed: Tensor) -> Tensor:
    """Smoothed log counts of the open actions, centred."""
    logs, open_ = (counts + 1).log(), allowed[:, None].float()
    return (open_ * (logs - (logs * open_).sum(2, keepdim=True) / open_.sum(2, keepdim=True))).flatten(1)


def past_choices(shown: Demonstrations) -> np.ndarray:
    """The extra features for each of the dataset's rows, as `WithHistory` will compute them."""
    rows = shown.dataset.decisions
    heard = torch.from_numpy(shown.imitated) & (listening_codes(shown.choosers)[rows.level] > 0)
    counts = torch.zeros(len(shown.dataset.episodes), len(DECAYS), rows.allowed.shape[1])
    before, positions = torch.empty(len(rows), *counts.shape[1:]), rows.positions()
    for turn in np.split(positions.argsort(), np.bincount(positions).cumsum())[:-1]:
        before[turn] = counts[rows.episode[turn]]
        counts[rows.episode[turn]] = remember(before[turn], torch.from_numpy(rows.action[turn]), heard[turn])
    return preferences(before, torch.tensor(rows.allowed)).numpy()


class WithHistory(PolicyModule):
    """Its memory is the counts, and 1 + the chooser to listen to."""

    def __init__(self, policy: Mixture) -> None:
        super().__init__()
        self.policy, self.decays = policy, len(DECAYS)
        self.memory_size = len(DECAYS) * policy.shape[1] + 1

    def forward(
        self,
        features: Tensor,
        memory: Tensor,
        action: Tensor,
        chooser: Tensor,
        level: Tensor,
        allowed: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        counts, listening = memory[:, :-1].unflatten(1, (len(DECAYS), -1)), memory[:, -1:]
        counts = remember(counts, action, is_heard(listening, chooser)[:, 0])
        extended = torch.cat([features, preferences(counts, allowed)], dim=1)
        after = torch.cat([counts.flatten(1), self.policy.listener(level, allowed)], dim=1)
        return self.policy.log_policies(extended, level, allowed)[:, 0], after, torch.ones_like(listening)
