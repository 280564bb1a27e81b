"""`linear`: an R-learner (Nie and Wager, 2021) over whole episodes, with advantages linear in the features.

    return - baseline = sum over decisions and actions a of (1[a taken] - propensity(a)) * x . w_a + noise

Summing over an episode's decisions and fitting w by Bayesian ridge are our own choices. The policy is the
KL-regularised one of `advantages`.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from preceptor.core.columns import LEVELS, PROBLEM
from preceptor_training.algorithms.interface import Trained
from preceptor_training.algorithms.policy_module import PolicyModule, masked_log_softmax
from preceptor_training.algorithms.reinforcement.advantages import (
    AdvantageSettings,
    helmert_contrasts,
    temperature,
)
from preceptor_training.algorithms.reinforcement.experience import MOST_ROWS, Experience, collect, subsample
from preceptor_training.algorithms.scaling import RankScaler
from preceptor_training.data.dataset import Dataset
from preceptor_training.stats.bayesian_ridge import GroupPrior, model_average
from preceptor_training.stats.pca import principal_axes

MOST_COLUMNS = 600  # for a level; beyond it the smallest principal components are left out

Settings = AdvantageSettings


class LinearPolicy(PolicyModule):
    """A softmax policy whose logits are linear in the scaled features."""

    def __init__(self, scaler: RankScaler, weights: Tensor) -> None:
        super().__init__()
        self.scaler, self.weights = scaler, weights  # [levels, 1 + features, actions]

    def forward(
        self,
        features: Tensor,
        memory: Tensor,
        action: Tensor,
        chooser: Tensor,
        level: Tensor,
        allowed: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        scaled = self.scaler(features)
        problem, step = (weights[0] + scaled @ weights[1:] for weights in self.weights)
        return torch.where((level == PROBLEM)[:, None], problem, step), memory, torch.ones_like(memory)


def train(datasets: Sequence[Dataset], settings: Settings, seed: int) -> Trained:
    experiences = (Experience(dataset, seed) for dataset in datasets)
    return collect((each, fit_policy(each, settings, seed), {}) for each in experiences)


def fit_policy(experience: Experience, settings: Settings, seed: int) -> LinearPolicy:
    """Return the policy whose logits are the reference policy's plus advantage / temperature."""
    weights = torch.zeros(len(LEVELS), 1 + experience.features.shape[1], experience.allowed.shape[1])
    reference = experience.reference_policy(settings.exploration)
    for level, posterior in fit_advantages(experience, settings, seed).items():
        rows = subsample(experience.free_rows[level], 2000)
        advantages = _inputs(experience, rows) @ posterior
        divisor = temperature(advantages[0], advantages[1:], experience.allowed[rows], experience, settings)
        rows = subsample(experience.free_rows[level])
        weights[level] = _distil(experience, rows, reference[rows]) + posterior[0] / divisor
    return LinearPolicy(experience.scaler, weights)


def fit_advantages(experience: Experience, settings: Settings, seed: int) -> dict[int, Tensor]:
    """Return each level's w as [1 + draws, inputs, actions]: the posterior mean, and then the draws."""
    bases, columns, scales, groups = {}, [], [], []
    for level, rows in experience.free_rows.items():
        contrasts = helmert_contrasts(experience.allowed[rows])
        basis = _principal_basis(experience.features[subsample(rows)], MOST_COLUMNS // contrasts.shape[1])
        bases[level] = basis, contrasts
        for contrast in contrasts.T:
            episode_sums = torch.zeros(len(experience.folds), len(basis))
            for part in rows.split(MOST_ROWS):
                terms = _inputs(experience, part) * (experience.centred_action[part] @ contrast)[:, None]
                episode_sums.index_add_(0, experience.episode[part], terms)
            columns.append(episode_sums @ basis)
            # The prior expects a whole episode's decisions to be worth a standard deviation of the return.
            scales += [experience.decision_weight(level)] * basis.shape[1]
            # A level's main effects form one group, and its slopes another.
            groups += [2 * level] + [2 * level + 1] * (basis.shape[1] - 1)
    residual = experience.residual_return(settings.dropout_penalty)
    known = ~np.isnan(residual)
    design, noise = torch.cat(columns, dim=1).double().numpy()[known], residual[known].var() + 1e-6
    gram, moment = design.T @ design / noise, design.T @ residual[known] / noise
    prior = GroupPrior(np.array(scales), np.array(groups), np.zeros(len(groups), dtype=bool))
    posterior = torch.tensor(np.vstack(model_average(gram, moment, prior, np.random.default_rng(seed))))
    parts = posterior.float().split([b.shape[1] * c.shape[1] for b, c in bases.values()], dim=1)
    return {
        level: basis @ part.unflatten(1, (contrasts.shape[1], -1)).mT @ contrasts.T
        for (level, (basis, contrasts)), part in zip(bases.items(), parts, strict=True)
    }


def _inputs(experience: Experience, rows: Tensor) -> Tensor:
    return pad(experience.features[rows], (1, 0), value=1)


def _principal_basis(features: Tensor, most: int) -> Tensor:
    """Return the map from `_inputs` to a constant and principal components whose variances sum to one."""
    mean = features.mean(dim=0)
    axes, variances = map(torch.from_numpy, principal_axes((features - mean).numpy()))
    axes = axes[:, :most] / (variances[:most].sum() + 1e-6).sqrt()
    basis = torch.block_diag(torch.ones(1, 1), axes)
    basis[0, 1:] = -mean @ axes
    return basis


def _distil(experience: Experience, rows: Tensor, policy: Tensor) -> Tensor:
    """Return the weights of the linear softmax policy with the least cross-entropy from `policy`."""
    inputs, allowed = _inputs(experience, rows), experience.allowed[rows]
    weights = torch.zeros(inputs.shape[1], allowed.shape[1], requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], max_iter=40, tolerance_grad=1e-5, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        cross_entropy = -(policy * masked_log_softmax(inputs @ weights, allowed)).sum()
        total = (cross_entropy + weights[1:].square().sum() / 2) / len(rows)
        total.backward()
        return total

    optimiser.step(loss)
    return weights.detach()
