"""What learners that estimate advantages share: how actions are coded, and how boldly to act on estimates."""

import torch
from scipy.linalg import helmert
from torch import Tensor

from preceptor_training.algorithms.reinforcement.experience import Experience
from preceptor_training.algorithms.reinforcement.settings import AdvantageSettings


def contrasts(allowed: Tensor) -> Tensor:
    """[actions, contrasts]: orthonormal differences among the actions that are ever open."""
    open_ = allowed.any(dim=0)
    coding = torch.zeros(len(open_), int(open_.sum()) - 1)
    coding[open_] = torch.tensor(helmert(int(open_.sum())).T, dtype=torch.float32)
    return coding


def centre(values: Tensor, probabilities: Tensor) -> Tensor:
    return values - (values * probabilities).sum(dim=-1, keepdim=True)


def temperature(
    mean: Tensor, draws: Tensor, allowed: Tensor, experience: Experience, settings: AdvantageSettings
) -> float:
    """The t in policy = anchor * exp(advantage / t), from advantages [rows, actions] and their draws.

    Caution makes a typical lead in logits (signal / doubt)^2 / caution: none without evidence. The
    KL penalty is there because advantages hold only near the logging policy, however well they are known.
    """
    even = allowed / allowed.sum(dim=1, keepdim=True)
    signal, doubt = (float((centre(values, even).square() * even).mean()) for values in (mean, draws - mean))
    price = settings.kl_penalty * experience.share(min(experience.levels))
    return price + settings.caution * doubt**2 / (signal**1.5 + 1e-27) + 1e-6
