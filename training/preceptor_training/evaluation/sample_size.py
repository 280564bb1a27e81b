"""Power analysis: how many students would settle an inconclusive evaluation, four times in five."""

from bisect import bisect_left

import numpy as np
from scipy.stats import norm

from preceptor_training.evaluation.estimator import FEWEST_FOR_VERDICT, OffPolicyEstimator, PolicyComparison

POWER = 0.8
SMALLEST_OF_INTEREST = 0.1  # standard deviations of the reward
GAIN_PRIOR = 0.4  # in the same unit; it shrinks a noisy estimate, whose size is mostly its noise
STUDY_ALPHA = 0.05
SIZES = np.geomspace(FEWEST_FOR_VERDICT, 100_000, 60)


def students_needed(estimator: OffPolicyEstimator, found: PolicyComparison, alpha: float) -> int | None:
    """Return the total size of a log like this one that would do, or None if no plausible size would."""
    if found.verdict != "inconclusive" or set(found.withheld) - {"few_students"}:
        return None
    narrowing = _error_needed(_effect_size(estimator, found), alpha) / found.error
    students = estimator.log.student.max() + 1
    fewest = students * max(narrowing**-2, FEWEST_FOR_VERDICT / estimator.finishers, 1)
    sizes = SIZES[fewest < SIZES]
    first = bisect_left(sizes, True, key=lambda size: found.narrowing(size / students) <= narrowing)
    return _two_figures(sizes[first]) if first < len(sizes) else None


def study_students_needed(estimator: OffPolicyEstimator, found: PolicyComparison) -> int | None:
    """Return the size of a new study that gives half of its students the policy and half the baseline."""
    if found.verdict != "inconclusive":
        return None
    error = _error_needed(_effect_size(estimator, found), STUDY_ALPHA)
    finishers = (2 * estimator.outcomes.reward.unit / error) ** 2
    return _two_figures(max(finishers, FEWEST_FOR_VERDICT) / estimator.log.mean(estimator.finished))


def _effect_size(estimator: OffPolicyEstimator, found: PolicyComparison) -> float:
    """Return the gain to plan for: the posterior mean's size, or the smallest of interest."""
    unit = estimator.outcomes.reward.unit
    likely = abs(found.gain.estimate) / (1 + (found.error / (GAIN_PRIOR * unit)) ** 2)
    return max(likely, SMALLEST_OF_INTEREST * unit)


def _error_needed(size: float, alpha: float) -> float:
    return float(size / (norm.isf(alpha / 2) + norm.ppf(POWER)))


def _two_figures(students: float) -> int:
    step = 10 ** int(max(np.log10(students) - 1, 0))
    return int(np.ceil(students / step)) * step
