"""How many students would settle an inconclusive evaluation, four times in five."""

from bisect import bisect_left

import numpy as np
from scipy.stats import norm

from preceptor_training.evaluation.estimator import FEWEST_FOR_VERDICT, OffPolicyEstimator, PolicyComparison

POWER = 0.8
SMALLEST_OF_INTEREST = 0.1  # standard deviations of the reward
LIKELY_GAIN = 0.4  # the same: a prior, since a noisy estimate's size is mostly its noise
STUDY_ALPHA = 0.05
SIZES = np.geomspace(FEWEST_FOR_VERDICT, 100_000, 60)


def students_needed(estimator: OffPolicyEstimator, finding: PolicyComparison, alpha: float) -> int | None:
    """In all, in a log like this one. None if no log of a likely size would do."""
    if finding.verdict != "inconclusive" or set(finding.withheld) - {"few_students"}:
        return None
    narrowing = _error_needed(_size(estimator, finding), alpha) / finding.error
    students = estimator.log.student.max() + 1
    fewest = students * max(narrowing**-2, FEWEST_FOR_VERDICT / estimator.finishers, 1)
    sizes = SIZES[fewest < SIZES]
    first = bisect_left(sizes, True, key=lambda size: finding.narrowing(size / students) <= narrowing)
    return _two_figures(sizes[first]) if first < len(sizes) else None


def study_students_needed(estimator: OffPolicyEstimator, finding: PolicyComparison) -> int | None:
    """In all, in a new study that gives half of them the policy and half the baseline."""
    if finding.verdict != "inconclusive":
        return None
    error = _error_needed(_size(estimator, finding), STUDY_ALPHA)
    finishers = (2 * estimator.outcomes.reward.unit / error) ** 2
    return _two_figures(max(finishers, FEWEST_FOR_VERDICT) / estimator.log.mean(estimator.finished))


def _size(estimator: OffPolicyEstimator, finding: PolicyComparison) -> float:
    """The gain to plan for."""
    unit = estimator.outcomes.reward.unit
    likely = abs(finding.gain.estimate) / (1 + (finding.error / (LIKELY_GAIN * unit)) ** 2)
    return max(likely, SMALLEST_OF_INTEREST * unit)


def _error_needed(size: float, alpha: float) -> float:
    return float(size / (norm.isf(alpha / 2) + norm.ppf(POWER)))


def _two_figures(students: float) -> int:
    step = 10 ** int(max(np.log10(students) - 1, 0))
    return int(np.ceil(students / step)) * step
