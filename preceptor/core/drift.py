"""How far the features being served have moved from those that a policy was trained on."""

from typing import Self

import numpy as np
from pydantic import BaseModel


class Profile(BaseModel):
    """A histogram of each feature, with four bins that its quartiles divide, and a fifth for unknown."""

    edges: list[tuple[float, float, float]]
    shares: list[tuple[float, float, float, float, float]]

    @classmethod
    def of(cls, features: np.ndarray) -> Self:
        known = [column[~np.isnan(column)] for column in features.T]
        edges = [np.quantile(c, [0.25, 0.5, 0.75], method="lower") if len(c) else np.zeros(3) for c in known]
        table = np.array(edges, dtype=np.float32).reshape(-1, 3)
        return cls(edges=table.tolist(), shares=_shares(features, table).round(4).tolist())

    def drift(self, features: np.ndarray) -> np.ndarray:
        """Return each feature's total variation distance from training, from 0 (none) to 1 (no overlap)."""
        served = _shares(features, np.array(self.edges, dtype=np.float32).reshape(-1, 3))
        return np.abs(served - np.array(self.shares).reshape(-1, 5)).sum(axis=1) / 2


def _shares(features: np.ndarray, edges: np.ndarray) -> np.ndarray:
    above = (features.astype(np.float32)[:, :, None] > edges).sum(axis=2)
    bins = np.where(np.isnan(features), 4, above)
    return np.stack([(bins == number).mean(axis=0) for number in range(5)], axis=1)
