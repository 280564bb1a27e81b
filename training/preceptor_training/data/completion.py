"""Which episodes ran to their end, so that their totals can be compared."""

import pandas as pd

from preceptor_training.data.dataset import Dataset


def is_complete(episodes: pd.DataFrame) -> pd.Series:
    """Mark the episodes that the tutor finished, or that have a posttest."""
    return episodes["finished"] | episodes["posttest"].notna()


def complete_outcomes(dataset: Dataset) -> pd.DataFrame:
    """Give `dataset.episodes`, with NaN for a time or a sum of rewards that covers part of an episode."""
    episodes = dataset.episodes
    return episodes.assign(
        training_minutes=episodes["training_minutes"].where(is_complete(episodes)),
        reward=episodes["reward"].where(episodes["finished"] | (dataset.tutor.reward != "logged")),
    )
