"""How each action changes the later turns' features, if the target policy acts from then on.

The successor features of a policy pi (Barreto et al., 2017) are the expected sum of the features phi to come:

    psi_t(s, a) = E[phi_{t+1} + sum_b pi(b | s_{t+1}) psi_{t+1}(s_{t+1}, b) | s_t = s, a_t = a].

They are found by fitted-Q evaluation (Le, Voloshin and Yue, 2019), with a ridge regression at each position,
from the last to the first. The log shows the features exactly, so the reward's noise plays no part.
"""

import numpy as np

from preceptor_training.evaluation.regressors import Regressors
from preceptor_training.stats.pca import principal_axes
from preceptor_training.stats.ridge import ridge

PENALTY = 1.0  # in students
CROSSED_COMPONENTS = 4  # the leading components, which interact with the policy's preference
PREFERENCE_AXES = 3


def successor_advantages(regressors: Regressors, target: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Return psi_t(s_t, a_t) - sum_b pi(b | s_t) psi_t(s_t, b) for each turn."""
    log = regressors.log
    inputs = _inputs(regressors, target)
    target, taken = target[log.opens_turn], log.rows.action[log.opens_turn]
    advantages = np.zeros_like(features)
    to_go = np.zeros((len(log.first_turns), features.shape[1]))
    for turns in reversed(log.turns_by_position):
        x, later = inputs[turns], to_go[log.episode[turns]]
        # Each action's fit is shrunk towards a pooled one, so that a rare action is taken to change little.
        expected = x @ ridge(x, later, PENALTY * (np.arange(x.shape[1]) > 0))
        residuals = later - expected
        for action in np.unique(taken[turns]):
            took = taken[turns] == action
            effect = x @ ridge(x[took], residuals[took], PENALTY)
            expected += target[turns, action, None] * effect
            advantages[turns] += (took - target[turns, action])[:, None] * effect
        to_go[log.episode[turns]] = features[turns] + expected
    return advantages


def _inputs(regressors: Regressors, target: np.ndarray) -> np.ndarray:
    """Return the state, and its interactions with the policy's preference (target - logging probabilities).

    The interactions let a linear model capture a rule whose action keeps triggering that same rule.
    """
    preference = (target - regressors.log.logging)[regressors.log.opens_turn]
    axes, variances = principal_axes(preference - preference.mean(axis=0))
    scores = preference @ axes[:, variances > 1e-9][:, :PREFERENCE_AXES]
    first, rest = np.hsplit(3 * regressors.leading, [CROSSED_COMPONENTS])
    crossed = np.hstack([np.ones((len(scores), 1)), regressors.context, first])
    return np.hstack([crossed, rest, *(score[:, None] * crossed for score in scores.T)])
