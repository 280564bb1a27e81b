"""`gail`: an offline variant of generative adversarial imitation learning (Ho and Ermon, 2016).

D(s, a) = sigmoid(f(s, a)), and the policy's reward is -log(1 - D) - entropy * log pi(a | s).
"""

from collections.abc import Sequence

from pydantic import Field
from torch import Tensor
from torch.nn.functional import softplus

from preceptor_training.algorithms.imitation.adversarial import train_adversarially
from preceptor_training.algorithms.imitation.settings import NetworkSettings
from preceptor_training.algorithms.interface import Trained
from preceptor_training.data.dataset import Dataset


class Settings(NetworkSettings):
    entropy: float = Field(0.01, ge=0, le=100, description="Weight of the policy's entropy")


def train(datasets: Sequence[Dataset], settings: Settings, seed: int) -> Trained:
    def game(outputs: Tensor, log_policy: Tensor) -> tuple[Tensor, Tensor]:
        return outputs, softplus(outputs) - settings.entropy * log_policy

    return train_adversarially(datasets, settings, seed, game)
