"""`gail`: an offline variant of generative adversarial imitation learning.

    D(s, a) = sigmoid f(s, a)
    reward  = -log(1 - D(s, a)) - entropy * log pi(a | s)

The discriminator D learns to tell demonstrated actions from the policy's, while the policy maximises the
reward. `adversarial` has the two updates. They differ in two ways from eq. 7 and 8 of Islam et al. (2024):

- There D is the probability that a pair is the policy's. Ours is 1 - D, so our reward is minus their cost.
- The policy takes AdamW steps on the one-step reward, in place of a KL-constrained natural gradient step on
  its sum over a roll-out.

Ho and Ermon (2016), "Generative Adversarial Imitation Learning".
"""

from collections.abc import Sequence

from pydantic import Field
from torch import Tensor
from torch.nn.functional import softplus

from preceptor_training.algorithms.imitation import adversarial
from preceptor_training.algorithms.imitation.imitator import ImitationSettings, imitate
from preceptor_training.algorithms.interface import Trained
from preceptor_training.data.dataset import Dataset


class Settings(ImitationSettings):
    entropy: float = Field(0.01, ge=0, le=100, description="Weight of the policy's entropy")


def train(datasets: Sequence[Dataset], settings: Settings, seed: int) -> Trained:
    def objective(f: Tensor, log_policy: Tensor) -> tuple[Tensor, Tensor]:
        """Return logit D and the reward."""
        return f, softplus(f) - settings.entropy * log_policy

    return imitate(datasets, settings, seed, lambda choices: adversarial.fit(choices, settings, objective))
