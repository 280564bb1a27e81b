"""Rank statistics on columns with ties and missing values."""

from typing import NamedTuple

import numpy as np
import pandas as pd

SAME_ORDER = 0.98  # of the highest rank correlation that two columns' ties allow
SURE_Z = 5
FEWEST_ROWS = 10


class RankCorrelation(NamedTuple):
    """Spearman's correlation without its sign, its ceiling given the columns' ties, and Fisher's z."""

    rho: float = 0
    ceiling: float = 1
    z: float = 0

    @classmethod
    def of(cls, one: np.ndarray, other: np.ndarray) -> "RankCorrelation":
        both = ~(np.isnan(one) | np.isnan(other))
        one, other = one[both], other[both]
        if len(one) < FEWEST_ROWS or one.min() == one.max() or other.min() == other.max():
            return cls()
        one, other = rank_scores(one), rank_scores(other)
        signed = float(np.mean(one * other))
        ceiling = float(np.mean(np.sort(one) * np.sort(np.copysign(1, signed) * other)))
        return cls(abs(signed), ceiling, np.arctanh(min(abs(signed), 0.9999)) * np.sqrt(len(one) - 3))

    @property
    def same_order(self) -> bool:
        # Two rare flags that never meet are at their ceiling too, with a correlation near zero.
        return self.rho >= max(SAME_ORDER * self.ceiling, 0.6) and self.z >= SURE_Z


def changes(values: np.ndarray, episode: np.ndarray) -> np.ndarray:
    return pd.Series(values).groupby(episode).diff().to_numpy()


def rank_scores(values: np.ndarray) -> np.ndarray:
    """Ranks with mean zero and variance one where the value is known, and zero elsewhere."""
    ranks = pd.Series(values).rank()
    return ((ranks - ranks.mean()) / (ranks.std(ddof=0) or 1)).fillna(0).to_numpy()
