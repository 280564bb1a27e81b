"""`linear`: advantages that are linear in the features, from one ridge regression over episodes.

return - baseline = sum over decisions of (action indicator - its logging probability) * features . w
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from preceptor.core.columns import LEVELS, PROBLEM
from preceptor_training.algorithms.interface import Trained
from preceptor_training.algorithms.policy_module import PolicyModule, masked_log_softmax
from preceptor_training.algorithms.reinforcement.advantages import contrasts, temperature
from preceptor_training.algorithms.reinforcement.experience import MOST_ROWS, Experience, some_rows
from preceptor_training.algorithms.reinforcement.regression import Prior, log_bayes_factor, regress
from preceptor_training.algorithms.reinforcement.settings import AdvantageSettings
from preceptor_training.algorithms.scaling import RankScaler
from preceptor_training.data.dataset import Dataset
from preceptor_training.stats.pca import principal_axes

MOST_COLUMNS = 600  # for a level; beyond it the smallest principal components are left out

Settings = AdvantageSettings


class Linear(PolicyModule):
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
    trained = Trained({})
    for dataset in datasets:
        experience = Experience.of(dataset, seed)
        trained.modules[dataset.tutor.name] = fit(experience, settings, np.random.default_rng(seed))
        trained.results[dataset.tutor.name] = experience.facts()
        trained.summary.append(experience.describe())
    return trained


def fit(experience: Experience, settings: Settings, rng: np.random.Generator) -> Linear:
    bases, sums, scales, groups = {}, [], [], []
    for level, rows in experience.levels.items():
        coding = contrasts(experience.allowed[rows])
        basis = _basis(experience.features[some_rows(rows)], MOST_COLUMNS // coding.shape[1])
        bases[level] = basis, coding
        for contrast in coding.T:
            total = torch.zeros(len(experience.folds), len(basis))
            for part in rows.split(MOST_ROWS):
                terms = _inputs(experience, part) * (experience.centred[part] @ contrast)[:, None]
                total.index_add_(0, experience.episode[part], terms)
            sums.append(total @ basis)
            # A whole episode's decisions are expected to be worth about a standard deviation of the return.
            scales += [experience.share(level)] * basis.shape[1]
            groups += [2 * level] + [2 * level + 1] * (basis.shape[1] - 1)
    outcome = experience.outcome(settings.dropout_penalty)
    known = ~np.isnan(outcome)
    design, noise = torch.cat(sums, dim=1).double().numpy()[known], outcome[known].var() + 1e-6
    prior = Prior(np.array(scales), np.array(groups), np.zeros(len(groups), dtype=bool))
    problem = design.T @ design / noise, design.T @ outcome[known] / noise, prior
    posterior = regress(*problem, rng).shrunk(log_bayes_factor(*problem))

    fits = torch.tensor(np.vstack([posterior.mean, posterior.draws]), dtype=torch.float32)
    weights = torch.zeros(len(LEVELS), 1 + experience.features.shape[1], experience.allowed.shape[1])
    anchor = experience.anchor(settings.exploration)
    widths = [basis.shape[1] * coding.shape[1] for basis, coding in bases.values()]
    for (level, (basis, coding)), fit in zip(bases.items(), fits.split(widths, dim=1), strict=True):
        fit = basis @ fit.unflatten(1, (coding.shape[1], -1)).mT @ coding.T
        rows = some_rows(experience.levels[level], 2000)
        advantages = _inputs(experience, rows) @ fit
        heat = temperature(advantages[0], advantages[1:], experience.allowed[rows], experience, settings)
        rows = some_rows(experience.levels[level])
        weights[level] = _nearest_weights(experience, rows, anchor[rows]) + fit[0] / heat
    return Linear(experience.scaler, weights)


def _inputs(experience: Experience, rows: Tensor) -> Tensor:
    return pad(experience.features[rows], (1, 0), value=1)


def _basis(features: Tensor, most: int) -> Tensor:
    """Maps `_inputs` to a constant and centred principal components whose variances sum to one."""
    mean = features.mean(dim=0)
    axes, variances = map(torch.from_numpy, principal_axes((features - mean).numpy()))
    axes = axes[:, :most] / (variances[:most].sum() + 1e-6).sqrt()
    basis = torch.block_diag(torch.ones(1, 1), axes)
    basis[0, 1:] = -mean @ axes
    return basis


def _nearest_weights(experience: Experience, rows: Tensor, policy: Tensor) -> Tensor:
    """The linear softmax policy nearest to `policy` on these rows."""
    inputs, allowed = _inputs(experience, rows), experience.allowed[rows]
    weights = torch.zeros(inputs.shape[1], allowed.shape[1], requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], max_iter=40, tolerance_grad=1e-5, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        fit = -(policy * masked_log_softmax(inputs @ weights, allowed)).sum()
        total = (fit + weights[1:].square().sum() / 2) / len(rows)
        total.backward()
        return total

    optimiser.step(loss)
    return weights.detach()
