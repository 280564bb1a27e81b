"""From terms to one estimate and its interval. What the log cannot measure widens the interval."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import stats

from preceptor_training.data.influence import winsorise
from preceptor_training.evaluation.doubly_robust import GainTerms
from preceptor_training.evaluation.importance_sampling import JOINT, ORDERS, PROBLEMS, STEPS
from preceptor_training.evaluation.turns import TurnLog

# The prior spread of what pairs of decisions add beyond the model, as a share of the first-order gain,
# and its decay with each further order. Sizes are in standard deviations of the outcome.
JOINT_SHARE, JOINT_DECAY, SMALLEST_GAIN = 0.1, 0.5, 0.6
MONOTONY_PRIOR = 0.2  # the same for a policy that keeps to one kind of step
DRIFT_PRIOR, HARMLESS_DRIFT = 1.4, 0.1  # and for each share of its choices that would be others in use
CLEAR = 3  # standard errors, beyond which a joint term overrules its prior
AFFORDABLE = 0.12  # a joint term whose standard error is well below this is kept whole
HOPELESS = 0.25  # a standard error beyond which a joint term is too wild for that
DIMINISHING = 0.5  # of the model's own uncertainty: what a log cannot show is more often a loss than a gain
STEP_PRIOR = 0.3
RESOLUTION = 1e-3  # so that rounding in logged probabilities is never taken for a difference


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float

    def times(self, unit: float) -> "Interval":
        return Interval(*(float(unit * number) for number in self))

    def plus(self, amount: float) -> "Interval":
        return Interval(*(number + amount for number in self))

    def widened(self, margin: float) -> "Interval":
        return Interval(self.estimate, self.low - margin, self.high + margin)

    def error(self, alpha: float) -> float:
        """The standard error of a normal interval of this width."""
        return float((self.high - self.low) / 2 / stats.norm.isf(alpha / 2))

    def within(self, lowest: float, highest: float) -> "Interval":
        return Interval(*(float(np.clip(number, lowest, highest)) for number in self))


def interval(terms: GainTerms, log: TurnLog, alpha: float, drift: float) -> Interval:
    influence = np.column_stack([np.bincount(log.student, column) for column in terms.influence.T])
    outlying = _outlying(influence, terms.spread, log)
    terms, influence = replace(terms, estimates=terms.estimates - outlying.sum(axis=0)), influence - outlying
    errors = np.maximum((influence**2).sum(axis=0), (terms.spread**2).sum(axis=0))

    first = terms.estimates[PROBLEMS] + _calmed(terms.estimates[STEPS], errors[STEPS])
    size = np.hypot(first, np.linalg.norm(terms.stakes).clip(SMALLEST_GAIN))
    decay = JOINT_DECAY ** np.arange(ORDERS - 1)
    priors = (np.hypot(JOINT_SHARE * size, MONOTONY_PRIOR * terms.monotony) * decay) ** 2
    excess = np.maximum(terms.estimates[JOINT] ** 2 - CLEAR**2 * errors[JOINT], 0)
    priors += excess * (np.maximum.accumulate(errors[JOINT]) < HOPELESS**2)
    kept = np.ones(len(errors))
    affordable = 1 / (1 + (np.maximum.accumulate(errors[JOINT]) / AFFORDABLE**2) ** 3)
    kept[JOINT] = np.maximum(priors / (priors + errors[JOINT]), affordable)

    parts = influence @ kept
    measured = parts @ parts
    # A rare action that happened to go well every time leaves no trace in the parts; the design knows of it.
    sampling = max(measured, (terms.divergence**2).sum())
    priors += (DRIFT_PRIOR * max(drift - HARMLESS_DRIFT, 0) * decay) ** 2
    modelled = np.linalg.norm(terms.shrinkage @ kept)
    unmeasured = modelled**2 + (1 - kept[JOINT]) ** 2 @ priors
    # Satterthwaite's degrees of freedom: few where a few students carry the estimate.
    freedom = min(2 * measured**2 / max((parts**4).sum(), 1e-300), len(parts) - 1)
    reach = np.sqrt(
        stats.t.isf(alpha / 2, max(freedom, 2)) ** 2 * sampling
        + stats.norm.isf(alpha / 2) ** 2 * unmeasured
        + RESOLUTION**2
    )
    centre = kept @ terms.estimates
    estimate = centre - terms.estimates[STEPS] + _calmed(terms.estimates[STEPS], errors[STEPS])
    low, high = centre - reach - DIMINISHING * modelled, centre + reach
    return Interval(np.clip(estimate, low, high), low, high)


def _outlying(influence: np.ndarray, spread: np.ndarray, log: TurnLog) -> np.ndarray:
    """The part of each student's influence that is beyond both their classmates' and a rare action's.

    Whatever a student sends reaches the estimate as their influence. But the few who drew a rare action
    rightly have a large one, and clipping theirs would narrow the interval.
    """
    first_order = influence[:, PROBLEMS] + influence[:, STEPS]
    usual = np.abs(winsorise(first_order, np.arange(len(first_order))))
    rarest = np.zeros(len(first_order))
    np.maximum.at(rarest, log.student[log.episode], np.abs(spread[:, PROBLEMS] + spread[:, STEPS]))
    limit = np.maximum(usual, CLEAR * np.sort(rarest)[-2])  # not the largest, which one student could set
    size = np.abs(first_order)
    return influence * np.divide(size - limit, size, out=np.zeros_like(size), where=size > limit)[:, None]


def _calmed(steps: float, variance: float) -> float:
    """Hundreds of steps share one noisy reward, so their term is shrunk, by at most 1.5 standard errors."""
    limit = 1.5 * np.sqrt(variance)
    return steps - np.clip(steps * variance / (variance + STEP_PRIOR**2), -limit, limit)
