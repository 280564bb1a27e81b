"""The range in which an episode's reward, and so any policy's value, must lie."""

import numpy as np
import pandas as pd

from preceptor_training.data.dataset import Dataset


def reward_bounds(dataset: Dataset, scored: np.ndarray) -> tuple[float, float]:
    """The range of one reward, times the number that an episode has. An end may be infinite."""
    if dataset.tutor.reward == "nlg":
        return -1.0, 1.0
    if dataset.tutor.reward != "logged":
        return -np.inf, np.inf
    episode = dataset.decisions.episode
    rows = dataset.table[["student", "reward"]].assign(episode=episode)[scored[episode]].dropna()
    one_choice = np.bincount(episode, dataset.free).max() == 1
    low, high = dataset.tutor.reward_range or _evident_range(rows, one_choice)
    # Places that hold a zero in every episode, counted from its start or its end, are padding.
    grouped, paid = rows.groupby("episode"), rows["reward"] != 0
    most = max(min(grouped.cumcount(ascending=forward)[paid].nunique() for forward in (True, False)), 1)
    fewest = min(grouped.size().min(), most)
    return float(min(low * most, low * fewest)), float(max(high * most, high * fewest))


def _evident_range(rows: pd.DataFrame, one_choice: bool) -> tuple[float, float]:
    """The logged extremes, where they are limits: a policy that makes many choices may beat every student.

    An extreme that students share is a floor or a ceiling. With one choice an episode, a value is a mean of
    rewards like those logged. Failing both, rewards that all lie from 0 to 1 are taken to be on that scale.
    """
    extremes = rows["reward"].min(), rows["reward"].max()
    scale = (0.0, 1.0) if extremes[0] >= 0 and extremes[1] <= 1 else (-np.inf, np.inf)
    if extremes[0] == extremes[1]:
        return scale
    low, high = (
        extreme if one_choice or rows["student"][rows["reward"] == extreme].nunique() > 1 else limit
        for extreme, limit in zip(extremes, scale, strict=True)
    )
    return low, high
