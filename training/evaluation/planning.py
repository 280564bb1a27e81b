"""How many students would settle an inconclusive evaluation, four times in five."""

from bisect import bisect_left

import numpy as np
from scipy.stats import norm

from training.evaluation.evidence import FEWEST_TO_JUDGE, Evidence, Finding

POWER = 0.8
SMALLEST_OF_INTEREST = 0.1  # standard deviations of the reward
SIZES = np.geomspace(FEWEST_TO_JUDGE, 100_000, 60)


def students_needed(evidence: Evidence, finding: Finding, alpha: float) -> int | None:
    """In all, in a log like this one. None if no log of a likely size would do."""
    if finding.verdict != "inconclusive" or set(finding.doubts) - {"few_students"}:
        return None
    error = (finding.gain.high - finding.gain.low) / 2 / norm.isf(alpha / 2)
    narrowing = _error_needed(evidence, finding, alpha) / error
    students = evidence.log.student.max() + 1
    fewest = students * max(narrowing**-2, FEWEST_TO_JUDGE / evidence.finishers, 1)
    sizes = SIZES[fewest < SIZES]
    first = bisect_left(sizes, True, key=lambda size: finding.narrowing(size / students) <= narrowing)
    return _two_figures(sizes[first]) if first < len(sizes) else None


def study_students_needed(evidence: Evidence, finding: Finding, alpha: float) -> int | None:
    """In all, in a new study that gives half of them the policy and half the baseline."""
    if finding.verdict != "inconclusive":
        return None
    finishers = (2 * evidence.outcomes.reward.unit / _error_needed(evidence, finding, alpha)) ** 2
    return _two_figures(max(finishers, FEWEST_TO_JUDGE) / evidence.finished.mean())


def _error_needed(evidence: Evidence, finding: Finding, alpha: float) -> float:
    size = max(abs(finding.gain.estimate), SMALLEST_OF_INTEREST * evidence.outcomes.reward.unit)
    return float(size / (norm.isf(alpha / 2) + norm.ppf(POWER)))


def _two_figures(students: float) -> int:
    step = 10 ** int(max(np.log10(students) - 1, 0))
    return int(np.ceil(students / step)) * step
