"""Propensities: the logging policy's probability of each action on each row, as logged or else estimated.

Estimates are cross-fitted, so that a row's estimate comes from models that never saw its student.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder

from preceptor_training.data.dataset import Dataset
from preceptor_training.stats.cross_fitting import FOLDS, cross_fit

FITTING_ROWS = 12_000
FEWEST_ROWS = 60  # below this, only the actions' frequencies are estimated
FLOOR = 1e-3
SMALLEST_LOGGED = 1e-12  # so that no importance ratio overflows
ROUNDING = 0.006  # a logged 0.33 is an even draw among three
BOOSTING = {"learning_rate": 0.25, "max_iter": 25, "max_depth": 3, "max_bins": 63, "l2_regularization": 10}


class Propensities(NamedTuple):
    probabilities: np.ndarray  # [rows, actions]; a row sums to one over its allowed actions
    estimated: np.ndarray  # the free rows whose own action had no logged probability


def logging_probabilities(dataset: Dataset, seed: int = 0) -> Propensities:
    return with_logged(dataset, expected_probabilities(dataset, seed))


def expected_probabilities(dataset: Dataset, seed: int = 0) -> np.ndarray:
    """Return propensities that do not depend on which action was drawn.

    They are the logged ones where those determine every action's, and are otherwise estimated.
    """
    rows = dataset.decisions
    probabilities = rows.allowed / rows.allowed.sum(axis=1, keepdims=True)
    logged = dataset.table["probability"].to_numpy()
    even = np.abs(logged - probabilities.max(axis=1, initial=0)) < ROUNDING
    settled = ~dataset.free | ((logged > 0) & (rows.allowed.sum(axis=1) == 2)) | (logged == 1)
    for level in np.unique(rows.level[~settled]):
        here = dataset.free & (rows.level == level)
        if not even[here].all():
            probabilities[here] = _estimate(dataset, np.flatnonzero(here), seed)
    return np.where(settled[:, None], with_logged(dataset, probabilities).probabilities, probabilities)


def with_logged(dataset: Dataset, expected: np.ndarray) -> Propensities:
    """Give the taken action its logged probability. The others share the rest in proportion to `expected`."""
    rows, logged = dataset.decisions, dataset.table["probability"].to_numpy()
    known = dataset.free & (logged > 0)
    taken = np.eye(rows.allowed.shape[1], dtype=bool)[rows.action[known]]
    others, own = np.where(taken, 0, expected[known]), logged[known, None].clip(SMALLEST_LOGGED)
    others /= others.sum(axis=1, keepdims=True).clip(1e-300)
    probabilities = expected.copy()
    probabilities[known] = np.where(taken, own, (1 - own) * others)
    return Propensities(probabilities, dataset.free & ~known)


def _estimate(dataset: Dataset, here: np.ndarray, seed: int) -> np.ndarray:
    """Cross-fit ever richer propensity models.

    One replaces the best so far only if its held-out log-likelihood is higher by a standard error.
    """
    rows = dataset.decisions[here]
    folds = dataset.folds(FOLDS, seed)[rows.episode]
    rng = np.random.default_rng(seed)

    def predict(
        model: ClassifierMixin | None, inputs: np.ndarray, others: np.ndarray, held: np.ndarray
    ) -> np.ndarray:
        """Without a model, or with too few rows for one, predict the actions' frequencies."""
        fitting = rng.permutation(np.flatnonzero(others))[:FITTING_ROWS]
        counts = np.bincount(rows.action[fitting], minlength=rows.allowed.shape[1])
        predicted = np.zeros(rows.allowed[held].shape)
        if model is None or len(fitting) < FEWEST_ROWS or np.count_nonzero(counts) < 2:
            predicted[:] = (counts + 0.5) / (rows.allowed[fitting].sum(axis=0) + 1)
        else:
            fit = clone(model).fit(inputs[fitting], rows.action[fitting])
            predicted[:, fit.classes_] = fit.predict_proba(inputs[held])
        predicted = np.where(rows.allowed[held], np.maximum(predicted, FLOOR), 0)
        return predicted / predicted.sum(axis=1, keepdims=True)

    context = _context(dataset, here)
    ranks = pd.DataFrame(rows.inputs).rank(pct=True).fillna(0.5).to_numpy(dtype=np.float32) - 0.5
    everything = np.hstack([context, ranks])
    trees = HistGradientBoostingClassifier(**BOOSTING, early_stopping=False, random_state=0)
    candidates = [
        (None, context),
        (LogisticRegression(C=10, tol=1e-3, max_iter=1000), context),
        (LogisticRegression(C=0.3, tol=1e-3, max_iter=1000), everything),
        (trees, everything),
    ]
    best = rows.allowed / rows.allowed.sum(axis=1, keepdims=True)
    for model, inputs in candidates:
        predicted = cross_fit(partial(predict, model, inputs), folds)
        gains = np.log(predicted[np.arange(len(rows)), rows.action] / best[np.arange(len(rows)), rows.action])
        by_episode = np.bincount(rows.episode, gains)[np.unique(rows.episode)]
        if by_episode.sum() > by_episode.std() * np.sqrt(len(by_episode)):
            best = predicted
    return best


def _context(dataset: Dataset, here: np.ndarray) -> np.ndarray:
    """Encode the covariates besides the features: the problem, who chose, and the earlier actions."""
    rows = dataset.decisions
    names = dataset.table[["problem", "chosen_by", "policy", "condition", "cohort"]].fillna("")
    groups = [rows.episode, rows.level]
    previous = pd.Series(rows.action).groupby(groups).shift(fill_value=-1)
    encoder = OneHotEncoder(sparse_output=False, max_categories=100, dtype=np.float32)
    taken = pd.DataFrame(np.eye(rows.allowed.shape[1])[rows.action])
    earlier = (taken.groupby(groups).cumsum() - taken).to_numpy()[here]
    shares = earlier / (earlier.sum(axis=1, keepdims=True) + 1)
    indicators = encoder.fit_transform(names.assign(previous=previous).iloc[here])
    return np.hstack([indicators, rows.allowed[here], shares], dtype=np.float32)
