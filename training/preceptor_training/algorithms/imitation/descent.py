"""Trains a level's networks until held-out students stop gaining."""

from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from preceptor_training.algorithms.imitation.choices import Choices
from preceptor_training.algorithms.imitation.network import Head, Network
from preceptor_training.algorithms.imitation.occupancy import Occupancy
from preceptor_training.algorithms.imitation.regression import fit_regression
from preceptor_training.algorithms.imitation.settings import NetworkSettings
from preceptor_training.algorithms.scaling import CHUNK_ROWS

BATCH = 128
PATIENCE = 4
DECAY = 0.03
BLENDS = [tenths / 10 for tenths in range(1, 11)]
# A gain in nats a choice that is too small to wait for.
SLIGHT = 2e-4


class Fitted(NamedTuple):
    head: Head
    held_out: Tensor  # logits [clusters, actions, rows], each by the member that never saw the student


def fit_pooled(levels: list[Choices], settings: NetworkSettings, occupancy_weight: float) -> list[Fitted]:
    """One policy for all students."""
    return [fit_level(level, torch.ones(1, len(level)), settings, occupancy_weight) for level in levels]


def held_out_likelihood(levels: list[Choices], fits: list[Fitted]) -> Tensor:
    """[clusters, rows], with the levels' rows one after the other."""
    return torch.cat([level.log_likelihood(fit.held_out) for level, fit in zip(levels, fits, strict=True)], 1)


def fit_level(
    choices: Choices, responsibilities: Tensor, settings: NetworkSettings, occupancy_weight: float
) -> Fitted:
    """The M-step: each cluster's cross-entropy and occupancy loss, over rows weighted by responsibility."""
    regression = fit_regression(choices, responsibilities)
    network = Network(regression, settings.width)
    inputs, weights = network.inputs(choices.base), responsibilities.T.contiguous()
    targets = weights[:, :, None] * choices.chosen.T[:, None]
    occupancy = Occupancy(network, weights.mean(dim=0))

    def loss(rows: Tensor) -> Tensor:
        logits, energies = network(inputs[rows])
        log_policy = torch.log_softmax(logits.movedim(-1, 0) + choices.closed[:, rows, None], dim=0)
        total = -(log_policy * targets[rows].movedim(-1, 0)).sum() / BATCH
        if occupancy_weight:
            total = total + occupancy_weight * occupancy.loss(energies, weights[rows])
        return total

    network, held_out = descend(choices, responsibilities, network, loss, settings)
    linear = regression.held_out()
    blend = min(BLENDS, key=lambda share: choices.loss(torch.lerp(linear, held_out, share), responsibilities))
    return Fitted(Head(regression, network, blend), torch.lerp(linear, held_out, blend))


def descend(
    choices: Choices,
    responsibilities: Tensor,
    network: Network,
    loss: Callable[[Tensor], Tensor],
    settings: NetworkSettings,
) -> tuple[Network, Tensor]:
    """The best running mean of the network's weights, and its held-out logits.

    `loss` takes a batch of rows for each member.
    """
    folds = [(choices.fold == member).nonzero()[:, 0] for member in range(choices.members)]
    held_rows = pad_sequence(folds, batch_first=True, padding_value=len(choices))
    held_inputs = network.inputs(choices.base)[held_rows.clamp(max=len(choices) - 1)]
    averaged = deepcopy(network).requires_grad_(False)

    def judge() -> tuple[float, tuple[Network, Tensor]]:
        logits = torch.zeros(len(choices) + 1, network.clusters, network.actions)
        logits[held_rows] = torch.cat([averaged(part)[0] for part in held_inputs.split(CHUNK_ROWS, 1)], 1)
        logits = logits[:-1].permute(1, 2, 0).contiguous()
        return choices.loss(logits, responsibilities), (deepcopy(averaged), logits)

    interval = min(max(len(choices) // BATCH, 10), 300)
    optimiser = torch.optim.AdamW(
        network.parameters(), settings.learning_rate, weight_decay=DECAY, fused=True
    )
    (least, best), gained = judge(), 0
    for done in range(0, settings.updates, interval):
        count = min(interval, settings.updates - done)
        for rows in torch.multinomial(choices.training + 1e-30, count * BATCH, True).split(BATCH, dim=1):
            optimiser.zero_grad()
            loss(rows).backward()
            optimiser.step()
            for mean, current in zip(averaged.parameters(), network.parameters(), strict=True):
                mean.lerp_(current.detach(), 1 / max(10, done / 5))
        held_loss, judged = judge()
        gained = done if held_loss < least - SLIGHT else gained
        if held_loss < least:
            least, best = held_loss, judged
        if done >= max(PATIENCE * interval + gained, 1.4 * gained):
            break
    return best
