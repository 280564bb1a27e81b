"""What a policy sees of a state: base columns, and terms that are products of two of them."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch
from scipy.stats import chi2
from statsmodels.multivariate.factor_rotation import rotate_factors
from torch import Tensor, nn

from preceptor_training.algorithms.scaling import FITTING_ROWS, RankScaler
from preceptor_training.stats.pca import principal_axes

COMPONENTS, CROSSED_COMPONENTS = 24, 12
MOST_FEATURES, MOST_PLAIN, MOST_PAIRS = 256, 16, 40
LEAST_NOISE = 0.1
BOUND, PLAIN_BOUND = 4.0, 8.0
# The terms of one family share a prior scale, so evidence for some of them counts for the rest.
CONSTANT, COMPONENT, FEATURE, CROSSED, PAIR, PLAIN, HISTORY = range(7)


class Basis(nn.Module):
    """The base columns: 1, the share of unknown features, the leading components, the features by rank,
    and the features on their own plain scale, which keeps the distances that ranks lose.
    """

    def __init__(self, features: np.ndarray, history: int = 0) -> None:
        """The last `history` features describe the chooser's past choices."""
        super().__init__()
        self.scaler, self.history = RankScaler(features), history
        sample = features[:: len(features) // FITTING_ROWS + 1]
        self.axes = _factor_axes(self.scaler.scale(sample))
        self.components = self.axes.shape[1]
        table = pd.DataFrame(sample).astype(float)
        table = table.clip(table.quantile(0.001), table.quantile(0.999), axis=1)
        self.centre = torch.tensor(table.mean().fillna(0).to_numpy()).float()
        self.gain = torch.tensor((1 / table.std()).where(table.std() > 1e-20, 0).to_numpy()).float()
        self.unknown = float(np.isnan(features).mean())

    def forward(self, features: Tensor) -> Tensor:
        scaled = self.scaler(features)
        unknown = features.isnan().float().mean(dim=1, keepdim=True) - self.unknown
        components = (scaled @ self.axes).clamp(-BOUND, BOUND)
        plain = torch.where(features.isnan(), 0, (features - self.centre) * self.gain)
        plain = plain.clamp(-PLAIN_BOUND, PLAIN_BOUND)
        return torch.cat([torch.ones_like(unknown), BOUND * unknown, components, scaled, plain], dim=1)

    def terms(self, base: Tensor, groups: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
        """Rows of (left column, right column, family), before any pair of features is added.

        With very many features, only those most tied to the `groups`' residuals get a term of their own.
        """
        first, end = 2 + self.components, 2 + self.components + len(self.gain)
        past = end - self.history
        features = torch.arange(first, past)
        if len(features) > MOST_FEATURES:
            scores = sum(_score(base[rows, :1], base[rows, first:past], left) for rows, left in groups)
            features = features[torch.as_tensor(scores)[0].topk(MOST_FEATURES).indices]
        crossed = range(2, 2 + min(self.components, CROSSED_COMPONENTS))
        return torch.tensor(
            [(0, 0, CONSTANT)]
            + [(0, column, COMPONENT) for column in range(2, first)]
            + [(0, column, FEATURE) for column in (1, *features.tolist())]
            + [(left, right, CROSSED) for left in crossed for right in crossed if left <= right]
            + [(0, column, HISTORY) for column in range(past, end)]
        )

    def plain_terms(self, terms: Tensor, importance: Tensor) -> Tensor:
        """A term on the plain scale for each of the most important features."""
        features = (terms[:, 2] == FEATURE) & (terms[:, 1] > 1)
        leading = importance[features].argsort(descending=True)[:MOST_PLAIN]
        return terms[features][leading] + torch.tensor([0, len(self.gain), PLAIN - FEATURE])


def _factor_axes(scaled: Tensor) -> Tensor:
    """Leading principal axes, once each feature is divided by its own noise, as factor analysis does."""
    axes, variances = map(torch.from_numpy, principal_axes(scaled.numpy()))
    count = int((variances > 1).sum().clamp(1, COMPONENTS))
    noise = (axes[:, count:] ** 2 @ variances[count:]).clamp(min=LEAST_NOISE).sqrt()
    axes, variances = map(torch.from_numpy, principal_axes((scaled / noise).numpy()))
    axes, spread = axes[:, :count] / noise[:, None], variances[:count].clamp(min=1).sqrt()
    # Varimax ties each axis to its own group of features, so that an irrelevant group can be ignored whole.
    loadings = (axes * spread * noise[:, None] ** 2).double().numpy()
    with np.errstate(divide="ignore"):  # it logs the logarithm of a gradient that may be zero
        rotated, rotation = rotate_factors(loadings, "varimax")
    return (axes / spread) @ torch.tensor(rotation[:, np.argsort(-(rotated**2).sum(axis=0))]).float()


def expand(base: Tensor, terms: Tensor) -> Tensor:
    return base.index_select(1, terms[:, 0]).mul_(base.index_select(1, terms[:, 1]))


def with_pairs(base: Tensor, terms: Tensor, groups: list[tuple[Tensor, Tensor]]) -> Tensor:
    """Adds the products of two features that explain residuals beyond chance, by a Bonferroni score test.

    A group is its rows and their residuals; each group may react to a product in its own way.
    """
    columns = terms[(terms[:, 2] == FEATURE) | (terms[:, 2] == HISTORY), 1]
    scores = torch.zeros(len(columns), len(columns))
    for rows, residuals in groups:
        features = base[rows].index_select(1, columns)
        scores += _score(features, features, residuals)
    freedom = len(groups) * (groups[0][1].shape[1] - 1)
    best = scores.triu().flatten().topk(min(MOST_PAIRS, scores.numel()))
    found = best.indices[best.values > chi2.isf(0.05 / scores.numel(), freedom)]
    pairs = [columns[found // len(columns)], columns[found % len(columns)], torch.full_like(found, PAIR)]
    return torch.cat([terms, torch.stack(pairs, dim=1)])


def _score(left: Tensor, right: Tensor, residuals: Tensor) -> Tensor:
    """For each product of a left and a right column, a chi-square on one degree fewer than the actions."""
    signal = torch.stack([((left * residual[:, None]).T @ right) ** 2 for residual in residuals.T]).sum(dim=0)
    noise = (left**2 * (residuals**2).sum(dim=1, keepdim=True)).T @ right**2
    return (residuals.shape[1] - 1) * signal / (noise + 1e-6)
