"""The policy class of every imitation learner: an ensemble of small networks, blended with a regression.

Each member holds out one fold of students, so early stopping and the blend are chosen on unseen students.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from preceptor_training.algorithms.imitation.ard_regression import ArdRegression, evaluate_terms
from preceptor_training.algorithms.imitation.choices import Choices
from preceptor_training.algorithms.interface import BaseSettings
from preceptor_training.algorithms.scaling import CHUNK_ROWS

BATCH, WEIGHT_DECAY = 128, 0.03
PATIENCE, MIN_IMPROVEMENT = 4, 2e-4  # validations, and nats a choice
INITIAL_SCALE, INPUT_VARIANCE = 0.35, 8.0
NETWORK_SHARES = tuple(tenths / 10 for tenths in range(1, 11))


class EnsembleSettings(BaseSettings):
    width: int = Field(64, ge=1, le=1024, description="Units in each of the two hidden layers")
    updates: int = Field(10_000, ge=0, description="The most network updates; early stopping may end sooner")
    learning_rate: float = Field(0.01, gt=0, le=1)


class MlpEnsemble(nn.Module):
    """Each member has a tanh and an ELU layer, then logits and an energy for each cluster.

    Inputs are scaled by their relevance in the regression, so that irrelevant ones are learnt last.
    """

    def __init__(self, regression: ArdRegression, width: int) -> None:
        super().__init__()
        members, self.clusters, self.actions, _ = regression.weights.shape
        self.columns, self.input_scale = _relevant_columns(regression)
        outputs = self.clusters * (self.actions + 1)
        self.weights = nn.ParameterList(
            [
                torch.randn(members, len(self.columns), width) * INITIAL_SCALE,
                torch.randn(members, width, width) / width**0.5,
                torch.zeros(members, width, outputs),
            ]
        )
        self.biases = nn.ParameterList([torch.zeros(members, 1, size) for size in (width, width, outputs)])

    def inputs(self, states: Tensor) -> Tensor:
        return states.index_select(1, self.columns)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return logits [members, rows, clusters, actions] and energies [members, rows, clusters]."""
        hidden = torch.tanh((inputs * self.input_scale) @ self.weights[0] + self.biases[0])
        hidden = nn.functional.elu(hidden @ self.weights[1] + self.biases[1])
        outputs = (hidden @ self.weights[2] + self.biases[2]).unflatten(-1, (self.clusters, self.actions + 1))
        return outputs[..., :-1], outputs[..., -1]


def _relevant_columns(regression: ArdRegression) -> tuple[Tensor, Tensor]:
    """Return the encoder's columns that the networks read, and a scale for each."""
    states, features = regression.choices.states, regression.choices.encoder.features
    relevance = torch.zeros(states.shape[1])
    for side in regression.terms.T[:2]:
        relevance.index_add_(0, side, regression.relevance())
    # Each feature enters as its rank or its z-score. Ranking makes linear decision boundaries nonlinear, so
    # the z-score is used if it is over half as relevant.
    ranks, z_scores = relevance[-2 * features :].chunk(2)
    use_z_score = z_scores > ranks / 2
    relevance[-2 * features :] = (ranks + z_scores).repeat(2) * torch.cat([~use_z_score, use_z_score])
    relevance = (relevance * states.var(dim=0, correction=0)) ** 1.5 + 1e-30
    columns = (relevance >= relevance.max() / 1000).nonzero()[:, 0]
    return columns, (INPUT_VARIANCE * relevance[columns] / relevance.sum()).sqrt()


class BlendedLogits(nn.Module):
    """Maps raw features to logits [rows, clusters, tutor's actions], averaged over the members."""

    def __init__(self, regression: ArdRegression, network: MlpEnsemble, network_share: float) -> None:
        super().__init__()
        self.encoder, self.actions = regression.choices.encoder, regression.choices.actions
        self.terms, self.network, self.network_share = regression.terms, network, network_share
        self.weights = regression.weights.mean(dim=0).flatten(0, 1).T.contiguous()

    def forward(self, features: Tensor) -> Tensor:
        states = self.encoder(features)
        linear = (evaluate_terms(states, self.terms) @ self.weights).unflatten(1, (self.network.clusters, -1))
        nonlinear = self.network(self.network.inputs(states))[0].mean(dim=0)
        return torch.lerp(linear, nonlinear, self.network_share) @ self.actions


class LevelFit(NamedTuple):
    """The trained model of one level."""

    choices: Choices
    model: BlendedLogits
    out_of_fold: Tensor  # logits [clusters, actions, rows]


def held_out_likelihood(fits: list[LevelFit]) -> Tensor:
    """Return out-of-fold log likelihoods [clusters, rows], with the levels' rows one after the other."""
    return torch.cat([fit.choices.log_likelihood(fit.out_of_fold) for fit in fits], dim=1)


def mean_log_loss(fits: list[LevelFit]) -> float:
    return -float(held_out_likelihood(fits).mean())


def train_ensemble(
    network: MlpEnsemble,
    regression: ArdRegression,
    loss: Callable[[Tensor], Tensor],
    settings: EnsembleSettings,
    network_shares: tuple[float, ...] = NETWORK_SHARES,
) -> LevelFit:
    """Minimise `loss` with AdamW, Polyak averaging and early stopping, then choose the blend.

    `loss` takes a batch of row numbers for each member.
    """
    choices, averaged = regression.choices, deepcopy(network).requires_grad_(False)
    folds = [(choices.fold == member).nonzero()[:, 0] for member in range(choices.members)]
    held_rows = pad_sequence(folds, batch_first=True, padding_value=len(choices))
    held_inputs = network.inputs(choices.states)[held_rows.clamp(max=len(choices) - 1)]

    def out_of_fold(model: MlpEnsemble) -> Tensor:
        # The extra last row takes the padding.
        logits = torch.zeros(len(choices) + 1, model.clusters, model.actions)
        logits[held_rows] = torch.cat([model(part)[0] for part in held_inputs.split(CHUNK_ROWS, 1)], dim=1)
        return logits[:-1].permute(1, 2, 0).contiguous()

    optimiser = torch.optim.AdamW(
        network.parameters(), settings.learning_rate, weight_decay=WEIGHT_DECAY, fused=True
    )
    interval = min(max(len(choices) // BATCH, 10), 300)
    best, best_loss, improved_at = deepcopy(averaged), choices.log_loss(out_of_fold(averaged)), 0
    for step in range(0, settings.updates, interval):
        count = min(interval, settings.updates - step)
        for batch in torch.multinomial(choices.training + 1e-30, count * BATCH, True).split(BATCH, dim=1):
            optimiser.zero_grad()
            loss(batch).backward()
            optimiser.step()
            for mean, current in zip(averaged.parameters(), network.parameters(), strict=True):
                mean.lerp_(current.detach(), 1 / max(10, step / 5))
        held_loss = choices.log_loss(out_of_fold(averaged))
        improved_at = step if held_loss < best_loss - MIN_IMPROVEMENT else improved_at
        if held_loss < best_loss:
            best, best_loss = deepcopy(averaged), held_loss
        if step >= max(improved_at + PATIENCE * interval, 1.4 * improved_at):
            break

    linear, nonlinear = regression.out_of_fold(), out_of_fold(best)
    share = min(network_shares, key=lambda share: choices.log_loss(linear.lerp(nonlinear, share)))
    return LevelFit(choices, BlendedLogits(regression, best, share), linear.lerp(nonlinear, share))
