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


def credit_rewards(reward: np.ndarray, episode: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Return the reward of each kept row, once it is credited with those of the rows that are left out.

    A row that is left out, such as a forced step, gives its reward to the last kept row before it in its
    episode, or else to the first. Episodes are numbered from 0 and may interleave. NaN means no reward.
    """
    start = episode.astype(np.int64) * len(episode)
    place = start + np.arange(len(episode))  # orders the rows by episode, and then by position
    order = np.argsort(place[kept])
    owners = place[kept][order]
    owner = np.maximum(np.searchsorted(owners, place, "right") - 1, np.searchsorted(owners, start))
    credited = ~np.isnan(reward) & (owner < np.searchsorted(owners, start + len(episode)))
    rows = order[owner[credited]]
    total = np.bincount(rows, reward[credited], len(owners))
    return np.where(np.bincount(rows, minlength=len(owners)), total, np.nan)
