"""Where a policy leads: how each choice changes the situations to come, if the policy acts from then on.

This is fitted-Q evaluation of quantities that the log shows exactly, so the reward's noise plays no part.
"""

import numpy as np

from preceptor_training.evaluation.regressors import Regressors

PENALTY = 1.0  # in students
CROSSED = 4  # leading components whose course may depend on what the policy wants
WISHES = 3  # directions in which the policy's preference varies


def successor_advantages(regressors: Regressors, choices: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """For each turn, what its action added to the later turns' `amounts`, beyond the policy's own choice."""
    log = regressors.log
    inputs, wanted, taken = _inputs(regressors, choices), choices[log.leads], log.rows.action[log.leads]
    ridge = PENALTY * np.eye(inputs.shape[1])
    free_mean = ridge * (np.arange(len(ridge)) > 0)
    added = np.zeros_like(amounts)
    to_come = np.zeros((len(log.first_turns), amounts.shape[1]))
    for turns in reversed(log.positions):
        x, later = inputs[turns], to_come[log.episode[turns]]
        # Each action departs from what all share, so that a rare one is taken to change little.
        expected = x @ np.linalg.solve(x.T @ x + free_mean, x.T @ later)
        rest = later - expected
        for action in np.unique(taken[turns]):
            did = taken[turns] == action
            effect = x @ np.linalg.solve(x[did].T @ x[did] + ridge, x[did].T @ rest[did])
            expected += wanted[turns, action, None] * effect
            added[turns] += (did - wanted[turns, action])[:, None] * effect
        to_come[log.episode[turns]] = amounts[turns] + expected
    return added


def _inputs(regressors: Regressors, choices: np.ndarray) -> np.ndarray:
    """The policy's preference is part of the state: that is how a rule that feeds on itself shows."""
    favour = (choices - regressors.log.logging)[regressors.log.leads]
    centred = favour - favour.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    wishes = favour @ axes[:, variances > 1e-9][:, -WISHES:]
    leading = 3 * regressors.leading
    crossed = np.hstack(
        [np.ones((len(favour), 1)), regressors.dose, regressors.pretest, leading[:, :CROSSED]]
    )
    return np.hstack([crossed, leading[:, CROSSED:], *(wish[:, None] * crossed for wish in wishes.T)])
