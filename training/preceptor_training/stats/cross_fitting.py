"""Cross-fitting: each row is predicted by a model that was fitted without its student."""

from collections.abc import Callable

import numpy as np

FOLDS = 5


def student_folds(
    student: np.ndarray, seed: int = 0, count: int = FOLDS, strata: np.ndarray | None = None
) -> np.ndarray:
    """Return a fold for each entry of `student`, which numbers the students from 0.

    All of a student's entries share a fold. `strata` has a value for each student, and each stratum is spread
    evenly over the folds.
    """
    shuffled = np.random.default_rng(seed).permutation(student.max(initial=-1) + 1)
    rank = shuffled if strata is None else np.argsort(np.lexsort([shuffled, strata]))
    return (rank % count)[student]


def cross_fit(predict: Callable[[np.ndarray, np.ndarray], np.ndarray], folds: np.ndarray) -> np.ndarray:
    """Return each row's out-of-fold prediction.

    `predict(fitting, held)` gets two masks. It fits a model on the first, and predicts the second.
    """
    parts = np.concatenate([predict(folds != fold, folds == fold) for fold in np.unique(folds)])
    return parts[np.argsort(np.argsort(folds, kind="stable"))]
