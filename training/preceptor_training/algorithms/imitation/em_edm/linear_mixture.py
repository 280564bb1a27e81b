"""A mixture of small linear models, which is fast enough to cross-validate for every K.

    logits_j(s) = shared logits(s) + w_j . terms(s)

The terms are those whose slopes vary most between units. A unit is an episode, or a stretch of one where
strategies switch. EM starts from k-means on the units' slopes, and all folds and starts run as one batch.
"""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from sklearn.cluster import KMeans
from torch import Tensor

from preceptor_training.algorithms.imitation import ard_regression as ard
from preceptor_training.algorithms.imitation.choices import Choices
from preceptor_training.algorithms.imitation.em_edm.forward_backward import ClusterPosterior, ForwardBackward
from preceptor_training.stats.cross_fitting import student_folds
from preceptor_training.stats.pca import principal_axes

TERMS, FACTORS_ALWAYS_KEPT = 32, 8
STRATA = 6
STARTS, TRIAL_ITERATIONS, MAX_ITERATIONS = 3, 4, 40
BLOCKS_PER_EPISODE, MAX_UNIT_LENGTH = 64, 24
# Newton steps use this fixed curvature. The softmax's is at most 1/2; any value over half of that converges,
# and a smaller one takes longer steps.
CURVATURE = 0.3


class MixtureCandidate(NamedTuple):
    """A mixture fitted to all students, with its cross-validated score."""

    clusters: int
    switching: float
    held_out: np.ndarray  # each episode's out-of-fold log likelihood
    prior: np.ndarray
    log_likelihood: Tensor  # [clusters, rows]

    def regressions(self, levels: list[Choices]) -> list[ard.ArdRegression]:
        """Fit each level's full regression to these clusters."""
        chain = ForwardBackward.of(levels, 1 if self.switching else None)
        posterior = chain.infer(self.log_likelihood[None], self.prior[None], np.array([self.switching]))
        return [ard.fit_regression(choices) for choices in with_responsibilities(levels, posterior)]


