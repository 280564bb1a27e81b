"""Chooses the number of strategies, and whether they switch, by the likelihood of held-out students."""

import numpy as np
import torch

from preceptor_training.algorithms.imitation.candidates import Candidate, Fitter
from preceptor_training.algorithms.imitation.choices import Choices
from preceptor_training.algorithms.imitation.descent import Fitted, held_out_likelihood
from preceptor_training.algorithms.imitation.regression import fit_regression
from preceptor_training.progress import say

PROBE = 4  # clusters that are always tried, since too few can predict worse than one
FEWEST_CHOICES_TO_SWITCH = 8
# A richer candidate must gain more than chance could give it, and a part of what strategies gain at all.
FEWEST_NATS, LEAST_SHARE = 3.0, 0.03


def search(
    levels: list[Choices], pooled: list[Fitted], folds: np.ndarray, sizes: list[int], sticky: bool | None
) -> list[Candidate]:
    """One strategy, then each of the `sizes` for as long as more help: first fixed, then switching."""
    likelihood = held_out_likelihood(levels, pooled)
    episode = np.concatenate([level.episode for level in levels])
    one = Candidate(1, 0, np.bincount(episode, likelihood[0].numpy(), len(folds)), np.ones(1), likelihood)
    candidates = [one]
    kinds = [False, True] if len(episode) >= FEWEST_CHOICES_TO_SWITCH * len(folds) else [False]
    say("Searching for what all strategies share")
    fixed = _best_fitter(levels, pooled, folds, min(sizes[-1], PROBE))
    for kind in kinds if sticky is None else [sticky]:
        say(f"Searching for strategies that {'switch' if kind else 'last the episode'}")
        fitter, own = Fitter(levels, fixed.shared, folds, True) if kind else fixed, [one]
        for clusters in sizes:
            own.append(fitter.fit(clusters))
            if clusters >= max(PROBE, choose(own).clusters + (1 if kind else 2)):
                break
        candidates += own[1:]
    return candidates


def _best_fitter(levels: list[Choices], pooled: list[Fitted], folds: np.ndarray, clusters: int) -> Fitter:
    """What strategies share is either the one-strategy policy, or the mean policy of some rough clusters.

    Where features count a student's earlier choices, the first has half learnt the strategies and hides them.
    """
    flat = [
        (level.chosen.mean(dim=1, keepdim=True) + 0.01).log().expand(1, -1, len(level)) for level in levels
    ]
    rough = Fitter(levels, flat, folds, False).fit(clusters)
    means = [
        torch.tensordot(own.mean(dim=1), fit_regression(level, own).held_out(), dims=1)[None]
        for level, own in zip(levels, rough.responsibilities(levels), strict=True)
    ]
    fitters = [Fitter(levels, shared, folds, False) for shared in ([fit.held_out for fit in pooled], means)]
    return max(fitters, key=lambda fitter: fitter.fit(clusters).held_out.sum())


def choose(candidates: list[Candidate]) -> Candidate:
    """The first candidate on which the best makes no real gain; they come simplest first."""
    best = max(candidates, key=lambda candidate: candidate.held_out.sum()).held_out
    slight = LEAST_SHARE * (best - candidates[0].held_out).sum()
    return next(one for one in candidates if not is_real_gain(best - one.held_out, slight))


def is_real_gain(by_episode: np.ndarray, slight: float = 0) -> bool:
    return by_episode.sum() > max(standard_error(by_episode), FEWEST_NATS, slight)


def standard_error(by_episode: np.ndarray) -> float:
    """Of the sum."""
    return float(by_episode.std() * len(by_episode) ** 0.5)
