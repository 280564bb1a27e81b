"""Tells censored episodes, whose students are still working, from those whose students dropped out."""

import numpy as np

from preceptor_training.data.dataset import Dataset

STRAGGLERS = 0.15  # with no greater share of its students still at work, a class may be over
USUAL = 0.95  # the share of finishers whose pauses count as usual


def censored(dataset: Dataset) -> np.ndarray:
    """Return a mask of the episodes that are in progress, so that their outcome is not yet known.

    Once few remain, those who have been silent for longer than finishers usually pause count as dropouts.
    Otherwise a class that has just ended would seem to have had no attrition.
    """
    working = dataset.episodes["episode_in_progress"].to_numpy()
    if not working.any() or np.average(working, weights=dataset.weights) > STRAGGLERS:
        return working
    at, episode = dataset.table["at"], dataset.decisions.episode
    pauses = at.groupby(episode).diff().groupby(episode).max()
    last = at.groupby(episode).max()
    # The class's present is not its latest time, since one student's clock may be wrong.
    silence = last.groupby(dataset.students).max().quantile(USUAL, interpolation="lower") - last
    usual = pauses.where(dataset.episodes["finished"]).groupby(dataset.students).max().quantile(USUAL)
    return working & ~(silence > usual).to_numpy()
