"""Each episode's return, on a common scale, less what could be foreseen before the first decision."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV

from preceptor.core.errors import InvalidInput
from preceptor.core.rewards import NEEDS
from preceptor_training.data.dataset import Dataset
from preceptor_training.data.influence import winsorise
from preceptor_training.data.working import still_working

REACH = 1  # beyond the middle 90% of returns, in its own widths: a long tail must not decide the policy
FOLDS = 5
PRETEST_WEIGHT = 4  # one column known to matter should not be shrunk like a hundred that may


class Returns(NamedTuple):
    standard: np.ndarray  # in standard deviations from the mean; NaN if missing, or not finished
    left: np.ndarray  # the episodes that will never finish
    working: np.ndarray  # those that yet may
    scale: float  # that standard deviation, in the reward's own units


def standard_returns(dataset: Dataset, rewards: np.ndarray) -> Returns:
    tutor, known = dataset.tutor, np.isfinite(rewards)
    if not known.any():
        raise InvalidInput(
            f"no episode of {tutor.name} has a reward to learn from: its reward is {tutor.reward}, "
            f"which needs {NEEDS[tutor.reward]}"
        )
    finished = dataset.episodes["finished"].to_numpy()
    if not (known & finished).any():  # a frontend that reports rewards, but never an episode's end
        finished = np.ones_like(finished)
    working = ~finished & still_working(dataset)
    rewards = winsorise(np.where(known & finished, rewards, np.nan), dataset.students)
    if np.nanmin(rewards) == np.nanmax(rewards):
        raise InvalidInput(
            f"every finished episode of {tutor.name} has the same reward, or only one has any, "
            "so there is nothing to learn"
        )
    low, high = np.nanquantile(rewards, [0.05, 0.95])
    if low < high:
        rewards = rewards.clip(low - REACH * (high - low), high + REACH * (high - low))
    scale = float(np.nanstd(rewards))
    return Returns((rewards - np.nanmean(rewards)) / scale, ~finished & ~working, working, scale)


def background(dataset: Dataset) -> np.ndarray:
    """For each episode, what is known of it before it starts, features aside: its pretest and cohort."""
    pretest = dataset.episodes["pretest"]
    score = ((pretest - pretest.mean()) / (pretest.std() + 1e-6)).fillna(0).to_numpy()
    cohort = dataset.episodes["cohort"]
    cohorts = pd.get_dummies(cohort.where(cohort.isin(cohort.value_counts().index[:20])), dtype=float)
    return np.column_stack([PRETEST_WEIGHT * score, score**2, np.maximum(score - 1, 0), 2 * cohorts])


def foreseen(inputs: np.ndarray, outcome: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """A ridge prediction of each episode's outcome (NaN where missing), fitted on the other folds."""
    prediction = np.zeros(len(outcome))
    for fold in np.unique(folds):
        fitting = (folds != fold) & ~np.isnan(outcome)
        if fitting.sum() >= FOLDS:
            model = RidgeCV(np.logspace(0, 6, 13)).fit(inputs[fitting], outcome[fitting])
            prediction[folds == fold] = model.predict(inputs[folds == fold])
    return prediction
