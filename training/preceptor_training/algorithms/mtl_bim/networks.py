"""The world model's networks. Each domain has its own VAE, and all domains share the rest.

    encoder, decoder           s_t ~ q(s_t | o_t),  o_t = dec(s_t)      VAE.encode, VAE.decode
    deterministic state model  h_t = f(h_{t-1}, s_t, a_{t-1})           RSSM.advance
    stochastic state model     s_{t+1} ~ p(s_{t+1} | h_t, s_t, a_t)     RSSM.transition
    reward model               r_t = R(h_t, s_t, a_t)                   RewardModel

The paper's h_t comes before s_t. Ours has already taken in the current problem's s_t, and advances only once
a problem.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from preceptor.core.columns import LEVELS, PROBLEM
from preceptor_training.algorithms.mtl_bim.settings import Settings
from preceptor_training.algorithms.policy_module import masked_log_softmax
from preceptor_training.stats.pca import principal_axes

LATENT_BOUND = 4


class Gaussian(NamedTuple):
    """A normal distribution with diagonal covariance."""

    mean: Tensor
    std: Tensor


class ModelState(NamedTuple):
    """The RSSM's state at a decision, with the context that is known without a model."""

    latent: Tensor  # the stochastic state s
    recurrent: Tensor  # the deterministic state h
    previous_action: Tensor  # one-hot
    time: Tensor
    level: Tensor
    domain: Tensor  # one-hot
    allowed: Tensor

    def take(self, rows: Tensor) -> "ModelState":
        return ModelState(*(part[rows] for part in self))

    def context(self) -> Tensor:
        return torch.cat([self.previous_action, 3 * self.time[:, None] - 1.5, self.domain], dim=1)

    def recurrent_input(self) -> Tensor:
        return torch.cat([self.latent, self.context()], dim=1)

    def features(self) -> Tensor:
        return torch.cat([self.latent, self.recurrent, self.context(), self.level[:, None].float()], dim=1)


def concatenate(states: Iterable[ModelState]) -> ModelState:
    return ModelState(*map(torch.cat, zip(*states, strict=True)))


def mlp(inputs: int, width: int, outputs: int, depth: int = 1) -> nn.Sequential:
    """Return a multilayer perceptron whose output starts at zero, so that untrained it prefers no action."""
    sizes = [inputs] + [width] * (depth - 1)
    hidden = [part for size in sizes for part in (nn.Linear(size, width), nn.SiLU())]
    last = nn.Linear(width, outputs)
    nn.init.zeros_(last.weight), nn.init.zeros_(last.bias)
    return nn.Sequential(*hidden, last)


class TwoLevelMLP(nn.Module):
    """An MLP with one output head for problems and another for steps."""

    def __init__(self, inputs: int, width: int, outputs: int, depth: int = 1) -> None:
        super().__init__()
        self.layers = mlp(inputs, width, len(LEVELS) * outputs, depth)

    def forward(self, inputs: Tensor, level: Tensor) -> Tensor:
        problem, step = self.layers(inputs).chunk(2, dim=1)
        return torch.where((level == PROBLEM)[:, None], problem, step)


