"""Offline adversarial imitation: a discriminator tells demonstrated actions from the policy's.

There is no environment to roll out in, so the policy acts on the logged states alone, and expectations over
its actions are taken exactly.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import softplus

from preceptor_training.algorithms.imitation.choices import Choices, gather_choices
from preceptor_training.algorithms.imitation.demonstrations import Demonstrations
from preceptor_training.algorithms.imitation.descent import Fitted, descend
from preceptor_training.algorithms.imitation.learning import Learnt, imitate, one_strategy
from preceptor_training.algorithms.imitation.network import Head, Network
from preceptor_training.algorithms.imitation.regression import fit_regression
from preceptor_training.algorithms.imitation.settings import NetworkSettings
from preceptor_training.algorithms.interface import Trained
from preceptor_training.data.dataset import Dataset

# From the discriminator's outputs and the log policy: the log odds of "demonstrated", and the reward.
Game = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
# The policy learns more slowly than its judge, or the two chase each other in circles.
POLICY_PACE = 0.2


def train_adversarially(
    datasets: Sequence[Dataset], settings: NetworkSettings, seed: int, game: Game
) -> Trained:
    def learn(shown: Demonstrations) -> Learnt:
        levels = gather_choices(shown, seed)
        return one_strategy(shown, levels, [_play(level, settings, game) for level in levels])

    return imitate(datasets, settings, learn)


def _play(choices: Choices, settings: NetworkSettings, game: Game) -> Fitted:
    everyone = torch.ones(1, len(choices))
    # The regression only weighs the networks' inputs, as it does for the other learners.
    regression = fit_regression(choices, everyone)
    policy, judge = Network(regression, settings.width), Network(regression, settings.width)
    inputs = policy.inputs(choices.base)
    optimiser = torch.optim.Adam(judge.parameters(), settings.learning_rate, fused=True)

    def loss(rows: Tensor) -> Tensor:
        outputs, logits = (network(inputs[rows])[0][:, :, 0].movedim(-1, 0) for network in (judge, policy))
        log_policy = torch.log_softmax(logits + choices.closed[:, rows], dim=0)
        odds, reward = game(outputs, log_policy.detach())
        fooled = choices.chosen[:, rows] * softplus(-odds) + log_policy.detach().exp() * softplus(odds)
        optimiser.zero_grad()
        fooled.sum(dim=(0, 1)).mean().backward()
        optimiser.step()
        return -(log_policy.exp() * reward.detach()).sum(dim=(0, 1)).mean()

    slower = settings.model_copy(update={"learning_rate": POLICY_PACE * settings.learning_rate})
    policy, held_out = descend(choices, everyone, policy, loss, slower)
    return Fitted(Head(regression, policy, blend=1), held_out)
