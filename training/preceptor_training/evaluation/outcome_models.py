"""What is measured: the reward, and where students leave, who finishes and the reward at its gloomiest."""

from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from preceptor_training.evaluation.regressors import Regressors
from preceptor_training.evaluation.turns import TurnLog

FOLDS = 5
PENALTIES = np.logspace(-1, 3, 5)  # in students
LEAST_CHANCE_OF_FINISHING = 0.1
LEAVERS_QUANTILE = 0.05


class OutcomeModel:
    """Rewards by turn, in standard deviations of an episode's total, with a cross-fitted ridge baseline."""

    def __init__(
        self, regressors: Regressors, rewards: np.ndarray, weights: np.ndarray, bounds: tuple[float, float]
    ) -> None:
        log = regressors.log
        self.weights = weights / weights.sum()  # of each episode
        totals = log.by_episode(rewards)
        self.mean = float(self.weights @ totals)
        self.lowest, self.highest = min(bounds[0], self.mean), max(bounds[1], self.mean)  # of any value
        spread = float(np.sqrt(self.weights @ (totals - self.mean) ** 2))
        self.sd = spread
        self.unit = spread if spread > 1e-9 * abs(self.mean) else abs(self.mean) or 1.0
        self.rewards = rewards

        # Folds are dealt among those who count, so that none is left empty by drop-out.
        counted = np.bincount(log.student, weights) > 0
        dealt = np.lexsort([np.random.default_rng(0).permutation(len(counted)), ~counted])
        self.fold = (np.argsort(dealt) % FOLDS)[log.student]
        self._held = [np.flatnonzero(self.fold[log.episode] == fold) for fold in range(FOLDS)]
        self._turn_weights = self.weights[log.episode, None] * counted.sum() / log.horizon
        self._stages, self._stage = regressors.stages, regressors.stage
        to_go = log.to_go(rewards[:, None] / self.unit)
        so_far = totals[log.episode, None] / self.unit - to_go
        parts = regressors.stages, regressors.detail, so_far - self.by_stage(so_far)
        self._inputs = [np.hstack([part[held] for part in parts]) for held in self._held]
        rooted = (
            x * np.sqrt(self._turn_weights[held]) for x, held in zip(self._inputs, self._held, strict=True)
        )
        grams = np.array([x.T @ x for x in rooted])
        penalised = np.diag(np.arange(grams.shape[1]) >= regressors.stages.shape[1])
        others = grams.sum(axis=0) - grams + 1e-6 * np.eye(grams.shape[1])

        errors = []
        for penalty in PENALTIES:
            self._normal = others + penalty * penalised
            errors.append((self._turn_weights * self.unexplained(to_go) ** 2).sum())
        self._normal = others + PENALTIES[np.argmin(errors)] * penalised
        self.residuals = self.unexplained(to_go)[:, 0]

    def unexplained(self, values: np.ndarray) -> np.ndarray:
        """Each column less its prediction from the turn's state, by a model that never saw the student."""
        values = values - self.by_stage(values)
        folds = list(zip(self._inputs, self._held, strict=True))
        moments = np.array([x.T @ (self._turn_weights[held] * values[held]) for x, held in folds])
        slopes = np.linalg.solve(self._normal, moments.sum(axis=0) - moments)
        for (x, held), slope in zip(folds, slopes, strict=True):
            values[held] -= x @ slope
        return values

    def by_stage(self, values: np.ndarray) -> np.ndarray:
        """For each turn, the mean of each column over the turns at that stage of an episode."""
        weighted = (self._stages * self._turn_weights).T
        return (weighted @ values / np.maximum(weighted.sum(axis=1, keepdims=True), 1e-300))[self._stage]


class OutcomeModels(NamedTuple):
    reward: OutcomeModel  # of those who finished, weighted to stand for all who started
    pessimistic: OutcomeModel | None  # of all, with leavers scored as the weakest finishers
    completion: OutcomeModel | None


def measure(regressors: Regressors, finished: np.ndarray, bounds: tuple[float, float]) -> OutcomeModels:
    log = regressors.log

    def at_the_end(values: np.ndarray) -> np.ndarray:
        return np.bincount(log.last_turns, values, minlength=len(log.episode))

    totals, rewards = log.dataset.returns, log.by_turn(log.dataset.rewards)
    if finished.all():
        return OutcomeModels(OutcomeModel(regressors, rewards, log.weights, bounds), None, None)
    weakest = np.quantile(
        totals[finished], LEAVERS_QUANTILE, weights=log.weights[finished], method="inverted_cdf"
    )
    shortfall = np.where(finished, 0, weakest - np.nan_to_num(totals))
    chance = _chance_of_finishing(regressors, at_the_end(~finished) > 0)
    return OutcomeModels(
        OutcomeModel(regressors, rewards, log.weights * finished / chance, bounds),
        OutcomeModel(regressors, rewards + at_the_end(shortfall), log.weights, bounds),
        OutcomeModel(regressors, at_the_end(finished), log.weights, (0, 1)),
    )


def _chance_of_finishing(regressors: Regressors, left: np.ndarray) -> np.ndarray:
    """The product, over an episode's turns, of the chance of not leaving after that state and action."""
    log: TurnLog = regressors.log
    inputs = np.hstack([5 * regressors.stages, regressors.summary, regressors.surprises])
    hazard = LogisticRegression(C=0.1, solver="newton-cholesky").fit(inputs, left, log.weights[log.episode])
    staying = log.by_episode(np.log(hazard.predict_proba(inputs)[:, 0].clip(1e-9)))
    return np.exp(staying).clip(LEAST_CHANCE_OF_FINISHING * (1 - log.mean(left[log.last_turns])))
