"""Each episode's standardised return, and the pre-treatment covariates that its baseline is fitted on."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from preceptor.core.errors import InvalidInput
from preceptor.core.rewards import NEEDS
from preceptor_training.data.censoring import censored
from preceptor_training.data.dataset import Dataset
from preceptor_training.data.influence import winsorise

# A long tail must not decide the policy, so returns are clipped this many widths beyond their middle 90%.
CLIP_WIDTHS = 1
# Ridge shrinks a larger column less, and the pretest is known to matter.
PRETEST_WEIGHT = 4


class Returns(NamedTuple):
    """Each array has an entry for each episode."""

    values: np.ndarray  # in standard deviations from the mean; NaN if missing or unfinished
    dropped_out: np.ndarray  # unfinished, and will never finish
    in_progress: np.ndarray  # unfinished, and may yet finish
    scale: float  # the standard deviation, in the reward's own units


def standardise_returns(dataset: Dataset, rewards: np.ndarray) -> Returns:
    """Winsorise, clip and standardise the episodes' rewards, and tell drop-outs from episodes in progress."""
    tutor, known = dataset.tutor, np.isfinite(rewards)
    if not known.any():
        raise InvalidInput(
            f"no episode of {tutor.name} has a reward to learn from: its reward is {tutor.reward}, "
            f"which needs {NEEDS[tutor.reward]}"
        )
    finished = dataset.episodes["finished"].to_numpy()
    if not (known & finished).any():  # a frontend that reports rewards, but never an episode's end
        finished = np.ones_like(finished)
    in_progress = ~finished & censored(dataset)
    rewards = winsorise(np.where(known & finished, rewards, np.nan), dataset.students)
    if np.nanmin(rewards) == np.nanmax(rewards):
        raise InvalidInput(
            f"every finished episode of {tutor.name} has the same reward, or only one has any, "
            "so there is nothing to learn"
        )
    low, high = np.nanquantile(rewards, [0.05, 0.95])
    if low < high:
        rewards = rewards.clip(low - CLIP_WIDTHS * (high - low), high + CLIP_WIDTHS * (high - low))
    scale = float(np.nanstd(rewards))
    return Returns((rewards - np.nanmean(rewards)) / scale, ~finished & ~in_progress, in_progress, scale)


def pretreatment_covariates(dataset: Dataset) -> np.ndarray:
    """Return three functions of each episode's pretest, and indicators of the 20 largest cohorts."""
    pretest = dataset.episodes["pretest"]
    score = ((pretest - pretest.mean()) / (pretest.std() + 1e-6)).fillna(0).to_numpy()
    cohort = dataset.episodes["cohort"]
    cohorts = pd.get_dummies(cohort.where(cohort.isin(cohort.value_counts().index[:20])), dtype=float)
    return np.column_stack([PRETEST_WEIGHT * score, score**2, np.maximum(score - 1, 0), 2 * cohorts])
