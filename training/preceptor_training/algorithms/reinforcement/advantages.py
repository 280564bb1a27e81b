"""The KL-regularised policy that `linear` and `mtl-bim` make of their estimated advantages A.

    pi(a | s) = reference(a | s) * exp(A(s, a) / temperature) / Z(s)

It maximises E_pi[A] - temperature * KL(pi, reference), as in advantage-weighted regression (Peng et al.,
2019). The reference policy is `Experience.reference_policy`. The rule that sets the temperature is our own.
"""

import torch
from pydantic import Field
from scipy.linalg import helmert
from torch import Tensor

from preceptor_training.algorithms.reinforcement.experience import Experience, LearnerSettings


class AdvantageSettings(LearnerSettings):
    """The two settings that make up the temperature."""

    caution: float = Field(0.4, ge=0, le=1e6, description="How closely weak evidence keeps to the log")
    kl_penalty: float = Field(
        0.1, ge=0, le=1e6, description="The cost of a nat from the log at every problem, in return SDs"
    )


def helmert_contrasts(allowed: Tensor) -> Tensor:
    """Return orthonormal contrasts among the actions that are ever allowed, as [actions, contrasts]."""
    used = allowed.any(dim=0)
    contrasts = torch.zeros(len(used), int(used.sum()) - 1)
    contrasts[used] = torch.tensor(helmert(int(used.sum())).T, dtype=torch.float32)
    return contrasts


def uniform_policy(allowed: Tensor) -> Tensor:
    return allowed / allowed.sum(dim=1, keepdim=True)


def centre(values: Tensor, policy: Tensor) -> Tensor:
    """Return action values less their mean under `policy`, which makes them advantages over it."""
    return values - (values * policy).sum(dim=-1, keepdim=True)


def temperature(
    mean: Tensor, draws: Tensor, allowed: Tensor, experience: Experience, settings: AdvantageSettings
) -> float:
    """Return the temperature, from the posterior mean [rows, actions] and draws of the advantages.

        temperature = kl_penalty * decision_weight + caution * variance^2 / signal^1.5

    `signal` is the mean square of the posterior mean, and `variance` is the mean posterior variance. The
    first term is there because advantages hold only near the logging policy. The second limits a typical
    advantage in logits to (signal / variance)^2 / caution, which is zero without evidence.
    """
    uniform = uniform_policy(allowed)
    signal, variance = (float((centre(each, uniform) ** 2 * uniform).mean()) for each in (mean, draws - mean))
    kl_weight = settings.kl_penalty * experience.decision_weight(experience.top_level)
    return kl_weight + settings.caution * variance**2 / (signal**1.5 + 1e-27) + 1e-6
