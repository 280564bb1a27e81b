"""A VAE for each tutor, and the networks that all share. Actions are numbered across tutors, by name."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from preceptor.core.columns import LEVELS, PROBLEM
from preceptor_training.algorithms.mtl_bim.settings import Settings
from preceptor_training.algorithms.policy_module import masked_log_softmax
from preceptor_training.algorithms.reinforcement.advantages import centre
from preceptor_training.stats.pca import principal_axes

BOUND = 4  # on every latent


class Gaussian(NamedTuple):
    mean: Tensor
    spread: Tensor

    def sample(self) -> Tensor:
        return self.mean + self.spread * torch.randn_like(self.mean)


class State(NamedTuple):
    """A decision as the shared networks see it. `memory` has taken in the current problem's latent."""

    latent: Tensor
    memory: Tensor
    previous: Tensor  # one-hot: the last problem's action for a problem, the last action for a step
    time: Tensor  # problems so far, over the tutor's usual number
    level: Tensor
    tutor: Tensor  # one-hot
    allowed: Tensor

    def __call__(self, rows: Tensor) -> "State":
        return State(*(part[rows] for part in self))

    def context(self) -> Tensor:
        return torch.cat([self.previous, 3 * self.time[:, None] - 1.5, self.tutor], dim=1)

    def vector(self) -> Tensor:
        return torch.cat([self.latent, self.memory, self.context(), self.level[:, None].float()], dim=1)


def joined(states: list[State]) -> State:
    return State(*map(torch.cat, zip(*states, strict=True)))


def bounded(latent: Tensor) -> Tensor:
    return BOUND * torch.tanh(latent / BOUND)


def network(inputs: int, width: int, outputs: int, depth: int = 1) -> nn.Sequential:
    """It starts at zero: an untrained head prefers no action."""
    hidden = [
        part for size in [inputs] + [width] * (depth - 1) for part in (nn.Linear(size, width), nn.SiLU())
    ]
    last = nn.Linear(width, outputs)
    nn.init.zeros_(last.weight), nn.init.zeros_(last.bias)
    return nn.Sequential(*hidden, last)


class VAE(nn.Module):
    """It starts as principal components, which a few hundred updates would not find."""

    def __init__(self, scaled: Tensor, settings: Settings) -> None:
        super().__init__()
        features, latents = scaled.shape[1], settings.latents
        axes, variances = (torch.tensor(part[..., :latents]) for part in principal_axes(scaled.numpy()))
        spread, spare = variances.sqrt().clamp(min=0.7), (0, latents - len(variances))
        self.axes, self.loadings = (nn.functional.pad(part, spare) for part in (axes / spread, axes * spread))
        self.damping = min(2 / features**0.5, 1)  # Adam moves every weight alike, however many there are
        self.turn = nn.Parameter(torch.zeros(features, latents))
        self.encoder = network(features, settings.width // 2, latents)
        self.log_spread = nn.Parameter(torch.full((latents,), -2.0))
        self.decoder = network(latents, settings.width // 2, features)

    def encode(self, scaled: Tensor) -> Tensor:
        return bounded(scaled @ (self.axes + self.damping * self.turn) + self.encoder(self.damping * scaled))

    def decode(self, latent: Tensor) -> Tensor:
        return latent @ self.loadings.T + self.decoder(latent)


class Verdict(NamedTuple):
    """For each action. Rewards and doubts are in units of the level's typical reward."""

    reward: Tensor
    doubt: Tensor
    log_anchor: Tensor


class Shared(nn.Module):
    def __init__(self, actions: int, tutors: int, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        seen = settings.latents + actions + 1 + tutors
        state, width = seen + settings.memory + 1, settings.width
        self.cell = nn.GRUCell(seen, settings.memory)
        self.transition = network(state + actions, width, len(LEVELS) * 2 * settings.latents)
        self.reward = network(state, width, len(LEVELS) * len(Verdict._fields) * actions, depth=2)
        self.value = network(state, width, len(LEVELS), depth=2)
        self.actor = network(state, width // 2, len(LEVELS) * actions)

    def remember(self, seen: Tensor, memory: Tensor) -> Tensor:
        """The deterministic half of the recurrent state-space model. It advances once a problem."""
        return self.cell(seen, memory) if self.settings.world_model else memory

    def expect(self, state: State, action: Tensor, level: Tensor) -> Gaussian:
        """Its stochastic half: the latent of the next decision at `level`, after a one-hot action."""
        shift, log_spread = _head(self.transition(torch.cat([state.vector(), action], dim=1)), level).chunk(
            2, 1
        )
        return Gaussian(0.7 * state.latent + shift, 0.05 + 0.6 * log_spread.clamp(max=1.5).exp())

    def judge(self, state: State) -> Verdict:
        reward, doubt, logits = _head(self.reward(state.vector()), state.level).chunk(3, dim=1)
        return Verdict(reward, doubt, masked_log_softmax(3 * logits, state.allowed))

    def worth(self, state: State) -> Tensor:
        return 3 * _head(self.value(state.vector()), state.level)[:, 0]

    def ahead(self, state: State) -> Tensor:
        """The actor's own part: what each action is worth beyond its reward."""
        return _head(self.actor(state.vector()), state.level)

    def act(self, state: State, sharpness: Tensor) -> tuple[Tensor, Tensor]:
        """The actor's logits, and the rewards that it goes by: less the ensemble's disagreement.

        Anchor * exp(sharpness * Q) is the policy that maximises Q - KL(policy, anchor) / sharpness.
        """
        verdict = self.judge(state)
        reward = verdict.reward - self.settings.pessimism * verdict.doubt
        return verdict.log_anchor + sharpness[:, None] * (reward + self.ahead(state)), (
            centre(reward, verdict.log_anchor.exp()) if self.settings.redistribute else reward
        )


def _head(outputs: Tensor, level: Tensor) -> Tensor:
    problem, step = outputs.chunk(2, dim=1)
    return torch.where((level == PROBLEM)[:, None], problem, step)
