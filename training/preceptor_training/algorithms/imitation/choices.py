"""The imitated choices of one level, as tensors."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from preceptor.core.columns import LEVELS, NONE
from preceptor_training.algorithms.imitation.basis import Basis, expand
from preceptor_training.algorithms.imitation.demonstrations import Demonstrations
from preceptor_training.algorithms.policy_module import CLOSED
from preceptor_training.algorithms.scaling import in_chunks

FOLDS = 5


@dataclass(frozen=True)
class Choices:
    level: int
    rows: np.ndarray  # in the demonstrations' dataset
    episode: np.ndarray
    student: np.ndarray
    actions: Tensor  # [level's actions, tutor's actions], which places the level's logits among the tutor's
    basis: Basis
    base: Tensor  # [rows, base columns]
    chosen: Tensor  # [level's actions, rows], one-hot
    closed: Tensor  # the same shape; added to logits, it masks them
    fold: Tensor  # member m of an ensemble never trains on the students of fold m
    members: int

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def training(self) -> Tensor:
        """[members, rows]: whether the member learns from the row."""
        return self.fold != torch.arange(self.members)[:, None]

    def log_policy(self, logits: Tensor) -> Tensor:
        """Logits here are [..., actions, rows]: a softmax over a short last axis is several times slower."""
        return torch.log_softmax(logits + self.closed, dim=-2)

    def log_likelihood(self, logits: Tensor) -> Tensor:
        return (self.log_policy(logits) * self.chosen).sum(dim=-2)

    def loss(self, logits: Tensor, responsibilities: Tensor) -> float:
        return -float((self.log_likelihood(logits) * responsibilities).sum()) / len(self)

    def residuals(self, logits: Tensor) -> Tensor:
        return self.chosen - self.log_policy(logits).exp()

    def curvature(self, logits: Tensor) -> Tensor:
        """The mean eigenvalue of each row's Hessian, over the directions that change the policy."""
        return (1 - (2 * self.log_policy(logits)).exp().sum(dim=-2)).clamp(min=0) / (len(self.chosen) - 1)

    def held_out(self, logits: Tensor) -> Tensor:
        """From [members, clusters, actions, rows], each row's logits by the member that never saw it."""
        return logits.gather(0, self.fold.expand(1, *logits.shape[1:]))[0]

    def design(self, terms: Tensor) -> Tensor:
        return in_chunks(lambda rows: expand(self.base[rows], terms), len(self))

    def of_episodes(self, episodes: np.ndarray) -> "Choices":
        """Those under a mask over the episodes, which are numbered afresh."""
        kept = episodes[self.episode]
        return replace(
            self,
            rows=self.rows[kept],
            episode=episodes.cumsum()[self.episode[kept]] - 1,
            student=self.student[kept],
            base=self.base[kept],
            chosen=self.chosen[:, kept],
            closed=self.closed[:, kept],
            fold=self.fold[kept],
        )

    def spread_by(self, cluster: np.ndarray) -> "Choices":
        """With new folds, so that no member misses most of a small cluster."""
        fold = deal(self.student, cluster)
        return replace(self, fold=torch.from_numpy(fold), members=int(fold.max()) + 1) if fold.any() else self


def deal(student: np.ndarray, group: np.ndarray) -> np.ndarray:
    """A fold for each entry: students are dealt out in turn, one group after another."""
    _, first, number = np.unique(student, return_index=True, return_inverse=True)
    return (np.argsort(np.argsort(group[first], kind="stable")) % FOLDS)[number]


def gather_choices(shown: Demonstrations, seed: int, history: np.ndarray | None = None) -> list[Choices]:
    """One entry for each level that has choices. `history` holds extra features for the dataset's rows."""
    decisions, gathered = shown.dataset.decisions, []
    folds, students = shown.dataset.folds(FOLDS, seed), pd.factorize(shown.dataset.episodes["student"])[0]
    for level in range(len(LEVELS)):
        if shown.choosers[level] == NONE:
            continue
        rows = np.flatnonzero(shown.imitated & (decisions.level == level))
        own = decisions[rows]
        features = own.inputs if history is None else np.hstack([own.inputs, history[rows]])
        basis = Basis(features, features.shape[1] - own.inputs.shape[1])
        actions = torch.eye(own.allowed.shape[1])[torch.from_numpy(own.allowed.any(axis=0))]
        fold = np.unique(folds[own.episode], return_inverse=True)[1]
        if not fold.any():  # one student made them all, so later choices are held out from earlier ones
            fold = np.arange(len(rows)) * 2 // len(rows)
        gathered.append(
            Choices(
                level,
                rows,
                own.episode,
                students[own.episode],
                actions,
                basis,
                base=_base(basis, features),
                chosen=actions[:, own.action].contiguous(),
                closed=CLOSED * (actions @ torch.from_numpy(~own.allowed).float().T),
                fold=torch.from_numpy(fold),
                members=max(2, int(fold.max()) + 1),
            )
        )
    return gathered


def _base(basis: Basis, features: np.ndarray) -> Tensor:
    return in_chunks(lambda rows: basis(torch.from_numpy(features[rows])), len(features))
