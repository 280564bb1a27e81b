"""Combines the doubly robust terms into one estimate and its interval.

The first-order terms are always kept. A joint term is one of higher order: an interaction between decisions.
With a prior variance p and a sampling variance v, it is shrunk by k = p / (p + v). The bias that this may
cause widens the interval:

    half-width^2 = t^2 sampling variance + z^2 (theta's posterior variance + sum (1 - k)^2 p),

where t has Satterthwaite's degrees of freedom. Sizes are in standard deviations of the outcome.
docs/benchmarks/evaluation.md shows what each allowance is for.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats

from preceptor_training.data.influence import winsorise
from preceptor_training.evaluation.doubly_robust import GainTerms
from preceptor_training.evaluation.importance_sampling import JOINT, ORDERS, PROBLEMS, STEPS
from preceptor_training.evaluation.turns import TurnLog

# The prior standard deviation of the second-order term has three parts, and halves with each further order.
JOINT_PRIOR = 0.1  # as a share of the first-order gain
REPETITION_PRIOR = 0.2  # for a policy that keeps to one kind of step
DRIFT_PRIOR, HARMLESS_DRIFT = 1.4, 0.1  # the first multiplies any drift (covariate shift) above the second
PRIOR_DECAY = 0.5 ** np.arange(ORDERS - 1)
SIGNIFICANT = 3  # standard errors, beyond which a joint term overrules its prior
NOISIEST = 0.25  # the standard error beyond which a joint term is too heavy-tailed for that
# The lower end is extended by this share of the posterior error. Actions have diminishing returns, so a
# linear model that extrapolates beyond the log tends to overestimate.
DOWNSIDE = 0.5
STEP_PRIOR = 0.3
RESOLUTION = 1e-3  # so that rounding in logged probabilities is never taken for a difference


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float

    @property
    def width(self) -> float:
        return self.high - self.low

    def times(self, unit: float) -> "Interval":
        return Interval(*(float(unit * number) for number in self))

    def plus(self, amount: float) -> "Interval":
        return Interval(*(number + amount for number in self))

    def widened(self, margin: float) -> "Interval":
        return Interval(self.estimate, self.low - margin, self.high + margin)

    def error(self, alpha: float) -> float:
        """Return the standard error of a normal interval of this width."""
        return float(self.width / 2 / stats.norm.isf(alpha / 2))

    def within(self, lowest: float, highest: float) -> "Interval":
        return Interval(*(float(np.clip(number, lowest, highest)) for number in self))


def interval(terms: GainTerms, log: TurnLog, alpha: float, drift: float) -> Interval:
    """Return the gain with its interval of level 1 - alpha, with students as the unit."""
    influence = np.column_stack([np.bincount(log.student, column) for column in terms.influence.T])
    outlying = _outlying(influence, terms.turn_noise, log)
    estimates, influence = terms.estimates - outlying.sum(axis=0), influence - outlying
    variances = np.maximum((influence**2).sum(axis=0), (terms.turn_noise**2).sum(axis=0))

    steps = _shrunk(estimates[STEPS], variances[STEPS])
    size = np.hypot(estimates[PROBLEMS] + steps, np.linalg.norm(terms.prior_gain))
    priors = (np.hypot(JOINT_PRIOR * size, REPETITION_PRIOR * terms.repetition) * PRIOR_DECAY) ** 2
    excess = np.maximum(estimates[JOINT] ** 2 - SIGNIFICANT**2 * variances[JOINT], 0)
    priors += excess * (np.maximum.accumulate(variances[JOINT]) < NOISIEST**2)
    kept = np.ones(len(estimates))
    kept[JOINT] = priors / np.maximum(priors + variances[JOINT], 1e-300)

    parts = influence @ kept
    # A rare action that happened to go well every time leaves no trace in the influence, but the design's
    # variance still allows for it.
    sampling = max(parts @ parts, (terms.design_noise**2).sum())
    freedom = min(2 * (parts @ parts) ** 2 / max((parts**4).sum(), 1e-300), len(parts) - 1)
    priors += (DRIFT_PRIOR * max(drift - HARMLESS_DRIFT, 0) * PRIOR_DECAY) ** 2
    posterior = np.linalg.norm(terms.posterior @ kept)
    half_width = np.sqrt(
        stats.t.isf(alpha / 2, max(freedom, 2)) ** 2 * sampling
        + stats.norm.isf(alpha / 2) ** 2 * (posterior**2 + (1 - kept[JOINT]) ** 2 @ priors)
        + RESOLUTION**2
    )
    centre = kept @ estimates
    low, high = centre - half_width - DOWNSIDE * posterior, centre + half_width
    return Interval(np.clip(centre - estimates[STEPS] + steps, low, high), low, high)


def _outlying(influence: np.ndarray, turn_noise: np.ndarray, log: TurnLog) -> np.ndarray:
    """Return the amount to clip from each student's influence, so that no one student decides the estimate.

    The limit is the larger of two: the winsorised influence, and the influence that drawing a rare action
    would explain. Students who drew one rightly have a large influence, and clipping it would make the
    interval too narrow.
    """
    first_order = influence[:, PROBLEMS] + influence[:, STEPS]
    usual = np.abs(winsorise(first_order, np.arange(len(first_order))))
    largest_noise = np.zeros(len(first_order))
    np.maximum.at(
        largest_noise, log.student[log.episode], np.abs(turn_noise[:, PROBLEMS] + turn_noise[:, STEPS])
    )
    limit = np.maximum(usual, SIGNIFICANT * np.sort(largest_noise)[-2])  # one student could set the largest
    size = np.abs(first_order)
    return influence * np.divide(size - limit, size, out=np.zeros_like(size), where=size > limit)[:, None]


def _shrunk(steps: float, variance: float) -> float:
    """Shrink the steps' term, since hundreds of steps share one noisy reward.

    It moves by at most 1.5 standard errors, as in the limited translation rule of Efron and Morris (1971).
    """
    limit = 1.5 * np.sqrt(variance)
    return steps - np.clip(steps * variance / (variance + STEP_PRIOR**2), -limit, limit)
