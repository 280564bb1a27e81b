"""Tests whether a log's actions were drawn with the probabilities that it states.

If they were, an action's residual, its indicator less its probability, has mean zero given anything known
before the draw. Each score test sums residual x covariate, with a variance clustered by student.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import norm
from sklearn.ensemble import ExtraTreesRegressor

from preceptor_training.data.propensities import FLOOR, ROUNDING
from preceptor_training.evaluation.turns import TurnLog
from preceptor_training.stats.cross_fitting import cross_fit, student_folds

ALPHA = 0.001  # for each of the two families of tests, at each level, with Bonferroni's correction
MOST_ROWS, FITTING_ROWS = 20_000, 3000
SMALLEST_LEAF = 15
MOST_CATEGORIES = 50


def contradiction(log: TurnLog) -> str | None:
    """Say what the actions depend on beyond their logged probabilities, or return None if nothing."""
    rng = np.random.default_rng(0)
    for level in np.unique(log.rows.level):
        logged = np.flatnonzero(log.dataset.free & ~log.estimated & (log.rows.level == level))
        if len(logged) and (found := _score_tests(log, rng.permutation(logged)[:MOST_ROWS])):
            return found
    return None


def _score_tests(log: TurnLog, rows: np.ndarray) -> str | None:
    # A log holds only the taken action's probability p. For any q, q (indicator / p - 1) has mean zero.
    expected, stated = log.expected[rows], log.stated[rows].clip(FLOOR)
    taken = log.rows.action[rows, None] == np.arange(expected.shape[1])
    residuals = expected * (taken / np.where(taken, stated, 1) - 1)
    variances = expected**2 * (1 / stated - 1)
    student = log.student[log.rows.episode[rows]]
    by_student = sparse.csr_array((np.ones(len(rows)), (student, np.arange(len(rows)))))

    def z_scores(action: int, covariates: np.ndarray) -> np.ndarray:
        sums = by_student @ (residuals[:, action, None] * covariates)
        # The first variance keeps one student from failing the test; the second covers rare actions.
        variance = np.maximum((sums**2).sum(axis=0), variances[:, action] @ covariates**2)
        beyond_rounding = np.abs(sums.sum(axis=0)) - ROUNDING * np.abs(covariates).sum(axis=0)
        return beyond_rounding / np.sqrt(variance + 1e-12)

    known = _covariates(log, rows)
    inputs, actions = known.to_numpy(dtype=np.float32), np.flatnonzero(expected.any(axis=0))
    predicted = _predicted_by_trees(inputs, residuals.clip(-1, 1), student_folds(student, count=2))
    general, single = np.zeros(3), np.zeros(inputs.shape[1])
    for action in actions.tolist():
        covariates = [
            np.ones(len(rows)),
            expected[:, action] - expected[:, action].mean(),
            predicted[:, action],
        ]
        general = np.maximum(general, z_scores(action, np.column_stack(covariates)))
        single = np.maximum(single, z_scores(action, inputs))
    general[2] /= np.sqrt(2)  # each half's test is valid alone, but the two are correlated

    def fails(scores: np.ndarray) -> bool:
        return bool(scores.max() > norm.isf(ALPHA / (2 * len(actions) * len(scores))))

    if fails(single):
        return f"the actions depend on {known.columns[single.argmax()]} in a way that the probabilities omit"
    if fails(general) and general.argmax() == 2:
        return "the actions depend on the features in a way that the probabilities omit"
    return "some actions were taken more often than their probabilities imply" if fails(general) else None


def _covariates(log: TurnLog, rows: np.ndarray) -> pd.DataFrame:
    """Return what was known before each draw, as centred ranks and indicators.

    The condition and the policy are left out, since in a trial they name the action.
    """
    table, groups = log.dataset.table, [log.rows.episode, log.rows.level]
    rewards = pd.Series(log.by_turn(log.dataset.rewards)).groupby(log.episode).shift().to_numpy()
    history = {
        "the position in the episode": log.position[log.turn[rows]],
        "the last reward": rewards[log.turn[rows]],
    }
    numbers = pd.DataFrame(log.rows.inputs[rows], columns=log.dataset.tutor.inputs)
    parts = [pd.concat([numbers, pd.DataFrame(history)], axis=1).rank(pct=True).fillna(0.5)]
    categories = {
        "the problem": table["problem"],
        "the cohort": table["cohort"],
        "the last action": table["action"].groupby(groups).shift(),
    }
    for name, values in categories.items():
        own = values.iloc[rows].reset_index(drop=True)
        indicators = pd.get_dummies(
            own.where(own.isin(own.value_counts().index[:MOST_CATEGORIES])), dtype=float
        )
        parts.append(indicators.set_axis([name] * indicators.shape[1], axis=1))
    known = pd.concat(parts, axis=1)
    return known - known.mean().to_numpy()


def _predicted_by_trees(inputs: np.ndarray, residuals: np.ndarray, half: np.ndarray) -> np.ndarray:
    """Predict each half's residuals from the other half. Trees find interactions that no one column shows."""

    def predict(fitting: np.ndarray, held: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(fitting)[:FITTING_ROWS]
        if len(rows) < 2 * SMALLEST_LEAF:
            return np.zeros_like(residuals[held])
        trees = ExtraTreesRegressor(12, max_depth=8, min_samples_leaf=SMALLEST_LEAF, random_state=0)
        return trees.fit(inputs[rows], residuals[rows]).predict(inputs[held])

    return cross_fit(predict, half)
