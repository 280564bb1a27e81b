"""Bayesian ridge regression that learns how much to shrink each group of columns, and averages over that."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.special import expit, logsumexp
from scipy.stats import halfnorm

SWEEPS, WARM_UP = 80, 16
FACTORS = halfnorm.ppf((np.arange(16) + 0.5) / 16)  # equally likely sizes of a group's factor


class Prior(NamedTuple):
    """A weight is its column's `scale` times standard normal factors: its group's, and its own.

    A `sparse` column has two factors of its own, so that a few of its group can stand out.
    """

    scale: np.ndarray
    group: np.ndarray
    sparse: np.ndarray


class Posterior(NamedTuple):
    mean: np.ndarray
    draws: np.ndarray  # [draws, columns]

    def shrunk(self, log_bayes_factor: float) -> "Posterior":
        """With the mean multiplied by the probability that there is any effect, from even prior odds.

        The draws keep their spread, since finding no effect is not knowing that there is none.
        """
        mean = self.mean * expit(log_bayes_factor)
        return Posterior(mean, self.draws - self.mean + mean)


def log_bayes_factor(gram: np.ndarray, moment: np.ndarray, prior: Prior) -> float:
    """The evidence against all weights being zero. On noise the factor exceeds k with chance below 1 / k.

    It is the mean over three alternatives: every group matters, one group does, or one sparse column does.
    """
    gram, moment = gram * np.outer(prior.scale, prior.scale), moment * prior.scale

    def log_ratios(precision: np.ndarray, score: np.ndarray) -> np.ndarray:
        """[factors, directions]: log marginal likelihood ratios along orthogonal directions."""
        variance = FACTORS[:, None] ** 2
        return (variance * score**2 / (1 + variance * precision) - np.log1p(variance * precision)) / 2

    def together(columns: np.ndarray) -> float:
        precision, axes = np.linalg.eigh(gram[np.ix_(columns, columns)])
        return _log_mean(log_ratios(precision.clip(min=0), moment[columns] @ axes).sum(axis=1))

    _, group, sizes = np.unique(prior.group, return_inverse=True, return_counts=True)
    each_group = [together(np.flatnonzero(group == number)) for number in range(len(sizes))]
    alternatives = [together(np.arange(len(group))), _log_mean(np.array(each_group))]
    if prior.sparse.any():
        size = sizes[group]  # the one column takes its whole group's variance
        alternatives.append(
            _log_mean(log_ratios(size * gram.diagonal(), size**0.5 * moment)[:, prior.sparse])
        )
    return _log_mean(np.array(alternatives))


def _log_mean(logs: np.ndarray) -> float:
    return float(logsumexp(logs) - np.log(logs.size))


def regress(gram: np.ndarray, moment: np.ndarray, prior: Prior, rng: np.random.Generator) -> Posterior:
    """Gibbs sampling, given X'X and X'y, each divided by the variance of the noise.

    With the other factors held, each kind of factor is the weight of an ordinary ridge regression.
    """
    gram = gram * np.outer(prior.scale, prior.scale)
    moment = moment * prior.scale
    group = np.unique(prior.group, return_inverse=True)[1]
    members, sparse = np.eye(group.max() + 1)[group], np.flatnonzero(prior.sparse)
    sizes, sparse_gram = members.sum(axis=0), gram[np.ix_(sparse, sparse)]
    shared, second = np.ones(len(sizes)), np.ones(len(group))

    def draw(precision: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        precision.flat[:: len(precision) + 1] += 1
        root = cholesky(precision.T, lower=True, overwrite_a=True, check_finite=False)
        half = solve_triangular(root, target, lower=True, check_finite=False)
        both = np.column_stack([half, half + rng.standard_normal(len(half))])
        mean, sample = solve_triangular(root, both, lower=True, trans="T", check_finite=False).T
        return mean, sample

    means, draws = [], []
    for _ in range(SWEEPS):
        held = shared[group] * second
        mean, own = draw(gram * held * held[:, None], moment * held)
        means.append(mean * held)
        draws.append(own * held)
        columns = members * (own * second)[:, None]
        shared = draw(columns.T @ gram @ columns, columns.T @ moment)[1]
        # Where data pin a product, its factors can only move together: a Metropolis step trades them off.
        stretch = np.exp(rng.standard_normal(len(sizes)) / np.sqrt(sizes))
        cost = shared**2 * (stretch**2 - 1) + (own**2 @ members) * (stretch**-2 - 1)
        stretch[np.log(rng.random(len(sizes))) > (1 - sizes) * np.log(stretch) - cost / 2] = 1
        shared, own = shared * stretch, own / stretch[group]
        if len(sparse):
            held = shared[group] * own
            left, held = (moment - gram @ (held * ~prior.sparse))[sparse], held[sparse]
            second[sparse] = draw(sparse_gram * held * held[:, None], left * held)[1]
    return Posterior(np.mean(means[WARM_UP:], axis=0) * prior.scale, np.array(draws[WARM_UP:]) * prior.scale)
