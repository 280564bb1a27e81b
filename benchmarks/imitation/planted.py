"""Simulated classes whose students follow known strategies, and the best predictions of their choices.

A state is a drifting latent vector with a part that is the student's own. Its 142 features are noisy, skewed
views of it; a third are about something else or about nothing. Nothing here imports a learner.
"""

from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import softmax

from preceptor.core.tutor import Tutor
from preceptor_training.data.checking import make_dataset
from preceptor_training.data.dataset import Dataset

FAMILIES = {
    "linear": "own preferences, and own linear reactions to 6 latent factors",
    "preference": "own preferences, and the same linear reaction",
    "reaction": "no preferences, and own linear reactions",
    "network": "own random tanh network of the factors",
    "products": "no linear part: own weights on products and absolute values of factors",
    "sparse": "own reactions to 6 single features, one product of two, and one threshold",
    "wide": "own linear reactions to 20 factors",
}
FEATURES, RELEVANT, DISTRACTING, PURE_NOISE = 142, 96, 4, 22
ACTIONS = ("FWE", "PS", "WE")
PAPER_SHARES = np.array([25, 13, 11, 4]) / 53
TUTOR = Tutor(
    name="planted", features=tuple(f"f{n}" for n in range(FEATURES)), actions=dict.fromkeys(ACTIONS, ())
)


class Planted(NamedTuple):
    dataset: Dataset
    strategy: np.ndarray  # [students, choices]
    state_only: np.ndarray  # [rows, actions]: the true policies, mixed by their shares
    ideal: np.ndarray  # the true policies under the causal filter
    from_features: np.ndarray  # the same, with the factors estimated from the noisy features


