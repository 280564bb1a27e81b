"""The training data of one level: the imitated choices as tensors, and the encoding of their states."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from preceptor.core.columns import NONE
from preceptor_training.algorithms.imitation.demonstrations import Demonstrations
from preceptor_training.algorithms.policy_module import MASKED_LOGIT
from preceptor_training.algorithms.scaling import FITTING_ROWS, RankScaler, in_chunks
from preceptor_training.stats.cross_fitting import FOLDS
from preceptor_training.stats.pca import principal_axes, varimax

MAX_FACTORS = 24
MIN_NOISE_VARIANCE = 0.1
FACTOR_BOUND, Z_SCORE_BOUND = 4.0, 8.0


class StateEncoder(nn.Module):
    """Maps raw features to the columns that the models read.

    The columns are a constant, the share of unknown features, the factor scores, the rank-scaled features,
    and the features' z-scores, which keep the distances that ranks lose.
    """

    def __init__(self, features: np.ndarray, history: int = 0) -> None:
        """The last `history` features describe the chooser's past choices."""
        super().__init__()
        self.scaler, self.history = RankScaler(features), history
        sample = features[:: len(features) // FITTING_ROWS + 1]
        self.axes = torch.from_numpy(_factor_axes(self.scaler.scale(sample).numpy()))
        self.features, self.factors = self.axes.shape
        table = pd.DataFrame(sample).astype(float)
        table = table.clip(table.quantile(0.001), table.quantile(0.999), axis=1)
        self.mean = torch.tensor(table.mean().fillna(0).to_numpy()).float()
        self.inverse_std = torch.tensor((1 / table.std()).where(table.std() > 1e-20, 0).to_numpy()).float()
        self.unknown = float(np.isnan(features).mean())

    def forward(self, features: Tensor) -> Tensor:
        ranks = self.scaler(features)
        unknown = FACTOR_BOUND * (features.isnan().float().mean(dim=1, keepdim=True) - self.unknown)
        factors = (ranks @ self.axes).clamp(-FACTOR_BOUND, FACTOR_BOUND)
        z_scores = ((features - self.mean) * self.inverse_std).clamp(-Z_SCORE_BOUND, Z_SCORE_BOUND)
        z_scores = torch.where(features.isnan(), 0, z_scores)
        return torch.cat([torch.ones_like(unknown), unknown, factors, ranks, z_scores], dim=1)

    def encode(self, features: np.ndarray) -> Tensor:
        return in_chunks(lambda rows: self(torch.from_numpy(features[rows])), len(features))


def _factor_axes(scaled: np.ndarray) -> np.ndarray:
    """Approximate factor analysis: divide each feature by its noise, take principal axes, and rotate them.

    Varimax ties each factor to its own group of features, so that an irrelevant group can be ignored whole.
    """
    axes, variances = principal_axes(scaled)
    count = np.clip((variances > 1).sum(), 1, MAX_FACTORS)
    noise = np.sqrt((axes[:, count:] ** 2 @ variances[count:]).clip(MIN_NOISE_VARIANCE))[:, None]
    axes, variances = principal_axes(scaled / noise.T)
    axes, deviations = axes[:, :count], np.sqrt(variances[:count].clip(1))
    return (axes / noise / deviations) @ varimax(axes * noise * deviations)


@dataclass(frozen=True)
class Choices:
    """The imitated choices of one level. Models are ensembles, with a member for each fold of students.

    Logits are laid out as [..., actions, rows], since a softmax over a short last axis is much slower.
    """

    level: int
    rows: np.ndarray  # positions in the demonstrations' dataset
    episode: np.ndarray
    student: np.ndarray
    actions: Tensor  # [level's actions, tutor's actions], which places the level's logits among the tutor's
    encoder: StateEncoder
    states: Tensor  # [rows, the encoder's columns]
    chosen: Tensor  # [actions, rows], one-hot
    mask: Tensor  # [actions, rows], which is added to logits to rule out the actions that were not allowed
    fold: Tensor  # member m never trains on the rows of fold m
    responsibilities: Tensor  # [clusters, rows], each row's weight for each policy; all ones for one policy

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def members(self) -> int:
        return max(2, int(self.fold.max()) + 1)

    @property
    def training(self) -> Tensor:
        """Whether each member learns from each row, as [members, rows]."""
        return self.fold != torch.arange(self.members)[:, None]

    def log_policy(self, logits: Tensor) -> Tensor:
        return torch.log_softmax(logits + self.mask, dim=-2)

    def log_likelihood(self, logits: Tensor) -> Tensor:
        return (self.log_policy(logits) * self.chosen).sum(dim=-2)

    def log_loss(self, logits: Tensor) -> float:
        return -float((self.log_likelihood(logits) * self.responsibilities).sum()) / len(self)

    def cross_entropy(self, logits: Tensor, batch: Tensor) -> Tensor:
        """Return -log pi(a | s), weighted by responsibility, averaged over a batch and summed over members.

        `batch` is [members, rows], and `logits` is a network's output, [members, rows, clusters, actions].
        """
        log_policy = torch.log_softmax(logits.movedim(-1, 0) + self.mask[:, batch, None], dim=0)
        targets = self.chosen[:, batch, None] * self.responsibilities.T[batch]
        return -(log_policy * targets).sum() / batch.shape[1]

    def residuals(self, logits: Tensor) -> Tensor:
        return self.chosen - self.log_policy(logits).exp()

    def curvature(self, logits: Tensor) -> Tensor:
        """Return the mean eigenvalue of each row's Hessian, over the directions that change the policy."""
        return (1 - (2 * self.log_policy(logits)).exp().sum(dim=-2)).clamp(min=0) / (len(self.chosen) - 1)

    def out_of_fold(self, logits: Tensor) -> Tensor:
        """From [members, clusters, actions, rows], take each row's logits by the member that never saw it."""
        return logits.gather(0, self.fold.expand(1, *logits.shape[1:]))[0]


def gather_choices(demos: Demonstrations, seed: int, history: np.ndarray | None = None) -> list[Choices]:
    """Return an entry for each level that has choices. `history` has extra features for each row."""
    dataset, gathered = demos.dataset, []
    for level in np.flatnonzero(demos.choosers != NONE).tolist():
        rows = np.flatnonzero(demos.imitated & (dataset.decisions.level == level))
        decisions = dataset.decisions[rows]
        features = decisions.inputs if history is None else np.hstack([decisions.inputs, history[rows]])
        encoder = StateEncoder(features, features.shape[1] - decisions.inputs.shape[1])
        actions = torch.eye(decisions.allowed.shape[1])[torch.from_numpy(decisions.allowed.any(axis=0))]
        fold = np.unique(dataset.folds(FOLDS, seed)[decisions.episode], return_inverse=True)[1]
        if not fold.any():  # one student made them all, so later choices are held out from earlier ones
            fold = np.arange(len(rows)) * 2 // len(rows)
        gathered.append(
            Choices(
                level,
                rows,
                decisions.episode,
                dataset.students[decisions.episode],
                actions,
                encoder,
                states=encoder.encode(features),
                chosen=actions[:, decisions.action].contiguous(),
                mask=MASKED_LOGIT * (actions @ torch.from_numpy(~decisions.allowed).float().T),
                fold=torch.from_numpy(fold),
                responsibilities=torch.ones(1, len(rows)),
            )
        )
    return gathered
