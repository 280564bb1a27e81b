"""Tells students who are still working from those who left without a word."""

import numpy as np

from training.datasets.dataset import Dataset

STRAGGLERS = 0.15  # with no greater share of its episodes in progress, a class may be over
USUAL = 0.95  # the share of finishers whose pauses count as usual


def still_working(dataset: Dataset) -> np.ndarray:
    """A mask over the episodes: those in progress, whose outcome is not yet known.

    Once they are only stragglers, any who have been silent for longer than finishers ever pause have left.
    Otherwise a class that has just ended would seem to have lost nobody.
    """
    working = dataset.episodes["episode_in_progress"].to_numpy()
    if not 0 < working.mean() <= STRAGGLERS:
        return working
    at, episode = dataset.table["at"], dataset.decisions.episode
    pauses = at.groupby(episode).diff().groupby(episode).max()
    last = at.groupby(episode).max()
    silence = last.quantile(USUAL, interpolation="lower") - last  # not the latest, whose clock may be wrong
    return working & ~(silence > pauses[dataset.episodes["finished"]].quantile(USUAL)).to_numpy()