@dataclass(frozen=True)
class World:
    family: str
    seed: int
    strategies: int = 4
    switching: float = 0.0  # the chance of redrawing the strategy after each choice

    @property
    def shares(self) -> np.ndarray:
        """Even on even seeds, and as uneven as the paper's clusters on odd ones."""
        uneven = self.seed % 2 and self.strategies == len(PAPER_SHARES)
        return PAPER_SHARES if uneven else np.full(self.strategies, 1 / self.strategies)

    def students(self, count: int, choices: int, draw: int = 0) -> Planted:
        """Each `draw` is another class of the same world."""
        fixed, rng = np.random.default_rng([self.seed, 0]), np.random.default_rng([self.seed, 1, draw])
        factors = 20 if self.family == "wide" else 6
        shocks = rng.normal(size=(count, choices + 30, factors + DISTRACTING))
        latent = 0.4 * rng.normal(size=(count, 1, shocks.shape[2]))
        latent = latent + 0.92 * lfilter([0.6], [1, -0.8], shocks, axis=1)[:, 30:]
        loadings = fixed.normal(size=(shocks.shape[2], FEATURES))
        loadings[factors:, :RELEVANT] = loadings[:factors, RELEVANT:] = 0
        loadings *= np.sqrt(fixed.uniform(0.4, 0.9, FEATURES)) / np.linalg.norm(loadings, axis=0)
        loadings[:, -PURE_NOISE:] = 0
        noise = np.sqrt(1 - (loadings**2).sum(axis=0)) * rng.normal(size=(count, choices, FEATURES))
        views = latent @ loadings + noise
        covariance = loadings.T @ loadings + np.diag(1 - (loadings**2).sum(axis=0))
        policies, estimated = (
            softmax(self._logits(known[..., :factors], views, deepcopy(fixed)), axis=-1)
            for known in (latent, views @ np.linalg.solve(covariance, loadings.T))
        )

        strategy = np.empty((count, choices), dtype=int)
        strategy[:, 0] = rng.permutation(
            np.searchsorted(self.shares.cumsum(), (np.arange(count) + 0.5) / count)
        )
        for turn in range(1, choices):
            redrawn = rng.choice(self.strategies, count, p=self.shares)
            strategy[:, turn] = np.where(rng.random(count) < self.switching, redrawn, strategy[:, turn - 1])
        followed = np.take_along_axis(policies, strategy[..., None, None], axis=2)[:, :, 0]
        action = (followed.cumsum(axis=-1)[..., :-1] < rng.random((count, choices, 1))).sum(axis=-1)

        table = pd.DataFrame(
            {
                "student": np.repeat([f"s{draw}-{number}" for number in range(count)], choices),
                "cohort": f"class {draw + 1}",
                "action": np.array(ACTIONS)[action.ravel()],
                "chosen_by": "student",
            }
        )
        dataset = make_dataset(TUTOR, table, _skewed(views).reshape(-1, FEATURES))
        state_only = (self.shares @ policies).reshape(len(table), -1)
        filtered = (self._filtered(own, action).reshape(len(table), -1) for own in (policies, estimated))
        return Planted(dataset, strategy, state_only, *filtered)

    def _logits(self, latent: np.ndarray, views: np.ndarray, fixed: np.random.Generator) -> np.ndarray:
        """[students, choices, strategies, actions]."""
        shape = (self.strategies, len(ACTIONS))

        def reactions(inputs: np.ndarray, strength: float) -> np.ndarray:
            weights = fixed.normal(size=(inputs.shape[-1], *shape))
            return strength * np.tensordot(inputs, weights, axes=1) / np.sqrt(inputs.shape[-1])

        preferences = fixed.normal(size=shape)
        match self.family:
            case "linear" | "wide":
                return 0.5 * preferences + reactions(latent, 1.0)
            case "preference":
                angles = (
                    2 * np.pi * (np.arange(self.strategies)[:, None] / self.strategies + np.arange(3) / 3)
                )
                return 1.2 * np.cos(angles) + 0.2 * preferences + reactions(latent, 0.8)[:, :, :1]
            case "reaction":
                return reactions(latent, 1.0)
            case "network":
                hidden = latent @ fixed.normal(size=(latent.shape[-1], 8 * self.strategies)) * 0.8
                hidden = np.tanh(hidden + fixed.normal(size=hidden.shape[-1]))
                return np.stack(
                    [reactions(own, 1.4)[:, :, 0] for own in np.split(hidden, self.strategies, -1)], 2
                )
            case "products":
                folded = (np.abs(latent[..., 3:]) - 0.8) / 0.6
                return reactions(np.concatenate([latent[..., :3] * latent[..., 1:4], folded], axis=-1), 1.1)
        # Only continuous features, so that the skew hides nothing that the students react to.
        picked = views[..., fixed.choice(np.flatnonzero(np.arange(FEATURES) % 6 < 4), 9, replace=False)]
        bent = [picked[..., 6:7] * picked[..., 7:8], np.sign(picked[..., 8:] - 0.3)]
        return 0.3 * preferences + reactions(np.concatenate([picked[..., :6], *bent], axis=-1), 1.1)

    def _filtered(self, policies: np.ndarray, action: np.ndarray) -> np.ndarray:
        belief, predictions = np.tile(self.shares, (len(action), 1)), []
        for turn in range(action.shape[1]):
            predictions.append(np.einsum("sk,ska->sa", belief, policies[:, turn]))
            belief = belief * policies[np.arange(len(action)), turn, :, action[:, turn]]
            belief = (1 - self.switching) * belief / belief.sum(
                axis=1, keepdims=True
            ) + self.switching * self.shares
        return np.stack(predictions, axis=1)


def _skewed(views: np.ndarray) -> np.ndarray:
    """In turn: plain, a duration, a heavier tail, a share, a count, and a value that is often -1."""
    features = views.copy()
    features[..., 1::6] = 30 * np.exp(views[..., 1::6])
    features[..., 2::6] = np.exp(2.5 * views[..., 2::6])
    features[..., 3::6] = 1 / (1 + np.exp(-2 * views[..., 3::6] - 1))
    features[..., 4::6] = np.floor(np.exp(views[..., 4::6] + 0.5))
    features[..., 5::6] = np.where(views[..., 5::6] < -0.5, -1, (views[..., 5::6] + 0.5) ** 2)
    return features
