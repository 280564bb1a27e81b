"""The gate: cluster weights from an episode's first free state, for a student who has yet to choose.

It reads no later state, since those echo the actions taken, and so a policy's own draws.
"""

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

from preceptor_training.algorithms.scaling import RankScaler
from preceptor_training.data.dataset import Dataset

FEWEST_NATS = 2.0  # that a gate must gain, since a small gain may be chance
STRENGTHS = (0.01, 0.03, 0.1, 0.3, 1, 3)


class Gate(nn.Module):
    """Maps a state to a logit for each cluster, which is added to the log prior."""

    def __init__(self, scaler: RankScaler, weights: np.ndarray, biases: np.ndarray) -> None:
        super().__init__()
        self.scaler = scaler
        self.weights, self.biases = torch.tensor(weights).float(), torch.tensor(biases).float()

    def forward(self, features: Tensor) -> Tensor:
        return self.scaler(features) @ self.weights + self.biases


def fit_gate(dataset: Dataset, membership: np.ndarray, prior: np.ndarray, folds: np.ndarray) -> Gate | None:
    """`membership` is [episodes, clusters]. None unless the states beat the prior on held-out students."""
    free = dataset.decisions[dataset.free]
    first = free[free.positions() == 0]
    scaler, episode = RankScaler(first.inputs), first.episode
    states, targets = scaler.scale(first.inputs).numpy(), membership[episode] + 1e-6

    def fit(rows: np.ndarray, strength: float) -> tuple[np.ndarray, np.ndarray]:
        labels = np.tile(np.arange(len(prior)), rows.sum())
        model = LogisticRegression(C=strength, max_iter=1000, tol=1e-3)
        model.fit(states[rows].repeat(len(prior), axis=0), labels, sample_weight=targets[rows].ravel())
        both = np.vstack([model.coef_.T, model.intercept_])
        both = np.hstack([np.zeros_like(both), both]) if len(prior) == 2 else both
        return both[:-1], both[-1]

    def held_out(strength: float) -> float:
        logits = np.empty_like(targets)
        for fold in np.unique(folds):
            held = folds[episode] == fold
            weights, biases = fit(~held, strength)
            logits[held] = states[held] @ weights + biases
        return float((torch.from_numpy(logits).log_softmax(dim=1).numpy() * targets).sum())

    best, chosen = float((np.log(prior) * targets).sum()) + FEWEST_NATS, None
    for strength in STRENGTHS:
        if (score := held_out(strength)) > best:
            best, chosen = score, strength
        elif chosen:
            break
    if chosen is None:
        return None
    weights, biases = fit(np.ones(len(states), dtype=bool), chosen)
    return Gate(scaler, weights, biases - np.log(prior))
