"""Chooses the number of clusters K, and whether they switch, by cross-validated likelihood.

It follows the one-standard-error rule: take the simplest candidate that the best does not clearly beat.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from preceptor_training.algorithms.imitation.ard_regression import design_matrix
from preceptor_training.algorithms.imitation.em_edm.linear_mixture import LinearMixture, MixtureCandidate
from preceptor_training.algorithms.imitation.ensemble import LevelFit, held_out_likelihood
from preceptor_training.progress import say

ALWAYS_TRY_UP_TO = 4  # clusters, since too few can predict worse than one
MIN_CHOICES_TO_SWITCH = 8  # in the mean episode
# A richer candidate must also gain this many nats, and this share of what the best gains over K = 1.
MIN_NATS, MIN_SHARE = 3.0, 0.03
# A strategy too rare to show in a subsample of this size would also gain too little to be chosen.
SUBSAMPLE_CHOICES, SUBSAMPLE_EPISODES = 40_000, 100


def select_mixture(
    single_fits: list[LevelFit],
    folds: np.ndarray,
    cluster_counts: list[int],
    sticky: bool | None,
    seed: int,
    allow_one: bool,
) -> tuple[MixtureCandidate, list[dict[str, Any]]]:
    """Return the chosen candidate, and each candidate's score for the manifest.

    `single_fits` holds each level's policy for K = 1, and `folds` each episode's fold.
    """
    kept = _subsample(single_fits, len(folds), seed)
    sample = single_fits
    if not kept.all():
        say(f"Searching among {kept.sum():,} of the {len(kept):,} episodes")
        sample = [_restricted(fit, kept) for fit in single_fits]
    candidates = _search(sample, folds[kept], cluster_counts, sticky)
    chosen = _one_standard_error_rule(candidates if allow_one else candidates[1:])

    if chosen.clusters > 1 and not kept.all():  # EM needs a likelihood for every choice of the class
        regressions, parts = chosen.regressions([fit.choices for fit in sample]), []
        for (choices, _, _), regression in zip(single_fits, regressions, strict=True):
            logits = regression.weights.mean(dim=0) @ design_matrix(choices, regression.terms).T
            parts.append(choices.log_likelihood(logits))
        chosen = chosen._replace(log_likelihood=torch.cat(parts, dim=1))
    rows = sum(len(fit.choices) for fit in sample)
    return chosen, [
        {
            "clusters": candidate.clusters,
            "sticky": bool(candidate.switching),
            "log_loss": round(-float(candidate.held_out.sum()) / rows, 5),
            "standard_error": round(_standard_error(candidate.held_out - chosen.held_out) / rows, 5),
        }
        for candidate in candidates
    ]


def _search(
    single_fits: list[LevelFit], folds: np.ndarray, cluster_counts: list[int], sticky: bool | None
) -> list[MixtureCandidate]:
    """Try K = 1, then larger K while the score improves: first without switching, then with it."""
    levels, likelihood = [fit.choices for fit in single_fits], held_out_likelihood(single_fits)
    episode = np.concatenate([choices.episode for choices in levels])
    one = MixtureCandidate(
        1, 0, np.bincount(episode, likelihood[0].numpy(), len(folds)), np.ones(1), likelihood
    )
    candidates = [one]
    kinds = [False, True] if len(episode) >= MIN_CHOICES_TO_SWITCH * len(folds) else [False]
    say("Fitting the policy that all strategies share")
    non_switching = _choose_shared_policy(single_fits, folds, min(cluster_counts[-1], ALWAYS_TRY_UP_TO))
    for switches in kinds if sticky is None else [sticky]:
        say(f"Searching for strategies that {'switch' if switches else 'last the episode'}")
        mixture = LinearMixture(levels, non_switching.shared, folds, True) if switches else non_switching
        tried = [one]
        for clusters in cluster_counts:
            tried.append(mixture.fit(clusters))
            if clusters >= max(
                ALWAYS_TRY_UP_TO, _one_standard_error_rule(tried).clusters + (1 if switches else 2)
            ):
                break
        candidates += tried[1:]
    return candidates


def _choose_shared_policy(single_fits: list[LevelFit], folds: np.ndarray, clusters: int) -> LinearMixture:
    """Return the mixture with the better shared logits: the single policy's, or a preliminary mixture's mean.

    Where features count a student's earlier choices, the single policy already explains part of the
    difference between strategies, so its residuals would not show them.
    """
    levels = [fit.choices for fit in single_fits]
    marginals = [
        (one.chosen.mean(dim=1, keepdim=True) + 0.01).log().expand(1, -1, len(one)) for one in levels
    ]
    means = [
        torch.tensordot(regression.choices.responsibilities.mean(dim=1), regression.out_of_fold(), dims=1)[
            None
        ]
        for regression in LinearMixture(levels, marginals, folds, False).fit(clusters).regressions(levels)
    ]
    options = [
        LinearMixture(levels, shared, folds, False)
        for shared in ([fit.out_of_fold for fit in single_fits], means)
    ]
    return max(options, key=lambda mixture: mixture.fit(clusters).held_out.sum())


def _one_standard_error_rule(candidates: list[MixtureCandidate]) -> MixtureCandidate:
    """Return the first candidate on which the best makes no clear gain. They come simplest first."""
    best = max(candidates, key=lambda candidate: candidate.held_out.sum()).held_out
    margin = MIN_SHARE * (best - candidates[0].held_out).sum()
    return next(one for one in candidates if not is_clear_gain(best - one.held_out, margin))


def is_clear_gain(by_episode: np.ndarray, margin: float = 0) -> bool:
    return by_episode.sum() > max(_standard_error(by_episode), MIN_NATS, margin)


def _standard_error(by_episode: np.ndarray) -> float:
    """Return the standard error of the sum."""
    return float(by_episode.std() * len(by_episode) ** 0.5)


def _subsample(single_fits: list[LevelFit], episodes: int, seed: int) -> np.ndarray:
    """Return a mask of random episodes, with enough choices in all and enough episodes at each level."""
    order = np.random.default_rng(seed).permutation(episodes)
    counts = np.array([np.bincount(fit.choices.episode, minlength=episodes)[order] for fit in single_fits])
    needed = [np.searchsorted(present.cumsum(), SUBSAMPLE_EPISODES) for present in counts > 0]
    return order.argsort() <= max(np.searchsorted(counts.sum(axis=0).cumsum(), SUBSAMPLE_CHOICES), *needed)


def _restricted(fit: LevelFit, episodes: np.ndarray) -> LevelFit:
    """Keep the choices of the episodes under a mask, and renumber those episodes."""
    choices = fit.choices
    kept = episodes[choices.episode]
    by_row = {name: getattr(choices, name)[kept] for name in ("rows", "student", "states", "fold")}
    by_column = {name: getattr(choices, name)[:, kept] for name in ("chosen", "mask", "responsibilities")}
    choices = replace(choices, episode=episodes.cumsum()[choices.episode[kept]] - 1, **by_row, **by_column)
    return LevelFit(choices, fit.model, fit.out_of_fold[..., kept])
