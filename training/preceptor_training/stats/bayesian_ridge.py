"""Bayesian ridge regression with a hierarchical prior, which learns how much to shrink each group of columns.

    y = X w + noise,    w_j = scale_j * group_factor[group_j] * coefficient_j * local_factor_j

The group factors and coefficients are standard normal. So is the local factor of a sparse column, whose
heavier tail lets it stand out from its group; any other column's is 1. Every function takes `gram` = X'X and
`moment` = X'y, each divided by the variance of the noise.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.special import expit, logsumexp
from scipy.stats import halfnorm

SWEEPS, BURN_IN = 80, 16
FACTOR_GRID = halfnorm.ppf((np.arange(16) + 0.5) / 16)  # equally likely sizes of a group factor


class GroupPrior(NamedTuple):
    """Each column's prior scale, its group's label, and whether it is sparse."""

    scale: np.ndarray
    group: np.ndarray
    sparse: np.ndarray


class RidgePosterior(NamedTuple):
    """The posterior mean of the weights, and draws of them."""

    mean: np.ndarray
    draws: np.ndarray  # [draws, columns]


def model_average(
    gram: np.ndarray, moment: np.ndarray, prior: GroupPrior, rng: np.random.Generator, floor: float = -np.inf
) -> RidgePosterior:
    """Average this model with the null model w = 0, from even prior odds.

    The mean is multiplied by the posterior probability of any effect. The draws keep their spread, since
    finding no effect does not show that there is none. `floor` is a lower bound on the log Bayes factor.
    """
    mean, draws = gibbs_sample(gram, moment, prior, rng)
    averaged = mean * expit(max(log_bayes_factor(gram, moment, prior), floor))
    return RidgePosterior(averaged, draws - mean + averaged)


def log_bayes_factor(gram: np.ndarray, moment: np.ndarray, prior: GroupPrior) -> float:
    """Return the log Bayes factor against w = 0. On noise the factor exceeds k with probability below 1 / k.

    It averages three alternatives: every group matters, one group does, or one sparse column does.
    """
    gram, moment = gram * np.outer(prior.scale, prior.scale), moment * prior.scale

    def log_ratios(precision: np.ndarray, score: np.ndarray) -> np.ndarray:
        """Return log marginal likelihood ratios along orthogonal directions, as [grid, directions]."""
        variance = FACTOR_GRID[:, None] ** 2
        return (variance * score**2 / (1 + variance * precision) - np.log1p(variance * precision)) / 2

    def jointly(columns: np.ndarray) -> float:
        precision, axes = np.linalg.eigh(gram[np.ix_(columns, columns)])
        return _log_mean_exp(log_ratios(precision.clip(min=0), moment[columns] @ axes).sum(axis=1))

    _, group, sizes = np.unique(prior.group, return_inverse=True, return_counts=True)
    each_group = [jointly(np.flatnonzero(group == number)) for number in range(len(sizes))]
    alternatives = [jointly(np.arange(len(group))), _log_mean_exp(np.array(each_group))]
    if prior.sparse.any():
        size = sizes[group]  # the one column takes its whole group's variance
        each_column = log_ratios(size * gram.diagonal(), size**0.5 * moment)
        alternatives.append(_log_mean_exp(each_column[:, prior.sparse]))
    return _log_mean_exp(np.array(alternatives))


def _log_mean_exp(logs: np.ndarray) -> float:
    return float(logsumexp(logs) - np.log(logs.size))


def gibbs_sample(
    gram: np.ndarray, moment: np.ndarray, prior: GroupPrior, rng: np.random.Generator
) -> RidgePosterior:
    """Sample the posterior, drawing the coefficients, the group factors and the local factors in turn.

    With any two of these three held fixed, the third has the posterior of an ordinary ridge regression.
    """
    gram, moment = gram * np.outer(prior.scale, prior.scale), moment * prior.scale
    _, group, sizes = np.unique(prior.group, return_inverse=True, return_counts=True)
    members, sparse = np.eye(len(sizes))[group], np.flatnonzero(prior.sparse)
    sparse_gram = gram[np.ix_(sparse, sparse)]
    group_factor, local_factor = np.ones(len(sizes)), np.ones(len(group))

    def conditional(precision: np.ndarray, score: np.ndarray) -> np.ndarray:
        """Return the mean and a draw of a ridge posterior under a standard normal prior."""
        precision.flat[:: len(precision) + 1] += 1
        root = cholesky(precision.T, lower=True, overwrite_a=True, check_finite=False)
        half = solve_triangular(root, score, lower=True, check_finite=False)
        both = np.column_stack([half, half + rng.standard_normal(len(half))])
        return solve_triangular(root, both, lower=True, trans="T", check_finite=False).T

    means, draws = [], []
    for _ in range(SWEEPS):
        given = group_factor[group] * local_factor
        mean, coefficient = conditional(gram * given * given[:, None], moment * given)
        means.append(mean * given)
        draws.append(coefficient * given)
        columns = members * (coefficient * local_factor)[:, None]
        group_factor = conditional(columns.T @ gram @ columns, columns.T @ moment)[1]
        # Gibbs steps mix slowly where the data fix a product, so a Metropolis step rescales both its factors.
        rescale = np.exp(rng.standard_normal(len(sizes)) / np.sqrt(sizes))
        energy = group_factor**2 * (rescale**2 - 1) + (coefficient**2 @ members) * (rescale**-2 - 1)
        rescale[np.log(rng.random(len(sizes))) > (1 - sizes) * np.log(rescale) - energy / 2] = 1
        group_factor, coefficient = group_factor * rescale, coefficient / rescale[group]
        if len(sparse):
            given = group_factor[group] * coefficient
            score, given = (moment - gram @ (given * ~prior.sparse))[sparse], given[sparse]
            local_factor[sparse] = conditional(sparse_gram * given * given[:, None], score * given)[1]
    mean = np.mean(means[BURN_IN:], axis=0)
    return RidgePosterior(mean * prior.scale, np.array(draws[BURN_IN:]) * prior.scale)
