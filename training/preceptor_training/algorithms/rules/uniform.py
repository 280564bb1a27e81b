"""`random`: a uniform draw among the allowed actions, which gives the logs that are best to learn from."""

from collections.abc import Sequence

from preceptor_training.algorithms.interface import BaseSettings, Trained
from preceptor_training.algorithms.rules.rule import Rule
from preceptor_training.data.dataset import Dataset

Settings = BaseSettings


def train(datasets: Sequence[Dataset], settings: Settings, seed: int) -> Trained:
    return Trained({dataset.tutor.name: Rule() for dataset in datasets})