class LinearMixture:
    """Fits candidates of one kind: their clusters either last an episode, or are sticky and may switch."""

    def __init__(self, levels: list[Choices], shared: list[Tensor], folds: np.ndarray, sticky: bool) -> None:
        self.shared, self.sticky, self.sizes = shared, sticky, [len(choices) for choices in levels]
        length = sum(self.sizes) / len(folds)
        self.block = int(np.ceil(length / BLOCKS_PER_EPISODE))
        self.chain = ForwardBackward.of(levels, self.block if sticky else None, len(folds))
        self.units = ForwardBackward.of(
            levels, int(np.clip(length / 3, 2, MAX_UNIT_LENGTH)) if sticky else None
        )
        self.levels = [
            RandomSlopes(choices, logits, unit, len(self.units.episode), len(folds))
            for choices, logits, unit in zip(levels, shared, self.units.block.split(self.sizes), strict=True)
        ]
        slopes = torch.cat([level.slopes for level in self.levels], dim=1).numpy()
        if not sticky:  # cross-validation can detect a small cluster only if it spans several folds
            student, folds = np.empty_like(folds), folds.copy()
            for choices in levels:
                student[choices.episode] = choices.student
            strata = _k_means(slopes @ principal_axes(slopes)[0][:, :STRATA], slice(None), STRATA, 0)
            folds[self.units.episode] = stratified_folds(student[self.units.episode], strata)
        # There is a model for each fold, and a last one that holds nobody out.
        self.folds, self.train = folds, folds != np.arange(folds.max() + 2)[:, None]
        self.train[~self.train[:, self.units.episode].any(axis=1)] = True
        self.components = [
            (slopes @ principal_axes(slopes[seen])[0], seen) for seen in self.train[:, self.units.episode]
        ]

    def fit(self, clusters: int) -> MixtureCandidate:
        labels = [
            _k_means(components[:, : clusters - 1 + 2 * start], seen, clusters, start)
            for components, seen in self.components
            for start in range(STARTS)
        ]
        responsibilities = torch.eye(clusters)[np.array(labels)].mT[..., self.units.block]
        train = self.train.repeat(STARTS, axis=0)
        train_rows = torch.from_numpy(train[:, self.chain.episode])[:, None, self.chain.block]
        prior, switching = (
            np.full((len(train), clusters), 1 / clusters),
            np.full(len(train), 0.1 * self.sticky),
        )
        weights = [
            torch.zeros(*prior.shape, len(one.choices.chosen), len(one.precision)) for one in self.levels
        ]
        policies = [level.choices.log_policy(level.shared) for level in self.levels]
        previous = np.full(len(train), -np.inf)
        for iteration in range(1, MAX_ITERATIONS + 1):
            # M-step
            for at, row_weights in enumerate((responsibilities * train_rows).split(self.sizes, dim=2)):
                weights[at], policies[at] = self.levels[at].newton_step(
                    weights[at], policies[at], row_weights
                )
            # E-step
            pairs = zip(policies, self.levels, strict=True)
            likelihood = torch.cat([(policy * level.choices.chosen).sum(dim=2) for policy, level in pairs], 2)
            responsibilities, by_episode, _, prior, switching = self.chain.infer(
                likelihood, prior, switching, train
            )

            score = (by_episode * train).sum(axis=1)
            if iteration > TRIAL_ITERATIONS and np.abs(score - previous).max() < 0.05 + 1e-4 * sum(
                self.sizes
            ):
                break
            if iteration == TRIAL_ITERATIONS:  # only each fold's best start goes on
                best = score.reshape(-1, STARTS).argmax(axis=1) + STARTS * np.arange(len(self.train))
                train, prior, switching, score = (part[best] for part in (train, prior, switching, score))
                responsibilities, train_rows = responsibilities[best], train_rows[best]
                weights, policies = [part[best] for part in weights], [part[best] for part in policies]
            previous = score
        held_out = by_episode[self.folds, np.arange(len(self.folds))]
        return MixtureCandidate(
            clusters, switching[-1] / self.block, held_out, prior[-1], likelihood[-1].clone()
        )


