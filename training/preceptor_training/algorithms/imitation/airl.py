"""`airl`: an offline variant of adversarial inverse reinforcement learning.

    D(s, a) = exp f(s, a) / (exp f(s, a) + pi(a | s))
    reward  = log D - log(1 - D) = f(s, a) - log pi(a | s)        eq. 9 of Islam et al. (2024)

A log holds no next state for an action that was not taken, so f is the advantage itself, and is not split
into a reward and a shaping term. `adversarial` has the two updates.

Fu, Luo and Levine (2018), "Learning Robust Rewards with Adversarial Inverse Reinforcement Learning".
"""

from collections.abc import Sequence

from torch import Tensor

from preceptor_training.algorithms.imitation import adversarial
from preceptor_training.algorithms.imitation.imitator import ImitationSettings, imitate
from preceptor_training.algorithms.interface import Trained
from preceptor_training.data.dataset import Dataset

Settings = ImitationSettings


def train(datasets: Sequence[Dataset], settings: Settings, seed: int) -> Trained:
    def objective(f: Tensor, log_policy: Tensor) -> tuple[Tensor, Tensor]:
        """Return logit D and the reward."""
        return f - log_policy, f - log_policy

    return imitate(datasets, settings, seed, lambda choices: adversarial.fit(choices, settings, objective))
