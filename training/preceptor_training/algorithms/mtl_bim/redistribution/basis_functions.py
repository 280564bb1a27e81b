"""The basis functions phi of the advantage model, A(s, a) = phi(s) . w_a, in groups with separate priors."""

import numpy as np
import torch
from torch import Tensor

from preceptor_training.algorithms.mtl_bim.redistribution.covariates import Covariates
from preceptor_training.algorithms.reinforcement.advantages import helmert_contrasts
from preceptor_training.algorithms.reinforcement.experience import MOST_ROWS
from preceptor_training.stats.bayesian_ridge import GroupPrior

# Each group's prior scale, in standard deviations of the return over a whole episode.
TRANSFERABLE = {"constant": 0.6, "time": 0.7, "score": 0.8, "score_rbf": 0.6, "score_by_time": 0.6}
DENSE = {"recent_actions": 0.45, "predicted_return": 0.3, "components": 0.3}
SPARSE = {"factors": 0.3, "squares": 0.25, "features": 0.3, "products": 0.25}  # few of their columns matter
PRIOR_SCALES = TRANSFERABLE | DENSE | SPARSE
MOST_WEIGHTS = 1100  # with many actions, the last groups are left out


def transferable_groups(scores: Tensor, time: Tensor) -> dict[str, Tensor]:
    """Return functions of time and of the first prognostic score, which mean the same on any tutor."""
    score, time = scores[:, :1], 3.4 * (time - 0.5)
    bounded = torch.tanh(score / 1.5)
    return {
        "constant": torch.ones_like(time),
        "time": torch.cat([time, (time**2 - 1) / 2], dim=1),
        "score": torch.cat([score, 1.5 * bounded], dim=1),
        "score_rbf": torch.exp(-0.5 * ((score - torch.linspace(-2, 2, 9)) / 0.6) ** 2),
        "score_by_time": torch.cat([bounded * time, bounded**2, bounded**2 * time], dim=1),
    }


def small_groups(covariates: Covariates, scores: Tensor, time: Tensor) -> dict[str, Tensor]:
    """Return the groups for steps and for drop-out, on which a log holds little evidence."""
    predicted, previous = torch.tanh(scores[:, -1:] / 1.5), covariates.previous_action
    return transferable_groups(scores, time) | {
        "recent_actions": torch.cat([previous, covariates.moving_average(previous, 0.3)], dim=1),
        "predicted_return": predicted * torch.cat([torch.ones_like(time), time - 0.5, scores / 2], dim=1),
        "factors": covariates.factors,
    }


def all_groups(top: Covariates) -> dict[str, Tensor]:
    """Return the groups for the top level's effect on the return."""
    smoothed = top.moving_average(top.factors, 0.5)
    bounded = torch.tanh((top.factors + smoothed) / 3)
    left, right = torch.triu_indices(bounded.shape[1], bounded.shape[1], 1)
    return small_groups(top, top.prognostic_scores, top.time) | {
        "factors": torch.cat([top.factors, smoothed], dim=1),
        "components": top.experience.features[top.rows] @ top.axes[:, :30],
        "squares": bounded**2,
        "features": top.features,
        "products": bounded[:, left] * bounded[:, right],
    }


class AdvantageBasis:
    """The basis on one level's free rows. Weights are ordered by action contrast, and then by column."""

    def __init__(self, covariates: Covariates, groups: dict[str, Tensor]) -> None:
        experience = covariates.experience
        self.rows, free = experience.free_rows[covariates.level], experience.free[covariates.rows]
        self.contrasts = helmert_contrasts(experience.allowed[self.rows])
        self.centred_action = experience.centred_action[self.rows] @ self.contrasts
        blocks: list[Tensor] = []
        names: list[str] = []
        for name, block in groups.items():
            if names and (len(names) + block.shape[1]) * self.contrasts.shape[1] > MOST_WEIGHTS:
                continue
            block = block[free]
            if name != "constant":  # each group is centred, and its variances sum to one
                block = block - block.mean(dim=0)
                block /= block.square().mean(dim=0).sum().sqrt() + 1e-3
            blocks.append(block)
            names += [name] * block.shape[1]
        self.columns = torch.cat(blocks, dim=1)
        self.transferable = torch.tensor([name in TRANSFERABLE for name in names])
        names *= self.contrasts.shape[1]
        weight = experience.decision_weight(covariates.level)
        scale = weight * np.array([PRIOR_SCALES[name] for name in names])
        self.prior = GroupPrior(scale, np.array(names), np.isin(names, list(SPARSE)))

    def normal_equations(self, targets: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Return X'X and X'y over the rows with known targets, where X is centred action times basis."""
        width = len(self.prior.scale)
        gram, moments = np.zeros((width, width)), np.zeros((width, targets.shape[1]))
        for rows in targets.isfinite().all(dim=1).nonzero()[:, 0].split(MOST_ROWS):
            design = (self.centred_action[rows, :, None] * self.columns[rows, None]).flatten(1)
            gram += (design.T @ design).numpy()
            moments += (design.T @ targets[rows]).numpy()
        return gram, moments

    def advantages(self, weights: np.ndarray) -> Tensor:
        """Return the advantages [rows, actions] that these weights give."""
        by_contrast = torch.tensor(weights, dtype=torch.float32).view(self.contrasts.shape[1], -1)
        return self.columns @ (by_contrast.T @ self.contrasts.T)
