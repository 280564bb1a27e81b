"""The functions of a state of which an advantage is a sum, in groups that the regression shrinks apart."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from preceptor_training.algorithms.mtl_bim.history import History
from preceptor_training.algorithms.reinforcement.advantages import contrasts
from preceptor_training.algorithms.reinforcement.experience import MOST_ROWS
from preceptor_training.algorithms.reinforcement.regression import Prior

# Each group's prior size, in standard deviations of the return over a whole episode.
SIZES = {
    "constant": 0.6,
    "time": 0.7,
    "level": 0.8,
    "bumps": 0.6,
    "drift": 0.6,
    "memory": 0.45,
    "standing": 0.3,
    "factors": 0.3,
    "components": 0.3,
    "squares": 0.25,
    "features": 0.3,
    "products": 0.25,
}
PORTABLE = ("constant", "time", "level", "bumps", "drift")  # these mean the same on any tutor
SPARSE = ("factors", "squares", "features", "products")  # few of their columns are expected to matter
MOST_WEIGHTS = 1100  # with many actions, the last groups are left out


def portable(standing: Tensor, time: Tensor) -> dict[str, Tensor]:
    level, time = standing[:, :1], 3.4 * (time - 0.5)
    bounded = torch.tanh(level / 1.5)
    return {
        "constant": torch.ones_like(time),
        "time": torch.cat([time, (time**2 - 1) / 2], dim=1),
        "level": torch.cat([level, 1.5 * bounded], dim=1),
        "bumps": torch.exp(-0.5 * ((level - torch.linspace(-2, 2, 9)) / 0.6) ** 2),
        "drift": torch.cat([bounded * time, bounded**2, bounded**2 * time], dim=1),
    }


def plain(history: History, standing: Tensor, time: Tensor) -> dict[str, Tensor]:
    other = torch.tanh(standing[:, -1:] / 1.5)
    return portable(standing, time) | {
        "memory": torch.cat([history.previous, history.average(history.previous, 0.3)], dim=1),
        "standing": other * torch.cat([torch.ones_like(time), time - 0.5, standing / 2], dim=1),
        "factors": history.factors,
    }


def rich(history: History) -> dict[str, Tensor]:
    factors, steady = history.factors, history.average(history.factors, 0.5)
    bounded = torch.tanh((factors + steady) / 3)
    left, right = torch.triu_indices(factors.shape[1], factors.shape[1], 1)
    return plain(history, history.standing, history.time) | {
        "factors": torch.cat([factors, steady], dim=1),
        "components": history.experience.features[history.rows] @ history.axes[0][:, :30],
        "squares": bounded**2,
        "features": history.features,
        "products": bounded[:, left] * bounded[:, right],
    }


class Terms(NamedTuple):
    """For a level's free rows. A weight belongs to a contrast between actions and a column, in that order."""

    rows: Tensor
    columns: Tensor
    coding: Tensor  # [actions, contrasts]
    shock: Tensor  # the centred action, in contrasts
    prior: Prior

    @classmethod
    def of(cls, history: History, groups: dict[str, Tensor]) -> Self:
        experience = history.experience
        rows, free = experience.levels[history.level], experience.free[history.rows]
        coding = contrasts(experience.allowed[rows])
        blocks: list[Tensor] = []
        names: list[str] = []
        for name, block in groups.items():
            if names and (len(names) + block.shape[1]) * coding.shape[1] > MOST_WEIGHTS:
                continue
            block = block[free]
            if name != "constant":
                block = block - block.mean(dim=0)
                block /= block.square().mean(dim=0).sum().sqrt() + 1e-3
            blocks.append(block)
            names += [name] * block.shape[1]
        names *= coding.shape[1]
        scale = np.array([SIZES[name] for name in names]) * experience.share(history.level)
        prior = Prior(scale, np.array(names), np.isin(names, SPARSE))
        return cls(rows, torch.cat(blocks, dim=1), coding, experience.centred[rows] @ coding, prior)

    def products(self, targets: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """X'X and X'y for targets [rows, count], over the rows where they are known."""
        width = len(self.prior.scale)
        gram, moments = np.zeros((width, width)), np.zeros((width, targets.shape[1]))
        for rows in targets.isfinite().all(dim=1).nonzero()[:, 0].split(MOST_ROWS):
            design = (self.shock[rows, :, None] * self.columns[rows, None]).flatten(1)
            gram += (design.T @ design).numpy()
            moments += (design.T @ targets[rows]).numpy()
        return gram, moments

    @property
    def portable(self) -> Tensor:
        return torch.tensor(np.isin(self.prior.group[: self.columns.shape[1]], PORTABLE))

    def advantages(self, weights: np.ndarray) -> Tensor:
        """[rows, actions]"""
        shaped = torch.tensor(weights, dtype=torch.float32).view(self.coding.shape[1], -1)
        return self.columns @ (shaped.T @ self.coding.T)
