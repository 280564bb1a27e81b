"""The part of a large class on which the number of strategies is searched.

The search fits dozens of mixtures. A strategy too rare to show among this many students would also gain too
little to be chosen, so more of them would add only time.
"""

from typing import NamedTuple, Self

import numpy as np
import torch

from preceptor_training.algorithms.imitation.candidates import Candidate
from preceptor_training.algorithms.imitation.choices import Choices
from preceptor_training.algorithms.imitation.descent import Fitted
from preceptor_training.algorithms.imitation.regression import fit_regression
from preceptor_training.progress import say

ENOUGH_CHOICES, ENOUGH_EPISODES = 40_000, 100


class Sample(NamedTuple):
    levels: list[Choices]
    pooled: list[Fitted]
    folds: np.ndarray

    @classmethod
    def of(cls, levels: list[Choices], pooled: list[Fitted], folds: np.ndarray, seed: int) -> Self:
        """Episodes at random, until there are enough choices in all and enough episodes at each level."""
        order = np.random.default_rng(seed).permutation(len(folds))
        counts = np.array([np.bincount(level.episode, minlength=len(folds))[order] for level in levels])
        needed = max(
            np.searchsorted(counts.sum(axis=0).cumsum(), ENOUGH_CHOICES),
            *(np.searchsorted(present.cumsum(), ENOUGH_EPISODES) for present in counts > 0),
        )
        kept = order.argsort() <= needed
        if kept.all():
            return cls(levels, pooled, folds)
        say(f"Searching among {kept.sum():,} of the {len(kept):,} episodes")
        fits = [
            fit._replace(held_out=fit.held_out[..., kept[level.episode]])
            for level, fit in zip(levels, pooled, strict=True)
        ]
        return cls([level.of_episodes(kept) for level in levels], fits, folds[kept])

    def extend(self, candidate: Candidate, levels: list[Choices]) -> Candidate:
        """With a likelihood for every choice of the class, by a regression on the sample's clusters."""
        if sum(map(len, levels)) == sum(map(len, self.levels)):
            return candidate
        parts = []
        for whole, own, shares in zip(
            levels, self.levels, candidate.responsibilities(self.levels), strict=True
        ):
            fit = fit_regression(own, shares)
            parts.append(whole.log_likelihood(fit.weights.mean(dim=0) @ whole.design(fit.terms).T))
        return candidate._replace(log_likelihood=torch.cat(parts, dim=1))
