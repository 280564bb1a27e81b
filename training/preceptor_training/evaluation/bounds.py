"""The range in which an episode's reward, and so any policy's value, must lie."""

import numpy as np
import pandas as pd

from preceptor_training.data.dataset import Dataset


def reward_bounds(dataset: Dataset, scored: np.ndarray) -> tuple[float, float]:
    """Return the bounds of one reward, times the number of rewards in an episode. Either may be infinite."""
    if dataset.tutor.reward == "nlg":
        return -1.0, 1.0
    if dataset.tutor.reward != "logged":
        return -np.inf, np.inf
    episode = dataset.decisions.episode
    rows = dataset.table[["student", "reward"]].assign(episode=episode)[scored[episode]].dropna()
    one_choice = np.bincount(episode, dataset.free).max() == 1
    low, high = dataset.tutor.reward_range or _inferred_range(rows, one_choice)
    # A position whose reward is zero in every episode is not counted as a reward. Positions are numbered both
    # from an episode's start and from its end, since a log may pay only its first rows or only its last.
    grouped, paid = rows.groupby("episode"), rows["reward"] != 0
    most = max(min(grouped.cumcount(ascending=forward)[paid].nunique() for forward in (True, False)), 1)
    fewest = min(grouped.size().min(), most)
    return float(min(low * most, low * fewest)), float(max(high * most, high * fewest))


def _inferred_range(rows: pd.DataFrame, one_choice: bool) -> tuple[float, float]:
    """Infer the range of one reward, where the tutor declares none.

    A policy that makes many choices may beat every logged student. So a logged extreme is a limit only if
    several students share it, or if an episode has one choice. Failing both, rewards that all lie from 0 to
    1 are taken to be on that scale.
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
