"""Feature scaling that is exported with a policy. Its output is bounded, standardised and never NaN."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.stats import norm
from torch import Tensor, nn

FITTING_ROWS = 30_000
CHUNK_ROWS = 4096


class RankScaler(nn.Module):
    """A quantile transform of each feature to a standard normal, interpolated linearly between knots.

    Values beyond the training range stay at its ends. Unknown values and constant features give 0, the mean.
    """

    def __init__(self, features: np.ndarray, knots: int = 9) -> None:
        super().__init__()
        features = features[np.random.default_rng(0).permutation(len(features))[:FITTING_ROWS]]
        start, rise = np.zeros((2, knots - 1, features.shape[1]), dtype=np.float32)
        width, lowest = np.ones_like(start), np.zeros(features.shape[1], dtype=np.float32)
        for number, column in enumerate(features.T):
            values, scores = _normal_scores(np.sort(column[~np.isnan(column)]), knots)
            if pieces := len(values) - 1:
                start[:pieces, number], width[:pieces, number] = values[:-1], np.diff(values)
                rise[:pieces, number], lowest[number] = np.diff(scores), scores[0]
        self.start, self.rise, self.lowest = map(torch.from_numpy, (start, rise, lowest))
        self.width = torch.from_numpy(width).clamp(min=1e-20)

    def forward(self, features: Tensor) -> Tensor:
        along = ((features.unsqueeze(-2) - self.start) / self.width).clamp(0, 1)
        return torch.where(features.isnan(), 0, self.lowest + (along * self.rise).sum(dim=-2))

    def scale(self, features: np.ndarray) -> Tensor:
        return in_chunks(lambda rows: self(torch.tensor(features[rows])), len(features))


def in_chunks(compute: Callable[[slice], Tensor], rows: int) -> Tensor:
    """Return `compute` over all rows, calling it on a slice at a time to keep memory small."""
    whole = torch.empty(rows, *compute(slice(1)).shape[1:])
    for start in range(0, rows, CHUNK_ROWS):
        whole[start : start + CHUNK_ROWS] = compute(slice(start, start + CHUNK_ROWS))
    return whole


def _normal_scores(ordered: np.ndarray, knots: int) -> tuple[np.ndarray, np.ndarray]:
    """Return knots, and normal scores at them that are standardised over the `ordered` values."""
    if not len(ordered) or ordered[0] == ordered[-1]:
        return np.zeros(1), np.zeros(1)
    values = np.unique(np.quantile(ordered, norm.cdf(np.linspace(-2.5, 2.5, knots)), method="nearest"))
    if len(values) == 1:  # a rare flag
        values = ordered[[0, -1]]
    ranks = (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / 2
    scores = norm.ppf(ranks / len(ordered))
    mapped = np.interp(ordered, values, scores)
    # The floor keeps a rare value from becoming a huge one.
    return values, (scores - mapped.mean()) / max(mapped.std(), 0.5)
