"""Fits one candidate for the number of strategies, and scores it on held-out students.

A candidate is a mixture of linear departures from a shared policy, on the terms to which students
react differently. Its starts and folds run as one stack, by soft EM on cross-entropy alone.
"""

import warnings
from typing import NamedTuple

import numpy as np
import torch
from sklearn.cluster import KMeans
from torch import Tensor

from preceptor_training.algorithms.imitation.choices import Choices, deal
from preceptor_training.algorithms.imitation.departures import Departures
from preceptor_training.algorithms.imitation.sequences import Sequences

STRATA = 6
STARTS, TRIAL_ROUNDS, MOST_ROUNDS = 3, 4, 40
BLOCKS_PER_EPISODE, LONGEST_STRETCH = 64, 24


class Candidate(NamedTuple):
    clusters: int
    switching: float
    held_out: np.ndarray  # log likelihood of each episode
    prior: np.ndarray
    log_likelihood: Tensor  # [clusters, rows], when fitted to all students

    def responsibilities(self, levels: list[Choices]) -> list[Tensor]:
        """[clusters, rows] for each of the levels that it was fitted to."""
        posterior = sequences_of(levels, 1 if self.switching else None).infer(
            self.log_likelihood[None], self.prior[None], np.array([self.switching])
        )
        return list(posterior.responsibilities[0].split([len(level) for level in levels], dim=1))


class Fitter:
    """Fits candidates of one kind: with strategies that are fixed for an episode, or that may switch."""

    def __init__(self, levels: list[Choices], shared: list[Tensor], folds: np.ndarray, sticky: bool) -> None:
        self.shared, self.sticky, self.sizes = shared, sticky, [len(choices) for choices in levels]
        length = sum(self.sizes) / len(folds)
        self.block = int(np.ceil(length / BLOCKS_PER_EPISODE))
        self.sequences = sequences_of(levels, self.block if sticky else None, len(folds))
        self.units = sequences_of(levels, int(np.clip(length / 3, 2, LONGEST_STRETCH)) if sticky else None)
        self.levels = [
            Departures(choices, logits, unit, len(self.units.episode), len(folds))
            for choices, logits, unit in zip(levels, shared, self.units.block.split(self.sizes), strict=True)
        ]
        profiles = torch.cat([level.profiles for level in self.levels], dim=1)
        if not sticky:  # a small cluster can only be confirmed if its students are in different folds
            student = np.empty(len(folds), dtype=np.int64)
            for choices in levels:
                student[choices.episode] = choices.student
            kinds = _k_means(_leading(profiles, profiles)[:, :STRATA], slice(None), STRATA, 0)
            folds = folds.copy()
            folds[self.units.episode] = deal(student[self.units.episode], kinds)
        # The last model holds nobody out.
        self.folds, self.training = folds, folds != np.arange(folds.max() + 2)[:, None]
        self.training[~self.training[:, self.units.episode].any(axis=1)] = True
        self.views = [_leading(profiles, profiles[seen]) for seen in self.training[:, self.units.episode]]

    def fit(self, clusters: int) -> Candidate:
        training = self.training.repeat(STARTS, axis=0)
        labels = [
            self._start(model, start, clusters) for model in range(len(self.views)) for start in range(STARTS)
        ]
        responsibilities = torch.eye(clusters)[np.array(labels)].mT[..., self.units.block]
        counted = torch.from_numpy(training[:, self.sequences.episode])[:, None, self.sequences.block]
        prior = np.full((len(training), clusters), 1 / clusters)
        switching = np.full(len(training), 0.1 * self.sticky)
        weights = [
            torch.zeros(*prior.shape, len(one.choices.chosen), one.design.shape[1]) for one in self.levels
        ]
        policies = [level.choices.log_policy(level.shared) for level in self.levels]
        before = np.full(len(training), -np.inf)
        for number in range(1, MOST_ROUNDS + 1):
            for at, rows in enumerate((responsibilities * counted).split(self.sizes, dim=2)):
                weights[at] = self.levels[at].improve(weights[at], policies[at], rows)
                policies[at] = self.levels[at].log_policy(weights[at])
            pairs = zip(policies, self.levels, strict=True)
            likelihood = torch.cat([(policy * level.choices.chosen).sum(dim=2) for policy, level in pairs], 2)
            responsibilities, episodes, _, prior, switching = self.sequences.infer(
                likelihood, prior, switching, training
            )
            fit = (episodes * training).sum(axis=1)
            if number > TRIAL_ROUNDS and np.abs(fit - before).max() < 0.05 + 1e-4 * sum(self.sizes):
                break
            if number == TRIAL_ROUNDS:  # only each fold's best start goes on
                best = fit.reshape(-1, STARTS).argmax(axis=1) + STARTS * np.arange(len(self.views))
                training, prior, switching, fit = (part[best] for part in (training, prior, switching, fit))
                responsibilities, counted = responsibilities[best], counted[best]
                weights, policies = [part[best] for part in weights], [part[best] for part in policies]
            before = fit
        held_out = episodes[self.folds, np.arange(len(self.folds))]
        return Candidate(clusters, switching[-1] / self.block, held_out, prior[-1], likelihood[-1].clone())

    def _start(self, model: int, start: int, clusters: int) -> np.ndarray:
        """A cluster for each unit: k-means on the leading directions in which training units differ."""
        view = self.views[model][:, : max(clusters - 1, 1) + 2 * start]
        return _k_means(view, self.training[model][self.units.episode], clusters, start)


def _leading(profiles: Tensor, seen: Tensor) -> np.ndarray:
    return (profiles @ torch.svd_lowrank(seen, min(24, *seen.shape), niter=4)[2]).numpy()


def _k_means(view: np.ndarray, seen: np.ndarray | slice, clusters: int, start: int) -> np.ndarray:
    means = KMeans(min(clusters, len(view[seen])), n_init=1 if start else 4, random_state=start)
    with warnings.catch_warnings(action="ignore"):  # units may coincide, which leaves a cluster empty
        return means.fit(view[seen]).predict(view)


def sequences_of(levels: list[Choices], block: int | None, episodes: int = 0) -> Sequences:
    """`episodes` counts any at the end that have no choices, for results that have a column for each."""
    episode = np.concatenate([choices.episode for choices in levels])
    order = np.concatenate([choices.rows for choices in levels])
    return Sequences(episode, order, max(episodes, episode.max() + 1), block)
