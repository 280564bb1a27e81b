"""What the linear models know at a decision. Nothing here depends on its action, or on later rows."""

import numpy as np
import pandas as pd
from scipy.linalg import helmert

from preceptor_training.evaluation.turns import TurnLog

FITTING_ROWS = 4000
CHUNK_ROWS = 20_000
COMPONENTS = 16
MOST_FEATURES = 200
STAGES = 24
RECENT, USUAL_HORIZON = 4, 20  # turns
EFFECT_COLUMNS = 160  # with many actions, each gets fewer components
# Prior spread of an action's effect along each input, relative to its average effect.
CLOCK_PRIOR, TIME_PRIOR, STATE_PRIOR, DOSE_PRIOR, AGREEMENT_PRIOR = 1.0, 0.5, 1.0, 0.2, 1.0
# How students differ by nature says only so much about what other choices would do to one of them.
INDUCED_SHARE = 0.5


class Regressors:
    def __init__(self, log: TurnLog) -> None:
        self.log = log
        time = _standard(log.position[:, None])
        self.pretest = pretest = _standard(log.dataset.episodes[["pretest"]].to_numpy())[log.episode]
        self.dose = dose = _standard(self._earlier_choices())
        edges = np.unique(np.quantile(log.position, np.linspace(0, 1, 4 * STAGES), method="nearest"))
        edges = edges[:: -(-len(edges) // STAGES)]
        self.stage = np.searchsorted(edges, log.position, side="right") - 1

        components = _components(log.rows.features, log.lead_rows, self.stage, MOST_FEATURES)
        self.leading = leading = components[:, :COMPONENTS]
        self.summary = np.hstack([pretest, dose, leading])
        self.stages = np.eye(len(edges))[self.stage]
        cohorts = pd.get_dummies(log.dataset.episodes["cohort"], dtype=float)
        cohorts = cohorts[cohorts.sum().nlargest(COMPONENTS).index].to_numpy(dtype=float)[log.episode]
        # Estimated probabilities summarise whatever the logging policy went by, so they absorb confounding.
        leaning = _standard(np.where(log.estimated[:, None], log.logging, 0)[log.leads])
        first = leading[log.first_turns][log.episode]
        crossed = [self.summary * time / 2, pretest * leading, pretest**2 / 2]
        self.detail = np.hstack(
            [3 * pretest, dose / 3, components, first, *crossed, time, cohorts, leaning / 2]
        )

        clock = np.hstack([time, _standard(time**2) / 2, _standard(time**3 - 1.8 * time) / 3])
        self._effects = []
        self.turn_columns = 0  # how many of `departures` are about the turn's own decision; they come first
        for here in (log.leads, ~log.leads):
            rows = np.flatnonzero(here & log.dataset.free)
            if not len(rows):
                continue
            actions = np.flatnonzero(log.rows.allowed[rows].any(axis=0))
            turn, width = log.turn[rows], max(EFFECT_COLUMNS // len(actions) // 2, 1)
            if here is log.leads:
                # A long episode's total can stray many deviations from the log's, yet matter no more.
                total = min(USUAL_HORIZON / log.horizon, 1) ** 0.5
                dose_priors = DOSE_PRIOR * np.repeat([total, 1, 1], dose.shape[1] // 3)
                diet = np.hstack([dose, dose * time])
                own = leading - (1 - INDUCED_SHARE) * diet @ np.linalg.lstsq(diet, leading)[0]
                state, size = np.hstack([pretest / 3, own])[turn, :width], 1.0
                state = np.hstack([STATE_PRIOR * state, (dose_priors * dose)[turn, :width]])
                state = np.hstack([state, TIME_PRIOR * state * time[turn]])
            else:  # a problem's steps together weigh as much as its own decision
                state = STATE_PRIOR * _components(
                    log.rows.features, rows, self.stage[turn], min(width, COMPONENTS // 2)
                )
                size = len(np.unique(turn)) / len(rows)
            inputs = size * np.hstack([np.ones((len(rows), 1)), CLOCK_PRIOR * clock[turn], state])
            self.turn_columns += (here is log.leads) * (len(actions) - 1) * inputs.shape[1]
            self._effects.append((rows, actions, inputs))
        self.surprises = self.departures(log.logging)

    def departures(self, choices: np.ndarray) -> np.ndarray:
        """For each turn, the sum of (action taken - `choices`) x inputs; its effect is linear in these."""
        log = self.log
        parts = [np.zeros((len(log.episode), 0))]
        for rows, actions, inputs in self._effects:
            centred = (log.rows.action[rows, None] == actions) - choices[np.ix_(rows, actions)]
            turns, starts = np.unique(log.turn[rows], return_index=True)
            for contrast in helmert(len(actions)) @ centred.T:
                parts.append(np.zeros((len(log.episode), inputs.shape[1])))
                parts[-1][turns] = np.add.reduceat(contrast[:, None] * inputs, starts)
        return np.hstack(parts)

    def agreement(self, choices: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """The same for how much the policy favours an action, which may reflect what no linear input can."""
        log = self.log
        favour = choices - log.logging
        centred = favour[np.arange(len(favour)), log.rows.action] - (favour * centre).sum(axis=1)
        return AGREEMENT_PRIOR * (log.leads * centred)[log.lead_rows, None]

    def _earlier_choices(self) -> np.ndarray:
        """How much more of each action than usual the student has had: so far, lately, and last."""
        log = self.log
        taken = pd.get_dummies(log.rows.action[log.leads], dtype=float)
        taken = taken[taken.sum().nlargest(COMPONENTS // 2).index[:-1]]
        taken -= taken.groupby(log.position).transform("mean")
        grouped = taken.groupby(log.episode)
        recent = [grouped.shift(turns, fill_value=0).to_numpy() for turns in range(1, RECENT + 1)]
        return np.hstack([grouped.cumsum() - taken, np.sum(recent, axis=0), recent[0]])


def _components(features: np.ndarray, rows: np.ndarray, stage: np.ndarray, count: int) -> np.ndarray:
    """Principal components of how students differ at one stage, with a total variance of one.

    Counts and times mostly tell the stage, and would pass off an effect of time as one of the state.
    """
    drawn = np.random.default_rng(0).permutation(len(rows))[:FITTING_ROWS]
    sample = pd.DataFrame(features[rows[drawn]], dtype=float)
    low, middle, high = sample.quantile([0.1, 0.5, 0.9]).fillna(0).to_numpy()
    spread = np.where(high > low, (high - low) / 2.5, sample.std().fillna(0).to_numpy())
    spread[spread == 0] = np.inf

    def bounded(values: np.ndarray) -> np.ndarray:
        scaled = ((values - middle) / spread).clip(-3, 3)
        return np.where(np.isnan(scaled), 0, scaled)

    scaled = bounded(sample.to_numpy())
    centres = pd.DataFrame(scaled).groupby(stage[drawn]).mean()
    centres = centres.reindex(range(stage.max() + 1), fill_value=0).to_numpy()
    scaled -= centres[stage[drawn]]
    width = scaled.std(axis=0).clip(0.1)
    variances, axes = np.linalg.eigh((scaled / width).T @ (scaled / width) / len(scaled))
    kept = np.flatnonzero(variances > 1e-6)[::-1][:count]
    axes = axes[:, kept] / width[:, None] / np.sqrt(variances[kept].sum() or 1)
    chunks = np.array_split(rows, len(rows) // CHUNK_ROWS + 1)
    return np.vstack([bounded(features[chunk]) @ axes for chunk in chunks]) - (centres @ axes)[stage]


def _standard(values: np.ndarray) -> np.ndarray:
    """Mean 0 and standard deviation 1; unknown values and constant columns give 0."""
    frame = pd.DataFrame(values, dtype=float)
    spread = frame.std()
    return ((frame - frame.mean()) / spread.where(spread > 1e-9)).fillna(0).to_numpy(dtype=float)
