"""`cql-t`: `cql` on a return that also counts time. z standardises, and NLG is normalised learning gain.

    return = z(NLG) - time_weight * z(log training time)

The loss is `cql`'s.
"""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from preceptor.core.errors import InvalidInput
from preceptor.core.rewards import nlg
from preceptor_training.algorithms.interface import Trained
from preceptor_training.algorithms.reinforcement import cql
from preceptor_training.algorithms.reinforcement.experience import Experience, collect
from preceptor_training.algorithms.reinforcement.q_learning import fit_q_network
from preceptor_training.algorithms.reinforcement.returns import standardise_returns
from preceptor_training.data.dataset import Dataset
from preceptor_training.data.influence import winsorise


class Settings(cql.Settings):
    time_weight: float = Field(0.5, ge=0, le=100, description="The cost of a standard deviation of log time")


def timed_rewards(dataset: Dataset, time_weight: float) -> np.ndarray:
    """Return each episode's reward. Where there are no test scores, the tutor's own reward replaces NLG."""
    episodes = dataset.episodes
    gain = nlg(episodes["pretest"].to_numpy(), episodes["posttest"].to_numpy())
    gain = episodes["reward"].to_numpy() if np.isnan(gain).all() else gain
    gain = standardise_returns(dataset, gain).values
    minutes = episodes["training_minutes"].to_numpy()
    timed = (minutes > 0) & ~np.isnan(gain)
    if not timed.any():
        raise InvalidInput(
            f"cql-t needs training_minutes, and no rewarded episode of {dataset.tutor.name} has them; use cql"
        )
    time = winsorise(np.log(np.where(timed, minutes, np.nan)), dataset.students)
    return gain - time_weight * (time - np.nanmean(time)) / (np.nanstd(time) + 1e-9)


def train(datasets: Sequence[Dataset], settings: Settings, seed: int) -> Trained:
    shortened = (dataset.without_forced_steps() for dataset in datasets)
    experiences = (Experience(each, seed, timed_rewards(each, settings.time_weight)) for each in shortened)
    return collect(fit_q_network(experience, settings) for experience in experiences)
