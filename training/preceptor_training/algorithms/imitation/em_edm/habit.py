"""Habit: behaviour cloning with history, averaged with the mixture where held-out students gain from it.

    pi(a | s) = (1 - share) pi_mixture(a | s) + share pi_bc(a | s, counts of earlier choices)

A dozen choices a student are too few to learn several policies from, but enough to show a habit.
"""

import numpy as np
import torch
from torch import Tensor

from preceptor.core.columns import LEVELS, POLICY
from preceptor_training.algorithms.imitation import bc
from preceptor_training.algorithms.imitation.choices import gather_choices
from preceptor_training.algorithms.imitation.demonstrations import Demonstrations
from preceptor_training.algorithms.imitation.em_edm.model_selection import is_clear_gain
from preceptor_training.algorithms.imitation.ensemble import LevelFit, held_out_likelihood
from preceptor_training.algorithms.imitation.imitator import ImitationSettings
from preceptor_training.algorithms.policy_module import PolicyModule
from preceptor_training.progress import say

SHARES = (0.25, 0.5, 0.75, 1.0)
SHORT_EPISODE = 20  # choices


def add_habit(
    mixture: PolicyModule,
    demos: Demonstrations,
    predicted: np.ndarray,
    settings: ImitationSettings,
    seed: int,
) -> tuple[PolicyModule, dict[str, float], float]:
    """Return the module to serve, habit's share by level, and the nats that it gains on held-out students.

    `predicted` is the mixture's out-of-fold log probability of each choice that no policy drew.
    """
    say("Checking whether a student's earlier choices improve the predictions")
    torch.default_generator.manual_seed(seed)  # so that this is the model that `bc` with history would be
    levels = gather_choices(demos, seed, bc.history_features(demos))
    levels = [choices for choices in levels if demos.choosers[choices.level] != POLICY]
    short = len(predicted) <= SHORT_EPISODE * len(demos.dataset.episodes)
    shares: dict[str, float] = {}
    fits, total = [], 0.0
    for choices, mixture_predicted in zip(
        levels, np.split(predicted, np.cumsum([len(one) for one in levels])[:-1]), strict=True
    ):
        fit = bc.fit(choices, settings)
        share, gain = _choose_share(fit, mixture_predicted, short)
        if share:
            fits.append(fit)
            shares[LEVELS[choices.level]], total = share, total + gain
    return HabitModule(mixture, bc.HistoryModule.of(demos, fits), shares) if fits else mixture, shares, total


def _choose_share(habit: LevelFit, mixture: np.ndarray, short: bool) -> tuple[float, float]:
    """Return habit's share at one level, and the nats that it gains."""
    ratio = np.exp(held_out_likelihood([habit])[0].double().numpy() - mixture)
    gains = {
        share: np.bincount(habit.choices.episode, np.log(1 - share + share * ratio + 1e-30))
        for share in SHARES
    }
    if short:
        # With few choices, the mixture's score is optimistic, since its clusters were fitted to them. So
        # habit gets the largest share, of at least half, that is not clearly worse than the best.
        best = max((gains[share] for share in SHARES[1:]), key=np.sum)
        share = max(share for share in SHARES[1:] if not is_clear_gain(best - gains[share]))
    else:
        share = max(SHARES, key=lambda share: gains[share].sum())
    return (share, float(gains[share].sum())) if short or is_clear_gain(gains[share]) else (0.0, 0.0)


class HabitModule(PolicyModule):
    """Its memory is the mixture's, then the BC's. The BC has no share until a choice has been observed."""

    def __init__(self, mixture: PolicyModule, habit: bc.HistoryModule, shares: dict[str, float]) -> None:
        super().__init__()
        self.mixture, self.habit = mixture, habit
        self.shares = torch.tensor([shares.get(level, 0.0) for level in LEVELS])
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
        mixed, beliefs, clusters = self.mixture(features, beliefs, action, chooser, level, allowed)
        habitual, counts, _ = self.habit(features, counts, action, chooser, level, allowed)
        observed = (counts[:, :-1] * allowed.float().repeat(1, len(bc.DECAYS))).sum(dim=1) > 0
        share = (self.shares[level] * observed.float())[:, None]
        probabilities = (1 - share) * mixed.exp() + share * habitual.exp()
        return probabilities.log(), torch.cat([beliefs, counts], dim=1), clusters