class VAE(nn.Module):
    """One domain's variational autoencoder. It starts as PCA, which a few hundred updates would not find."""

    def __init__(self, scaled: Tensor, settings: Settings) -> None:
        super().__init__()
        features, latents = scaled.shape[1], settings.latents
        axes, variances = (torch.tensor(part[..., :latents]) for part in principal_axes(scaled.numpy()))
        std, padding = variances.sqrt().clamp(min=0.7), (0, latents - len(variances))
        self.axes, self.loadings = (nn.functional.pad(part, padding) for part in (axes / std, axes * std))
        # Adam moves every weight equally far, so without this a wide input would move the latent further.
        self.input_scale = min(2 / features**0.5, 1)
        self.axes_offset = nn.Parameter(torch.zeros(features, latents))
        self.encoder = mlp(features, settings.width // 2, latents)
        self.log_std = nn.Parameter(torch.full((latents,), -2.0))
        self.decoder = mlp(latents, settings.width // 2, features)

    def encode(self, scaled: Tensor) -> Gaussian:
        """Return the posterior q(s | o)."""
        linear = scaled @ (self.axes + self.input_scale * self.axes_offset)
        mean = linear + self.encoder(self.input_scale * scaled)
        return Gaussian(LATENT_BOUND * torch.tanh(mean / LATENT_BOUND), self.log_std.exp())

    def decode(self, latent: Tensor) -> Tensor:
        return latent @ self.loadings.T + self.decoder(latent)


class RSSM(nn.Module):
    """The recurrent state-space model (Hafner et al., 2019)."""

    def __init__(self, actions: int, domains: int, settings: Settings) -> None:
        super().__init__()
        inputs, self.enabled = settings.latents + actions + 1 + domains, settings.world_model
        self.state_size = inputs + settings.memory + 1  # the width of ModelState.features
        self.cell = nn.GRUCell(inputs, settings.memory)
        self.prior = TwoLevelMLP(self.state_size + actions, settings.width, 2 * settings.latents)

    def advance(self, inputs: Tensor, recurrent: Tensor) -> Tensor:
        """Return the deterministic state after a problem's `recurrent_input`."""
        return self.cell(inputs, recurrent) if self.enabled else recurrent

    def transition(self, state: ModelState, action: Tensor, level: Tensor) -> Gaussian:
        """Return the prior over the latent of the next decision at `level`, after a one-hot action."""
        shift, log_std = self.prior(torch.cat([state.features(), action], dim=1), level).chunk(2, dim=1)
        return Gaussian(0.7 * state.latent + shift, 0.05 + 0.6 * log_std.clamp(max=1.5).exp())

    def observe(self, state: ModelState, sequence: Tensor, position: Tensor) -> ModelState:
        """Fill in the deterministic states of real decisions, by unrolling over each sequence's problems.

        `position` counts the problems up to and including each decision, so a step gets its problem's state.
        """
        problem, inputs, sequences = state.level == PROBLEM, state.recurrent_input(), int(sequence.max()) + 1
        padded = torch.zeros(int(position.max()), sequences, inputs.shape[1])
        recurrent = [torch.zeros(sequences, self.cell.hidden_size)]
        for problems in padded.index_put((position[problem] - 1, sequence[problem]), inputs[problem]):
            recurrent.append(self.advance(problems, recurrent[-1]))
        return state._replace(recurrent=torch.stack(recurrent)[position, sequence])

    def imagine(
        self, state: ModelState, action: Tensor, noise: Tensor, level: int, time: Tensor, allowed: Tensor
    ) -> ModelState:
        """Sample the state of the next decision at `level`, whose time and allowed actions are given.

        `noise` is standard normal. Passing it in lets several actions be compared on common random numbers.
        """
        taken, levels = torch.eye(allowed.shape[1])[action], torch.full_like(action, level)
        prior = self.transition(state, taken, levels)
        latent = (prior.mean + prior.std * noise).clamp(-LATENT_BOUND, LATENT_BOUND)
        after = ModelState(latent, state.recurrent, taken, time, levels, state.domain, allowed)
        if level == PROBLEM:
            return after._replace(recurrent=self.advance(after.recurrent_input(), state.recurrent))
        return after


class RewardModel(nn.Module):
    """Predicts every action's reward. Its two other outputs are our own."""

    def __init__(self, state_size: int, actions: int, width: int) -> None:
        super().__init__()
        self.network = TwoLevelMLP(state_size, width, 3 * actions, depth=2)

    def forward(self, state: ModelState) -> tuple[Tensor, Tensor, Tensor]:
        """Return the rewards, their posterior standard deviations, and the log of the reference policy."""
        reward, std, logits = self.network(state.features(), state.level).chunk(3, dim=1)
        return reward, std, masked_log_softmax(3 * logits, state.allowed)
