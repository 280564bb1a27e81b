"""The doubly robust estimate of a policy's gain over the logging policy, split by order of the ratios.

With Q = V + A, the sequential doubly robust estimate (Jiang and Li, 2016) telescopes to

    gain = -sum_t A_t + sum_t (w_t - w_{t-1}) e_t,     e_t = sum_{k >= t} (r_k - A_k) - V_t,

where w is the cumulative importance ratio and V is the baseline. The advantage A_t is theta times the turn's
effect columns plus their successor advantages. Theta comes from g-estimation (Robins, 1994), which solves

    E[z_t e_t] = 0,     z_t = (action indicator - logging probability) x_t,

and so needs no Markov assumption. It has a normal prior whose scale is set by empirical Bayes, and it is
cross-fitted by student (Chernozhukov et al., 2018).
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from preceptor_training.evaluation.importance_sampling import (
    JOINT,
    PROBLEMS,
    ratio_expansion,
    step_repetition,
)
from preceptor_training.evaluation.outcome_models import OutcomeModel
from preceptor_training.evaluation.regressors import Regressors
from preceptor_training.evaluation.successor_features import successor_advantages
from preceptor_training.stats.cross_fitting import FOLDS

# Candidates for the prior standard deviation of an action's effect over an episode. Their unit is the
# outcome's standard deviation.
PRIOR_SCALES = 0.4 * 2.0 ** np.arange(0, 8, 0.5)
SMALLEST_PROBABILITY = 0.01


class TargetPolicy:
    """The quantities that depend on the evaluated policy, but not on the outcome."""

    def __init__(self, regressors: Regressors, target: np.ndarray) -> None:
        log, own = regressors.log, regressors.turn_columns
        # The target's probabilities are centred among turns with the same position and allowed actions, so
        # that a policy that ignores the state has no drift.
        choices = pd.DataFrame(target[log.opens_turn])
        choices -= choices.groupby([log.position, *log.rows.allowed[log.opens_turn].T]).transform("mean")

        target = log.within_support(target)
        self.weights = ratio_expansion(log, target)
        self.repetition = step_repetition(log, target)
        columns = regressors.effect_columns(target)
        features = np.hstack([regressors.instruments[:, :own] - columns[:, :own], choices])
        later = successor_advantages(regressors, target, features)
        columns[:, :own] += later[:, :own]
        self.advantage_columns = log.to_go(columns)
        # Drift measures covariate shift. It is how often the policy would take each action in the states that
        # it leads to itself, minus how often it would in the logged states.
        self.drift = -log.weights[log.episode] @ later[:, own:] / (log.horizon * log.weights.sum())
        # A row's squares add up to the chi-squared divergence from the logging policy: its ratio's variance.
        scale = log.parent_ratios(target)[:, None] / np.sqrt(log.logging.clip(SMALLEST_PROBABILITY))
        self.divergence = scale * (target - log.logging)


@dataclass(frozen=True)
class GainTerms:
    """The terms of a gain and their errors. All are linear, so two policies' paired difference is `a - b`."""

    estimates: np.ndarray  # [terms]
    influence: np.ndarray  # [episodes, terms]: the influence function, which includes refitting theta
    posterior: np.ndarray  # [coefficients, terms]: a square root of the covariance due to theta's prior
    turn_noise: np.ndarray  # [turns, terms]: each turn's weight times the typical residual
    design_noise: np.ndarray  # [rows, actions]: the same for first-order weights, before the action is drawn
    prior_gain: np.ndarray  # [turns, actions]: its norm is the gain's standard deviation under the prior
    repetition: float  # see `step_repetition`

    def projected(self, growth: float) -> "GainTerms":
        """Return the terms expected of a log `growth` times larger, with the higher-order estimates at 0."""
        errors = ("influence", "posterior", "turn_noise", "design_noise")
        estimates = self.estimates.copy()
        estimates[JOINT] = 0
        return replace(self, estimates=estimates, **{name: vars(self)[name] / growth**0.5 for name in errors})

    def __sub__(self, other: "GainTerms") -> "GainTerms":
        return GainTerms(**{name: values - vars(other)[name] for name, values in vars(self).items()})


