"""Ridge regression: the w that minimises sum_i weight_i (y_i - x_i . w)^2 + sum_j penalty_j w_j^2.

It is solved from X'X and X'y, which are sums over students. One pass over the data therefore serves every
fold, penalty and target, where scikit-learn's estimators would each read the rows again.
"""

from collections.abc import Iterable

import numpy as np

UNPENALISED = 1e-6  # keeps the equations solvable where a fold lacks a column
PENALTIES = np.logspace(-3, 2, 11)  # for each row


def ridge(inputs: np.ndarray, targets: np.ndarray, penalty: float | np.ndarray) -> np.ndarray:
    """Return the coefficients [columns, targets]. `penalty` is one number, or one for each column."""
    inputs = inputs.astype(np.float64, copy=False)
    return _solve(inputs.T @ inputs, inputs.T @ targets, penalty)


class CrossFittedRidge:
    """One ridge regression for each fold, fitted on the other folds. Targets are [rows, targets].

    The columns where `penalised` is false, such as an intercept, are not shrunk. A row of weight zero is
    predicted, but plays no part in any fit. Products over rows keep the inputs' precision, and the equations
    are solved in 64 bits.
    """

    def __init__(
        self,
        inputs: np.ndarray,
        folds: np.ndarray,
        weights: np.ndarray | None = None,
        penalised: np.ndarray | bool = True,
        penalty: float = 1.0,
    ) -> None:
        self.penalty, self._penalised = penalty, np.asarray(penalised)
        self._type = np.result_type(inputs, np.float32)
        self._weights = (np.ones(len(inputs)) if weights is None else weights)[:, None].astype(self._type)
        self._rows = [np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)]
        self._inputs = [inputs[rows] for rows in self._rows]
        rooted = (x * np.sqrt(self._weights[rows]) for x, rows in zip(self._inputs, self._rows, strict=True))
        self._grams = np.array([x.T @ x for x in rooted], dtype=np.float64)

    def tune(self, targets: np.ndarray, penalties: Iterable[float]) -> None:
        """Set `penalty` to the one with the least out-of-fold squared error."""
        moments = self._moments(targets)

        def error(penalty: float) -> float:
            coefficients = self._fit(moments, penalty)
            return float((coefficients * (self._grams @ coefficients - 2 * moments)).sum())

        self.penalty = min(penalties, key=error)

    def coefficients(self, targets: np.ndarray) -> np.ndarray:
        """Return [folds, columns, targets]."""
        return self._fit(self._moments(targets), self.penalty)

    def predict(self, targets: np.ndarray) -> np.ndarray:
        """Return each row's out-of-fold prediction of its targets."""
        predictions = np.empty(targets.shape)
        for x, rows, coefficients in zip(self._inputs, self._rows, self.coefficients(targets), strict=True):
            predictions[rows] = x @ coefficients.astype(self._type)
        return predictions

    def _moments(self, targets: np.ndarray) -> np.ndarray:
        weighted = (self._weights * targets).astype(self._type)
        moments = [x.T @ weighted[rows] for x, rows in zip(self._inputs, self._rows, strict=True)]
        return np.array(moments, dtype=np.float64)

    def _fit(self, moments: np.ndarray, penalty: float) -> np.ndarray:
        gram, moment = (by_fold.sum(axis=0) - by_fold for by_fold in (self._grams, moments))
        return _solve(gram, moment, penalty * self._penalised)


def out_of_fold(inputs: np.ndarray, target: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Return each row's out-of-fold prediction, with an intercept and a tuned penalty. NaN is no target."""
    model, targets = _tuned(inputs, target, folds)
    return model.predict(targets)[:, 0]


def fold_average(inputs: np.ndarray, target: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Return the mean prediction of `out_of_fold`'s models: one function for all rows, and not held out."""
    model, targets = _tuned(inputs, target, folds)
    coefficients = model.coefficients(targets).mean(axis=0)[:, 0].astype(inputs.dtype)
    return coefficients[0] + inputs @ coefficients[1:]


def _tuned(inputs: np.ndarray, target: np.ndarray, folds: np.ndarray) -> tuple[CrossFittedRidge, np.ndarray]:
    known = ~np.isnan(target)
    design = np.hstack([np.ones((len(inputs), 1), inputs.dtype), inputs])
    model = CrossFittedRidge(design, folds, known.astype(float), penalised=np.arange(design.shape[1]) > 0)
    targets = np.where(known, target, 0)[:, None]
    model.tune(targets, PENALTIES * (known.sum() + 1))
    return model, targets


def _solve(gram: np.ndarray, moment: np.ndarray, penalty: float | np.ndarray) -> np.ndarray:
    return np.linalg.solve(gram + np.eye(gram.shape[-1]) * np.maximum(penalty, UNPENALISED), moment)
