"""The world model's losses, each a mean over the rows of a batch."""

import torch
from torch import Tensor

from preceptor_training.algorithms.mtl_bim.networks import Gaussian

FEATURE_VARIANCE = 0.5  # of the decoder's Gaussian, on features of variance one
DISCOUNT = 0.9  # the c of the bisimulation metric


def vae_loss(scaled: Tensor, decoded: Tensor, posterior: Gaussian) -> Tensor:
    """The negative evidence lower bound, for each feature."""
    misfit = (scaled - decoded).square().sum(dim=1) / (2 * FEATURE_VARIANCE)
    divergence = ((posterior.mean.square() + posterior.spread.square() - 1) / 2 - posterior.spread.log()).sum(
        1
    )
    return (misfit + divergence).mean() / scaled.shape[1]


def transition_loss(expected: Gaussian, following: Tensor) -> Tensor:
    """The target is detached, or the encoder would make latents predictable by making them constant."""
    misfit = ((following.detach() - expected.mean) / expected.spread).square() / 2 + expected.spread.log()
    return misfit.sum() / max(misfit.numel(), 1)


def masked_square(errors: Tensor, known: Tensor) -> Tensor:
    return (errors.square() * known).sum() / known.sum().clamp(min=1)


def bisimulation_distance(rewards: Tensor, following: Gaussian, both_allow: Tensor) -> Tensor:
    """Max over shared actions of (1 - c) * reward gap + c * distance between the next latents' Gaussians.

    Inputs are [2, pairs, actions], with latents last. Coupling the Gaussians by their quantiles gives a
    closed-form bound on their Wasserstein distance under the mean absolute difference.
    """
    apart = following.mean.diff(dim=0).abs() + (2 / torch.pi) ** 0.5 * following.spread.diff(dim=0).abs()
    distance = (1 - DISCOUNT) * rewards.diff(dim=0).abs() + DISCOUNT * apart.mean(dim=-1)
    return (distance[0] * both_allow).amax(dim=1)


def bisimulation_loss(latents: Tensor, distance: Tensor, comparable: Tensor) -> Tensor:
    """(|z_i - z_j| - d)^2 for latents [2, pairs, size]. Unsquared, as printed, it has no minimum."""
    return masked_square(latents.diff(dim=0)[0].abs().mean(dim=1) - distance.detach(), comparable)
