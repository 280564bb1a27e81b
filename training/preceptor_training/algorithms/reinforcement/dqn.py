"""`dqn`: double DQN on the log, one network for each tutor."""

from collections.abc import Sequence

from preceptor_training.algorithms.interface import Trained
from preceptor_training.algorithms.reinforcement.experience import Experience
from preceptor_training.algorithms.reinforcement.q_learning import QSettings, train_each
from preceptor_training.data.dataset import Dataset

Settings = QSettings


def train(datasets: Sequence[Dataset], settings: Settings, seed: int) -> Trained:
    return train_each((Experience.of(dataset, seed) for dataset in datasets), settings)
