"""The regressors of the evaluator's linear models. None depends on a decision's action, or on later rows.

The advantage model is a structural nested mean model (Robins, 1994): an action's direct effect is linear in
a vector x of effect modifiers. Each column is scaled by the prior standard deviation of its coefficient,
relative to that of the action's average effect.
"""

import numpy as np
import pandas as pd
from scipy.linalg import helmert

from preceptor_training.evaluation.turns import TurnLog
from preceptor_training.stats.pca import principal_axes

FITTING_ROWS, CHUNK_ROWS = 4000, 20_000  # these bound the time and memory of the principal components
MOST_COMPONENTS, LEADING_COMPONENTS = 200, 16  # for the baseline, and for the advantages
STAGES = 24  # groups of positions in an episode, each with its own intercept
MODIFIERS = 80  # shared among the actions, so with many actions each gets fewer components
TIME_PRIOR, HISTORY_PRIOR = 0.5, 0.2
USUAL_HORIZON = 20  # turns


class Regressors:
    """The columns that describe each turn of a log."""

    def __init__(self, log: TurnLog) -> None:
        self.log = log
        edges = np.unique(np.quantile(log.position, np.linspace(0, 1, 4 * STAGES), method="nearest"))
        edges = edges[:: -(-len(edges) // STAGES)]
        self.stage = np.searchsorted(edges, log.position, side="right") - 1
        self.stages = np.eye(len(edges))[self.stage]
        pretest = _standardised(log.dataset.episodes[["pretest"]].to_numpy())[log.episode]
        totals, last = self._action_history()
        components = _components(log.rows.features, log.first_rows, self.stage)
        self.leading = components[:, :LEADING_COMPONENTS]
        self.context = np.hstack([pretest, totals, last])

        cohorts = pd.get_dummies(log.dataset.episodes["cohort"], dtype=float)
        cohorts = cohorts[cohorts.sum().nlargest(LEADING_COMPONENTS).index].to_numpy(dtype=float)[log.episode]
        # Estimated propensities summarise what the logging policy depended on, so they absorb confounding.
        propensities = _standardised(np.where(log.estimated[:, None], log.logging, 0)[log.opens_turn])
        self.baseline = np.hstack([3 * pretest, totals / 3, last / 3, components, cohorts, propensities / 2])

        time = _standardised(log.position[:, None])
        trend = np.hstack([np.ones_like(time), time])
        # A policy can move a long episode's action counts by many more standard deviations than a short
        # one's. Their total effect should be no larger, so their prior shrinks with the horizon.
        history = HISTORY_PRIOR * np.hstack([totals * min(USUAL_HORIZON / log.horizon, 1) ** 0.5, last])
        self._levels = []  # for each: its free rows, its actions, and the rows' effect modifiers
        self.turn_columns = 0  # how many effect columns are about the turn's own decision; they come first
        for here in (log.opens_turn, ~log.opens_turn):
            if not len(rows := np.flatnonzero(here & log.dataset.free)):
                continue
            actions, turn = np.flatnonzero(log.rows.allowed[rows].any(axis=0)), log.turn[rows]
            if here is log.opens_turn:
                width = max(MODIFIERS // len(actions), 1)
                state = np.hstack([np.hstack([pretest / 3, self.leading])[:, :width], history[:, :width]])
                modifiers = np.hstack([trend, state, TIME_PRIOR * state * time])[turn]
                self.turn_columns = (len(actions) - 1) * modifiers.shape[1]
            else:  # a problem's steps together weigh as much as its own decision
                modifiers = trend[turn] * len(np.unique(turn)) / len(rows)
            self._levels.append((rows, actions, modifiers))
        self.instruments = self.effect_columns(log.logging)

    def effect_columns(self, probabilities: np.ndarray) -> np.ndarray:
        """Return each turn's sum of (action indicator - probabilities) x, for each contrast of actions."""
        log, parts = self.log, []
        for rows, actions, modifiers in self._levels:
            centred = (log.rows.action[rows, None] == actions) - probabilities[np.ix_(rows, actions)]
            turns, starts = np.unique(log.turn[rows], return_index=True)
            for contrast in helmert(len(actions)) @ centred.T:
                parts.append(np.zeros((len(log.episode), modifiers.shape[1])))
                parts[-1][turns] = np.add.reduceat(contrast[:, None] * modifiers, starts)
        return np.hstack(parts)

    def _action_history(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each common action's count so far and whether it came last, both centred by position."""
        log = self.log
        taken = pd.get_dummies(log.rows.action[log.opens_turn], dtype=float)
        taken = taken[taken.sum().nlargest(LEADING_COMPONENTS // 2).index[:-1]]
        taken -= taken.groupby(log.position).transform("mean")
        grouped = taken.groupby(log.episode)
        return _standardised(grouped.cumsum() - taken), _standardised(grouped.shift(fill_value=0))


def _components(features: np.ndarray, rows: np.ndarray, stage: np.ndarray) -> np.ndarray:
    """Return the principal components of the features within each stage, with a total variance of one.

    Counts and times grow with the stage, so uncentred they would confound the state's effect with time's.
    """
    drawn = np.random.default_rng(0).permutation(len(rows))[:FITTING_ROWS]
    sample = pd.DataFrame(features[rows[drawn]], dtype=float)
    low, median, high = sample.quantile([0.1, 0.5, 0.9]).fillna(0).to_numpy()
    scale = np.where(high > low, (high - low) / 2.5, sample.std().fillna(0).to_numpy())
    scale[scale == 0] = np.inf

    def robustly_scaled(values: np.ndarray) -> np.ndarray:
        return np.nan_to_num(((values - median) / scale).clip(-3, 3))

    scaled = robustly_scaled(sample.to_numpy())
    centres = pd.DataFrame(scaled).groupby(stage[drawn]).mean()
    centres = centres.reindex(range(stage.max() + 1), fill_value=0).to_numpy()
    scaled -= centres[stage[drawn]]
    sd = scaled.std(axis=0).clip(0.1)
    axes, variances = principal_axes(scaled / sd)
    count = min((variances > 1e-6).sum(), MOST_COMPONENTS)
    axes = axes[:, :count] / sd[:, None] / np.sqrt(variances[:count].sum() or 1)
    chunks = np.array_split(rows, len(rows) // CHUNK_ROWS + 1)
    return np.vstack([robustly_scaled(features[chunk]) @ axes for chunk in chunks]) - (centres @ axes)[stage]


def _standardised(values: np.ndarray | pd.DataFrame) -> np.ndarray:
    """Scale each column to mean 0 and standard deviation 1. Unknown values and constant columns give 0."""
    frame = pd.DataFrame(values, dtype=float)
    sd = frame.std()
    return ((frame - frame.mean()) / sd.where(sd > 1e-9)).fillna(0).to_numpy(dtype=float)
