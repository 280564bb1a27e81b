"""`bc`: behaviour cloning (Pomerleau, 1991), which is supervised learning on the demonstrated choices.

    minimise  -E log pi(a | s)

Eq. 6 of Islam et al. (2024) is a squared error; this is cross-entropy. With `history=true` the state also
holds counts of the student's earlier choices. EM-EDM sees those too, so that variant is the fair baseline.
"""

from collections.abc import Sequence

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from preceptor.core.columns import POLICY
from preceptor.core.grouping import by_position
from preceptor_training.algorithms.imitation import imitator
from preceptor_training.algorithms.imitation.ard_regression import fit_regression
from preceptor_training.algorithms.imitation.choices import Choices, gather_choices
from preceptor_training.algorithms.imitation.demonstrations import Demonstrations
from preceptor_training.algorithms.imitation.ensemble import (
    LevelFit,
    MlpEnsemble,
    mean_log_loss,
    train_ensemble,
)
from preceptor_training.algorithms.interface import Trained
from preceptor_training.data.dataset import Dataset

# The three counts cover all earlier choices, the recent ones, and the last alone.
DECAYS = torch.tensor([1.0, 0.9, 0.0])[:, None]


class Settings(imitator.ImitationSettings):
    history: bool = Field(False, description="Also see the student's earlier choices")


def train(datasets: Sequence[Dataset], settings: Settings, seed: int) -> Trained:
    if settings.history:
        return imitator.for_each_tutor(datasets, settings, lambda demos: _with_history(demos, settings, seed))
    return imitator.imitate(datasets, settings, seed, lambda choices: fit(choices, settings))


def fit(choices: Choices, settings: imitator.ImitationSettings) -> LevelFit:
    regression = fit_regression(choices)
    network = MlpEnsemble(regression, settings.width)
    inputs = network.inputs(choices.states)

    def loss(batch: Tensor) -> Tensor:
        logits, _ = network(inputs[batch])
        return choices.cross_entropy(logits, batch)

    return train_ensemble(network, regression, loss, settings)


def _with_history(demos: Demonstrations, settings: Settings, seed: int) -> imitator.Imitation:
    fits = [fit(choices, settings) for choices in gather_choices(demos, seed, history_features(demos))]
    return imitator.Imitation(HistoryModule.of(demos, fits), mean_log_loss(fits))


def history_features(demos: Demonstrations) -> np.ndarray:
    """Return the extra features for each of the dataset's rows, as `HistoryModule` computes them."""
    rows = demos.dataset.decisions
    action, evidence = torch.tensor(rows.action), torch.from_numpy(demos.imitated & (rows.chooser != POLICY))
    counts = torch.zeros(len(demos.dataset.episodes), len(DECAYS), rows.allowed.shape[1])
    before = torch.empty(len(rows), *counts.shape[1:])
    for batch in by_position(rows.episode):
        before[batch] = counts[rows.episode[batch]]
        counts[rows.episode[batch]] = _count(before[batch], action[batch], evidence[batch])
    return _log_counts(before, torch.tensor(rows.allowed)).numpy()


class HistoryModule(imitator.ImitationModule):
    """Serves the variant with history. Its memory is the counts, then the chooser code."""

    @property
    def memory_size(self) -> int:  # type: ignore[override]
        return len(DECAYS) * self.actions + 1

    def forward(
        self,
        features: Tensor,
        memory: Tensor,
        action: Tensor,
        chooser: Tensor,
        level: Tensor,
        allowed: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        counts, code = memory[:, :-1].unflatten(1, (len(DECAYS), -1)), memory[:, -1:]
        counts = _count(counts, action, imitator.is_evidence(code, chooser)[:, 0])
        features = torch.cat([features, _log_counts(counts, allowed)], dim=1)
        memory = torch.cat([counts.flatten(1), self.chooser_code(level, allowed)], dim=1)
        return self.log_policies(features, level, allowed)[:, 0], memory, torch.ones_like(code)


def _count(counts: Tensor, action: Tensor, evidence: Tensor) -> Tensor:
    """Add each row's action to its counts [rows, decays, actions], where the imitated chooser took it."""
    taken = (action[:, None] == torch.arange(counts.shape[2])).float()
    return torch.where(evidence[:, None, None], DECAYS * counts + taken[:, None], counts)


def _log_counts(counts: Tensor, allowed: Tensor) -> Tensor:
    """Return log(1 + count), centred over the allowed actions and zero for the others."""
    logs, mask = (counts + 1).log(), allowed[:, None].float()
    return (mask * (logs - (logs * mask).sum(2, keepdim=True) / mask.sum(2, keepdim=True))).flatten(1)
