"""The world model's losses from section 2 of the paper. Each is a mean over the rows of a batch."""

import torch
from torch import Tensor

from preceptor_training.algorithms.mtl_bim.networks import Gaussian

DECODER_VARIANCE = 0.5  # for features of variance one
BISIMULATION_DISCOUNT = 0.9  # the paper's c


def vae_loss(scaled: Tensor, decoded: Tensor, posterior: Gaussian) -> Tensor:
    """L_VAE = -E_q[log p(o | s)] + KL(q(s | o), N(0, I)), divided by the number of features."""
    reconstruction = (scaled - decoded).square().sum(dim=1) / (2 * DECODER_VARIANCE)
    kl = ((posterior.mean.square() + posterior.std.square() - 1) / 2 - posterior.std.log()).sum(dim=1)
    return (reconstruction + kl).mean() / scaled.shape[1]


def transition_loss(prior: Gaussian, next_latent: Tensor) -> Tensor:
    """L_P = -log p(s' | h, s, a), which at unit variance is the paper's ||s' - P(s, a)||^2 / 2.

    The target is detached, or the encoder would make latents predictable by making them constant.
    """
    errors = ((next_latent.detach() - prior.mean) / prior.std).square() / 2 + prior.std.log()
    return errors.sum() / max(errors.numel(), 1)


def masked_mse(errors: Tensor, known: Tensor) -> Tensor:
    """Return the mean square of the known errors. On rewards it is the paper's L_R, without the 1/2."""
    return (errors.square() * known).sum() / known.sum().clamp(min=1)


def bisimulation_metric(rewards: Tensor, priors: Gaussian, both_allow: Tensor) -> Tensor:
    """d(s_i, s_j) = max over a of (1 - c) * |R(s_i, a) - R(s_j, a)| + c * W_1(P(s_i, a), P(s_j, a)).

    This is the paper's Definition 2, over the actions that both states allow. Inputs are [2, pairs, actions],
    and the priors have latents last. W_1 is replaced by an upper bound that comes from coupling the Gaussians
    by their quantiles, and is averaged over latents.
    """
    wasserstein = priors.mean.diff(dim=0).abs() + (2 / torch.pi) ** 0.5 * priors.std.diff(dim=0).abs()
    distance = torch.lerp(rewards.diff(dim=0).abs(), wasserstein.mean(dim=-1), BISIMULATION_DISCOUNT)
    return (distance[0] * both_allow).amax(dim=1)


def bisimulation_loss(latents: Tensor, distance: Tensor, comparable: Tensor) -> Tensor:
    """L_bisim = (||s_i - s_j||_1 / size - d(s_i, s_j))^2, for latents [2, pairs, size].

    The paper prints it unsquared, which is not least where the two agree. Zhang et al. (2021) square it.
    """
    return masked_mse(latents.diff(dim=0)[0].abs().mean(dim=1) - distance.detach(), comparable)
