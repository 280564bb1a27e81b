"""Ridge forecasts on rows, in which a student's rows count as the one piece of evidence that they are."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from preceptor_training.algorithms.reinforcement.experience import some_rows

MOST_ROWS = 100_000
PENALTIES = torch.logspace(-3, 2, 11, dtype=torch.float64)


def forecast(inputs: Tensor, target: Tensor, folds: Tensor) -> Tensor:
    """[rows, folds]: what each fold's ridge, fitted on the other folds, makes of each row.

    The penalty is the one with the least held-out error. A missing target is NaN.
    """
    known = some_rows((~target.isnan()).nonzero()[:, 0], MOST_ROWS)
    middle = target[known].mean().nan_to_num()
    grams, moments = [], []
    for fold in range(int(folds.max()) + 1):
        rows = known[folds[known] == fold]
        part = pad(inputs[rows], (1, 0), value=10)  # large, so that the intercept is hardly shrunk
        grams.append((part.T @ part).double())
        moments.append((part.T @ (target[rows] - middle)).double())
    gram, moment = torch.stack(grams), torch.stack(moments)[..., None]
    spread, axes = torch.linalg.eigh(gram.sum(dim=0) - gram)
    shrunk = spread[..., None].clamp(min=0) + PENALTIES * (len(known) + 1)
    weights = axes @ (axes.mT @ (moment.sum(dim=0) - moment) / shrunk)
    errors = (weights * (gram @ weights - 2 * moment)).sum(dim=(0, 1))
    best = weights[..., errors.argmin()].T.float()
    return middle + 10 * best[0] + inputs @ best[1:]


def held_out(inputs: Tensor, target: Tensor, folds: Tensor) -> Tensor:
    """Each row's forecast from the ridge that never saw its student."""
    return forecast(inputs, target, folds).gather(1, folds[:, None])[:, 0]
