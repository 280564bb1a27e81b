"""The alternating updates that `gail` and `airl` share.

    discriminator:  maximise  E_demonstrated log D(s, a) + E_pi log(1 - D(s, a))
    policy:         maximise  E_pi reward(s, a)

There is no environment to roll out in, so the policy acts on the logged states alone, and expectations over
its actions are taken exactly.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import softplus

from preceptor_training.algorithms.imitation.ard_regression import fit_regression
from preceptor_training.algorithms.imitation.choices import Choices
from preceptor_training.algorithms.imitation.ensemble import LevelFit, MlpEnsemble, train_ensemble
from preceptor_training.algorithms.imitation.imitator import ImitationSettings

# From the discriminator's output f(s, a) and log pi(a | s), it returns logit D(s, a) and the reward.
Objective = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
# The policy learns more slowly than the discriminator, or the two oscillate.
POLICY_LEARNING_RATE_RATIO = 0.2


def fit(choices: Choices, settings: ImitationSettings, objective: Objective) -> LevelFit:
    regression = fit_regression(choices)
    policy, discriminator = MlpEnsemble(regression, settings.width), MlpEnsemble(regression, settings.width)
    inputs = policy.inputs(choices.states)
    optimiser = torch.optim.Adam(discriminator.parameters(), settings.learning_rate, fused=True)

    def policy_loss(batch: Tensor) -> Tensor:
        """Update the discriminator, and return the policy's loss. Tensors are [actions, members, rows]."""
        f, logits = (network(inputs[batch])[0][:, :, 0].movedim(-1, 0) for network in (discriminator, policy))
        log_policy = torch.log_softmax(logits + choices.mask[:, batch], dim=0)
        logit_d, reward = objective(f, log_policy.detach())
        loss = choices.chosen[:, batch] * softplus(-logit_d) + log_policy.detach().exp() * softplus(logit_d)
        optimiser.zero_grad()
        loss.sum(dim=(0, 1)).mean().backward()
        optimiser.step()
        return -(log_policy.exp() * reward.detach()).sum(dim=(0, 1)).mean()

    slower = settings.model_copy(
        update={"learning_rate": POLICY_LEARNING_RATE_RATIO * settings.learning_rate}
    )
    # The regression is fitted by cloning, so here it only scales the inputs and has no share in the policy.
    return train_ensemble(policy, regression, policy_loss, slower, network_shares=(1.0,))