class RandomSlopes:
    """One level's random-slopes model of how units deviate from the `shared` logits."""

    def __init__(self, choices: Choices, shared: Tensor, unit: Tensor, units: int, episodes: int) -> None:
        self.choices, self.shared, self.episode = choices, shared, torch.from_numpy(choices.episode)
        residuals, curvature = choices.residuals(shared)[0].T, choices.curvature(shared)[0]
        by_episode, by_unit = _rows_by_group(self.episode, episodes), _rows_by_group(unit, units)
        design, variances = _varying_terms(choices, residuals, curvature, by_episode, by_unit)

        # Estimate each unit's slopes, and their variances by empirical Bayes.
        grams = torch.stack([(design[rows].T * curvature[rows]) @ design[rows] for rows in by_unit])
        scores = torch.stack([design[rows].T @ residuals[rows] for rows in by_unit])
        for _ in range(8):
            covariance = torch.linalg.inv(grams + (1 / variances).diag())
            slopes = covariance @ scores
            gamma = (residuals.shape[1] - 1) * (covariance * grams).sum(dim=(0, 2)).clamp(min=1e-6)
            variances = ((slopes**2).sum(dim=(0, 2)) / gamma).clamp(1e-6, 4)
        # In the Fisher metric, distance between units' slopes measures how differently they choose.
        eigenvalues, axes = torch.linalg.eigh(grams.sum(dim=0) / len(choices))
        self.slopes = (slopes.mT @ axes * eigenvalues.clamp(min=0).sqrt()).flatten(1)

        # With the shared logits among its terms, a cluster can sharpen the shared policy or cancel it.
        self.design = torch.cat([design, (shared - shared.mean(dim=1, keepdim=True))[0].T], dim=1)
        self.precision = 1 / torch.cat([variances, torch.full((residuals.shape[1],), 0.1)])
        self.grams = torch.stack([CURVATURE * self.design[rows].T @ self.design[rows] for rows in by_episode])

    def newton_step(self, weights: Tensor, log_policy: Tensor, row_weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return new weights and their log policy. `row_weights` is [models, clusters, rows]."""
        share = torch.zeros(*row_weights.shape[:2], len(self.grams)).index_add_(2, self.episode, row_weights)
        share /= torch.bincount(self.episode, minlength=len(self.grams)).clamp(min=1)
        hessian = torch.tensordot(share, self.grams, dims=1) + self.precision.diag()
        gradient = ((self.choices.chosen - log_policy.exp()) * row_weights[:, :, None]) @ self.design
        weights = weights + torch.linalg.solve(hessian, (gradient - self.precision * weights).mT).mT
        return weights, self.choices.log_policy(self.shared + weights @ self.design.T)


def _varying_terms(
    choices: Choices, residuals: Tensor, curvature: Tensor, by_episode: list[Tensor], by_unit: list[Tensor]
) -> tuple[Tensor, Tensor]:
    """Select by ARD the terms whose slopes vary most between units. Return their design and variances.

    For speed, every unit is taken to have the same Gram matrix, so the variances are approximate.
    """
    groups, states = [(rows, residuals[rows]) for rows in by_episode if len(rows)], choices.states
    terms = ard.main_terms(choices, groups)
    # Within an episode, a slope on an input that never changes, such as the pretest, is only the intercept.
    changes = torch.stack([(states[rows] != states[rows[0]]).any(dim=0) for rows, _ in groups]).any(dim=0)
    if changes.any():
        terms = terms[changes[terms[:, 1]] | (terms[:, 2] != ard.FEATURE)]
    terms = ard.with_feature_products(choices, terms, groups)
    design, units = ard.design_matrix(choices, terms), [rows for rows in by_unit if len(rows)]
    scores = [residuals[rows].T @ design[rows] * (len(design) / len(rows)) ** 0.5 for rows in units]
    # ARD needs only the scores' cross-products S'S, so the much smaller R of S = QR can stand in for S.
    compressed = torch.linalg.qr(torch.cat(scores).double(), mode="r").R.T
    gram, prior = ((design.T * curvature) @ design).double(), ard.ArdPrior(terms[:, 2])
    prior.update(gram, compressed, len(units) * (residuals.shape[1] - 1), rounds=15)
    always = (terms[:, 2] <= ard.FACTOR) & (torch.arange(len(terms)) <= FACTORS_ALWAYS_KEPT)
    kept = torch.where(always, torch.inf, prior.variances * gram.diag()).topk(min(TERMS, len(terms))).indices
    return design[:, kept], (len(units) * prior.variances[kept]).float().clamp(0.01, 4)


def with_responsibilities(levels: list[Choices], posterior: ClusterPosterior) -> list[Choices]:
    """Give each level's choices their responsibilities under the posterior."""
    parts = posterior.responsibilities[0].split([len(choices) for choices in levels], dim=1)
    return [replace(choices, responsibilities=part) for choices, part in zip(levels, parts, strict=True)]


def stratified_folds(student: np.ndarray, stratum: np.ndarray) -> np.ndarray:
    """Return a fold for each entry, stratifying students by the stratum of their first entry."""
    _, first, number = np.unique(student, return_index=True, return_inverse=True)
    return student_folds(number, strata=stratum[first])


def _k_means(points: np.ndarray, train: np.ndarray | slice, clusters: int, start: int) -> np.ndarray:
    means = KMeans(min(clusters, len(points[train])), n_init=1 if start else 4, random_state=start)
    with warnings.catch_warnings(action="ignore"):  # units may coincide, which leaves a cluster empty
        return means.fit(points[train]).predict(points)


def _rows_by_group(group: Tensor, groups: int) -> list[Tensor]:
    return list(group.argsort(stable=True).split(torch.bincount(group, minlength=groups).tolist()))
