"""`airl`: an offline variant of adversarial inverse reinforcement learning (Fu et al., 2018).

D = exp f / (exp f + pi), and the reward is log D - log(1 - D) = f(s, a) - log pi(a | s). A log holds no next
state for an action that was not taken, so f is the advantage itself, not split into reward and shaping.
"""

from collections.abc import Sequence

from torch import Tensor

from preceptor_training.algorithms.imitation.adversarial import train_adversarially
from preceptor_training.algorithms.imitation.settings import NetworkSettings
from preceptor_training.algorithms.interface import Trained
from preceptor_training.data.dataset import Dataset

Settings = NetworkSettings


def _game(advantages: Tensor, log_policy: Tensor) -> tuple[Tensor, Tensor]:
    return advantages - log_policy, advantages - log_policy


def train(datasets: Sequence[Dataset], settings: Settings, seed: int) -> Trained:
    return train_adversarially(datasets, settings, seed, _game)