def gain_terms(regressors: Regressors, outcome: OutcomeModel, policy: TargetPolicy) -> GainTerms:
    """Fit theta, and return the terms in standard deviations of the outcome."""
    log = regressors.log
    weights, turn_weights = outcome.weights[:, None], outcome.weights[log.episode, None]
    columns, totals = outcome.residualise(policy.advantage_columns), policy.advantage_columns[log.first_turns]
    instruments = regressors.instruments * turn_weights

    # The moment conditions read `jacobian @ theta = moment`, up to noise of this covariance.
    fold = outcome.fold[log.episode]
    held = [np.flatnonzero(fold == number) for number in range(FOLDS)]
    jacobians = np.array([instruments[rows].T @ columns[rows] for rows in held])
    moments = np.array([instruments[rows].T @ outcome.residuals[rows] for rows in held])
    jacobian, moment = jacobians.sum(axis=0), moments.sum(axis=0)
    noise = instruments * np.sqrt(outcome.stage_means(outcome.residuals[:, None] ** 2))
    covariance = noise.T @ noise
    covariance += (1e-9 * covariance.trace() + 1e-30) * np.eye(len(covariance))

    prior = _empirical_bayes_scale(jacobian, moment, covariance, PRIOR_SCALES / log.horizon)
    fitting_share = 1 - 1 / FOLDS
    maps = np.array([_posterior_map(jacobian - own, fitting_share * covariance, prior) for own in jacobians])
    theta = np.einsum("fcm,fm->fc", maps, moment - moments)
    residuals = outcome.residuals - np.einsum("tc,tc->t", columns, theta[fold])
    scores = log.by_episode(policy.weights * residuals[:, None])
    scores[:, PROBLEMS] -= np.einsum("ec,ec->e", totals, theta[outcome.fold])
    estimates = outcome.weights @ scores

    # The delta method carries theta's error into each term. By double robustness, the gradient in theta is
    # near zero wherever the importance ratios correct the model fully.
    gradient = columns.T @ (policy.weights * turn_weights)
    gradient[:, PROBLEMS] += outcome.weights @ totals
    sensitivity = fitting_share * maps.mean(axis=0).T @ gradient  # of each term to each moment
    own_moments = log.by_episode(instruments * residuals[:, None])
    own_moments -= weights * own_moments.sum(axis=0)
    noise = turn_weights * np.sqrt(outcome.stage_means(residuals[:, None] ** 2))
    shares = log.weights[log.episode, None] / log.weights.sum()
    return GainTerms(
        estimates=estimates,
        influence=weights * (scores - estimates) - own_moments @ sensitivity,
        posterior=prior * (gradient - jacobian.T @ sensitivity),
        turn_noise=policy.weights * noise,
        design_noise=policy.divergence * noise[log.turn],
        prior_gain=policy.divergence[log.opens_turn] * prior * np.sqrt(log.horizon * shares),
        repetition=policy.repetition,
    )


def _posterior_map(jacobian: np.ndarray, covariance: np.ndarray, prior: float) -> np.ndarray:
    """Return the matrix that turns the moments into theta's posterior mean."""
    marginal = prior**2 * jacobian @ jacobian.T + covariance
    marginal += 1e-12 * marginal.trace() * np.eye(len(jacobian))  # columns may repeat, and noise may be zero
    return prior**2 * np.linalg.solve(marginal, jacobian).T


def _empirical_bayes_scale(
    jacobian: np.ndarray, moment: np.ndarray, covariance: np.ndarray, scales: np.ndarray
) -> float:
    """Choose a scale by the marginal likelihood, moment ~ N(0, scale^2 J J' + covariance)."""
    whiten = np.linalg.inv(np.linalg.cholesky(covariance))
    axes, singular, _ = np.linalg.svd(whiten @ jacobian)
    variances = 1 + (scales[:, None] * singular) ** 2
    deviance = (np.log(variances) + (axes.T @ whiten @ moment) ** 2 / variances).sum(axis=1)
    # Take the smallest that is about as likely as the best, since a larger one only adds noise.
    return float(scales[np.argmax(deviance < deviance.min() + 2)])
