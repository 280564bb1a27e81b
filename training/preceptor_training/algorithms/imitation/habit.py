"""Mixes in the BC that sees past choices, where held-out students show that it knows what strategies miss.

A dozen choices a student are too few to learn several policies from, yet enough to show a habit.
"""

import numpy as np
import torch
from torch import Tensor

from preceptor.core.columns import LEVELS
from preceptor_training.algorithms.imitation.history import WithHistory
from preceptor_training.algorithms.imitation.search import is_real_gain
from preceptor_training.algorithms.policy_module import PolicyModule

SHARES = (0.25, 0.5, 0.75, 1.0)
SHORT_EPISODE = 20  # choices


def habit_share(
    mixture: np.ndarray, habit: np.ndarray, episode: np.ndarray, short: bool
) -> tuple[float, float]:
    """From each row's held-out log probabilities: the share to give habit, and the nats that it gains."""
    gains = {
        share: np.bincount(
            episode, np.log((1 - share) * np.exp(mixture) + share * np.exp(habit) + 1e-30) - mixture
        )
        for share in SHARES
    }
    if short:
        # Too few choices to judge by, and they flatter the mixture, whose clusters were drawn from them.
        # So habit gets half at least, and gives up more only on evidence.
        best = max((gains[share] for share in SHARES[1:]), key=np.sum)
        share = max(share for share in SHARES[1:] if not is_real_gain(best - gains[share]))
        return share, float(gains[share].sum())
    share = max(SHARES, key=lambda share: gains[share].sum())
    return (share, float(gains[share].sum())) if is_real_gain(gains[share]) else (0.0, 0.0)


class WithHabit(PolicyModule):
    """Its memory is the mixture's, then the BC's. Until a choice has been heard, the mixture speaks alone."""

    def __init__(self, mixture: PolicyModule, habit: WithHistory, shares: dict[int, float]) -> None:
        super().__init__()
        self.mixture, self.habit = mixture, habit
        self.shares = torch.tensor([shares.get(level, 0.0) for level in range(len(LEVELS))])
        self.memory_size = mixture.memory_size + habit.memory_size

    def forward(
        self,
        features: Tensor,
        memory: Tensor,
        action: Tensor,
        chooser: Tensor,
        level: Tensor,
        allowed: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        beliefs, counts = memory.split([self.mixture.memory_size, self.habit.memory_size], dim=1)
        mixed, beliefs, weights = self.mixture(features, beliefs, action, chooser, level, allowed)
        habitual, counts, _ = self.habit(features, counts, action, chooser, level, allowed)
        heard = (counts[:, :-1] * allowed.float().repeat(1, self.habit.decays)).sum(dim=1) > 0
        share = (self.shares[level] * heard.float())[:, None]
        return (
            ((1 - share) * mixed.exp() + share * habitual.exp()).log(),
            torch.cat([beliefs, counts], dim=1),
            weights,
        )
