"""The outcomes that an evaluation estimates, each with a state-value baseline V.

V is a cross-fitted ridge regression of the reward to go. Drop-out is handled by inverse probability of
censoring weights, and checked by imputing a low reward for every student who left.
"""

from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from preceptor_training.evaluation.regressors import Regressors
from preceptor_training.stats.cross_fitting import student_folds
from preceptor_training.stats.ridge import CrossFittedRidge

PENALTIES = np.logspace(-1, 3, 5)  # in students
LEAST_COMPLETION_PROBABILITY = 0.1  # as a share of the completion rate
PESSIMISTIC_QUANTILE = 0.05


class OutcomeModel:
    """One outcome's rewards by turn, with their residuals from the baseline in standard deviations."""

    def __init__(
        self, regressors: Regressors, rewards: np.ndarray, weights: np.ndarray, bounds: tuple[float, float]
    ) -> None:
        log, self._regressors = regressors.log, regressors
        self.rewards, self.weights = rewards, weights / weights.sum()  # of each turn, and of each episode
        totals = log.by_episode(rewards)
        self.mean = float(self.weights @ totals)
        self.lowest, self.highest = min(bounds[0], self.mean), max(bounds[1], self.mean)  # of any value
        self.sd = float(np.sqrt(self.weights @ (totals - self.mean) ** 2))
        self.unit = self.sd if self.sd > 1e-9 * abs(self.mean) else abs(self.mean) or 1.0

        # The folds are stratified, so that drop-out leaves none of them empty.
        counted = np.bincount(log.student, weights) > 0
        self.fold = student_folds(log.student, strata=~counted)  # of each episode
        self._turn_weights = self.weights[log.episode] * counted.sum() / log.horizon
        to_go = log.to_go(rewards[:, None] / self.unit)
        so_far = totals[log.episode, None] / self.unit - to_go
        inputs = np.hstack([regressors.stages, regressors.baseline, so_far - self.stage_means(so_far)])
        penalised = np.arange(inputs.shape[1]) >= regressors.stages.shape[1]
        self._baseline = CrossFittedRidge(inputs, self.fold[log.episode], self._turn_weights, penalised)
        self._baseline.tune(to_go - self.stage_means(to_go), PENALTIES)
        self.residuals = self.residualise(to_go)[:, 0]

    def residualise(self, values: np.ndarray) -> np.ndarray:
        """Subtract from each column its out-of-fold prediction from the turn's state."""
        values = values - self.stage_means(values)
        return values - self._baseline.predict(values)

    def stage_means(self, values: np.ndarray) -> np.ndarray:
        """Return for each turn the mean of each column over the turns at that stage of an episode."""
        weighted = self._regressors.stages.T * self._turn_weights
        means = weighted @ values / np.maximum(weighted.sum(axis=1, keepdims=True), 1e-300)
        return means[self._regressors.stage]


class OutcomeModels(NamedTuple):
    """The reward, and two more outcomes that exist only where some students left."""

    reward: OutcomeModel  # of those who finished, weighted to stand for all who started
    pessimistic: OutcomeModel | None  # of all, with those who left scored as the weakest finishers
    completion: OutcomeModel | None


def fit_outcomes(regressors: Regressors, finished: np.ndarray, bounds: tuple[float, float]) -> OutcomeModels:
    log = regressors.log

    def at_the_end(values: np.ndarray) -> np.ndarray:
        return np.bincount(log.last_turns, values, minlength=len(log.episode))

    totals, rewards = log.dataset.returns, log.by_turn(log.dataset.rewards)
    if finished.all():
        return OutcomeModels(OutcomeModel(regressors, rewards, log.weights, bounds), None, None)
    weakest = np.quantile(
        totals[finished], PESSIMISTIC_QUANTILE, weights=log.weights[finished], method="inverted_cdf"
    )
    imputed = at_the_end(np.where(finished, 0, weakest - np.nan_to_num(totals)))
    probability = _completion_probability(regressors, at_the_end(~finished) > 0)
    return OutcomeModels(
        OutcomeModel(regressors, rewards, log.weights * finished / probability, bounds),
        OutcomeModel(regressors, rewards + imputed, log.weights, bounds),
        OutcomeModel(regressors, at_the_end(finished), log.weights, (0, 1)),
    )


def _completion_probability(regressors: Regressors, left: np.ndarray) -> np.ndarray:
    """Return each episode's survival under a logistic hazard of leaving after each state and action."""
    log = regressors.log
    inputs = np.hstack(
        [5 * regressors.stages, regressors.context, regressors.leading, regressors.instruments]
    )
    hazard = LogisticRegression(C=0.1, solver="newton-cholesky").fit(inputs, left, log.weights[log.episode])
    staying = log.by_episode(np.log(hazard.predict_proba(inputs)[:, 0].clip(1e-9)))
    return np.exp(staying).clip(LEAST_COMPLETION_PROBABILITY * (1 - log.mean(left[log.last_turns])))
