"""The reward formulas, on test scores from 0 to 1. A missing score gives a missing reward."""

import numpy as np

SMALLEST_HEADROOM = 0.05
SHORTEST_MINUTES = 1 / 60  # a shorter training time counts as this, so that a rate cannot overflow
# What each kind of reward is made from, in the words of an error message.
NEEDS = {
    "nlg": "a pretest and a posttest",
    "learning_efficiency": "a pretest, a posttest and training_minutes",
    "logged": "a value in the reward column",
}


def nlg(pretest: np.ndarray, posttest: np.ndarray, *, clip: bool = True) -> np.ndarray:
    """Normalised learning gain, (post - pre) / sqrt(1 - pre). Training clips it; study tables do not."""
    gain = (posttest - pretest) / np.sqrt(np.maximum(1 - pretest, SMALLEST_HEADROOM))
    return np.clip(gain, -1, 1) if clip else gain


def per_hour(score: np.ndarray, minutes: np.ndarray) -> np.ndarray:
    return 60 * score / np.where(minutes > 0, np.maximum(minutes, SHORTEST_MINUTES), np.nan)


def learning_efficiency(pretest: np.ndarray, posttest: np.ndarray, minutes: np.ndarray) -> np.ndarray:
    """Score gained per hour of training."""
    return per_hour(posttest - pretest, minutes)
