"""The gate of a mixture of experts: a logistic regression from an episode's first free state to its cluster.

It places a student who has yet to choose. It reads no later state, since later features depend on the
actions taken, and so on a policy's own draws.
"""

from functools import partial

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

from preceptor_training.algorithms.imitation.choices import Choices
from preceptor_training.algorithms.imitation.em_edm.forward_backward import ClusterPosterior
from preceptor_training.algorithms.scaling import RankScaler
from preceptor_training.data.dataset import Dataset
from preceptor_training.stats.cross_fitting import cross_fit

MIN_NATS = 2.0  # that the gate must gain on held-out students, since a smaller gain may be chance
INVERSE_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1, 3)


def fit_gate(
    dataset: Dataset, levels: list[Choices], posterior: ClusterPosterior, folds: np.ndarray
) -> nn.Module | None:
    """Return a module for log P(cluster | state) - log prior, or None unless it beats the prior."""
    free, prior = dataset.decisions[dataset.free], posterior.prior[0]
    first = free[free.positions() == 0]
    scaler = RankScaler(first.inputs)
    states = scaler.scale(first.inputs).numpy()
    episode = np.concatenate([choices.episode for choices in levels])
    by_episode = pd.DataFrame(posterior.responsibilities[0].T.numpy()).groupby(episode).mean()
    targets = by_episode.reindex(first.episode, fill_value=0).to_numpy() + 1e-6

    def fit(c: float, rows: np.ndarray) -> LogisticRegression:
        """Targets are soft, so a state appears once for each cluster, weighted by its responsibility."""
        inputs, labels = states[rows].repeat(len(prior), axis=0), np.tile(np.arange(len(prior)), rows.sum())
        return LogisticRegression(C=c, max_iter=1000, tol=1e-3).fit(inputs, labels, targets[rows].ravel())

    def predict(c: float, fitting: np.ndarray, held: np.ndarray) -> np.ndarray:
        return fit(c, fitting).predict_proba(states[held]).clip(1e-30)

    gains = {
        c: (targets * np.log(cross_fit(partial(predict, c), folds[first.episode]) / prior)).sum()
        for c in INVERSE_PENALTIES
    }
    best = max(gains, key=gains.__getitem__)
    if gains[best] <= MIN_NATS:
        return None
    model, layer = fit(best, np.ones(len(states), dtype=bool)), nn.Linear(states.shape[1], len(prior))
    # With two classes, scikit-learn keeps only the second one's logit.
    weights = np.pad(np.c_[model.coef_, model.intercept_], [(len(prior) - len(model.coef_), 0), (0, 0)])
    layer.load_state_dict(
        {"weight": torch.tensor(weights[:, :-1]), "bias": torch.tensor(weights[:, -1] - np.log(prior))}
    )
    return nn.Sequential(scaler, layer)
