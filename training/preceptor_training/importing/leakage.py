"""Tests for target leakage: whether a row's features were recorded after its action.

An action leaves a trace, such as a counter that rises or a time that is zero. If features come after the
action, the trace is in the action's own row. If they come before, it is in the next row, which then says
more about the action than its own row does, however predictable the tutor was.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from preceptor_training.data.dataset import Dataset
from preceptor_training.stats.cross_fitting import student_folds
from preceptor_training.stats.ridge import CrossFittedRidge

GIVEN_AWAY = 0.97  # AUC
SUSPICIOUS = 0.85
SURE_Z = 3.7  # the best of some hundred columns seldom gets this far by luck
MOST_CELLS = 600_000
RIDGE = 0.05  # the penalty for each row


class Leak(NamedTuple):
    """An action that the features of its own rows predict."""

    action: str
    auc: float
    column: str  # the best single predictor
    explained: bool  # the next row predicts the action far better, so the features precede it

    @property
    def gives_away(self) -> bool:
        return self.auc >= GIVEN_AWAY and not self.explained

    def describe(self) -> str:
        return f"(AUC {self.auc:.2f} for {self.action}; {self.column} tells most)"


def find_leak(features: dict[str, np.ndarray], dataset: Dataset) -> Leak | None:
    """Find the action that its own rows predict best, if suspiciously well. Each level is tested apart."""
    action = dataset.table["action"].to_numpy()
    episode, level = dataset.decisions.episode, dataset.decisions.level
    position = pd.Series(np.arange(len(episode))).groupby(episode)
    before, after = (position.shift(by, fill_value=-1).to_numpy() for by in (1, -1))
    names, leaks = list(features), []

    def states(rows: np.ndarray) -> np.ndarray:
        return np.column_stack([np.where(rows < 0, np.nan, values[rows]) for values in features.values()])

    for one in np.unique(level[dataset.free]) if features else []:
        rows = np.random.default_rng(0).permutation(np.flatnonzero(dataset.free & (level == one)))
        rows = rows[: min(max(MOST_CELLS // len(names), 1000), 5000)]
        own = _ActionClassifier(states(rows), states(before[rows]), episode[rows])
        inner = rows[after[rows] >= 0]
        for actions in _contrasts(action[rows], own):
            taken = np.isin(action[rows], actions)
            auc, column = own.auc(taken)
            error = np.sqrt((len(rows) + 1) / (12 * taken.sum() * (~taken).sum()))  # Mann-Whitney
            if auc < SUSPICIOUS or (auc - 0.5) / error < SURE_Z:
                continue
            explained = False
            if 0 < (later := np.isin(action[inner], actions)).sum() < len(inner):
                trace = _ActionClassifier(states(after[inner]), states(inner), episode[inner]).auc(later)[0]
                explained = 1 - trace < (1 - auc) / 4 - 1 / len(inner)
            if auc >= GIVEN_AWAY or not explained:
                leaks.append(Leak(" or ".join(actions), auc, names[column % len(names)], explained))
    return max(leaks, key=lambda leak: (leak.gives_away, leak.auc), default=None)


def _contrasts(action: np.ndarray, classifier: "_ActionClassifier") -> Iterator[list[str]]:
    """Yield the sets of actions to tell from the rest. With two actions, one contrast is enough."""
    names = pd.Series(action).value_counts().index
    for name in names[: 8 if len(names) > 2 else len(names) - 1]:
        yield [name]
    if len(names) > 3:
        # A counter that several actions raise gives none of them away by itself.
        means = pd.DataFrame(classifier.changes).groupby(action).transform("mean")
        column = means.var().fillna(0).argmax()
        raising = (means[column] > (means[column].min() + means[column].max()) / 2).to_numpy()
        if _auc(classifier.changes[:, [column]], raising)[0] >= GIVEN_AWAY:
            yield sorted(set(action[raising]))


class _ActionClassifier:
    """Predicts an action from the ranks of the features and of their changes, and which are empty or zero."""

    def __init__(self, state: np.ndarray, earlier: np.ndarray, episode: np.ndarray) -> None:
        change = state - earlier
        ranks = pd.DataFrame(np.hstack([state, change, np.isnan(state), state == 0])).rank()
        self.columns = ranks.to_numpy()
        self.changes = self.columns[:, state.shape[1] : 2 * state.shape[1]]
        design = ((ranks - ranks.mean()) / ranks.std()).loc[:, ranks.std() > 0].fillna(0).to_numpy()
        self._ridge = CrossFittedRidge(design, student_folds(episode), penalty=RIDGE * len(design))

    def auc(self, taken: np.ndarray) -> tuple[float, int]:
        """Return the AUC of the best column or of a cross-fitted ridge on all, and which column is best."""
        single = _auc(self.columns, taken)
        single = np.maximum(single, 1 - single)
        scores = self._ridge.predict((taken - taken.mean())[:, None])
        together = _auc(pd.DataFrame(scores).rank().to_numpy(), taken)[0]
        return float(max(single.max(), together)), int(single.argmax())


def _auc(ranks: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """Return the AUC of each column of ranks where it is known, or 0.5 if under half of either class is."""
    known = ~np.isnan(ranks)
    yes, no = known[taken].sum(axis=0), known[~taken].sum(axis=0)
    auc = (np.nansum(ranks[taken], axis=0) - yes * (yes + 1) / 2) / np.maximum(yes * no, 1)
    return np.where((2 * yes >= taken.sum()) & (2 * no >= (~taken).sum()), auc, 0.5)
