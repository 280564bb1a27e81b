"""`random`: an even draw among the open actions, which gives the logs that are best to learn from."""

from collections.abc import Sequence

from preceptor_training.algorithms.interface import BaseSettings, Trained
from preceptor_training.algorithms.rules.constant import Preference
from preceptor_training.data.dataset import Dataset

Settings = BaseSettings


def train(datasets: Sequence[Dataset], settings: Settings, seed: int) -> Trained:
    return Trained({dataset.tutor.name: Preference(dataset.tutor) for dataset in datasets})
