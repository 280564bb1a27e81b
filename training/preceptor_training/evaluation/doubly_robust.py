"""A policy's gain over the logging policy, as a doubly robust sum with a term for each order of the ratios.

With Q = V + A, the doubly robust estimate telescopes to

    gain = -sum_t A_t + sum_t (w_t - w_{t-1}) e_t,     e_t = sum_{k >= t} (r_k - A_k) - V_t,

where w is the cumulative ratio.

"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from preceptor_training.evaluation.importance_sampling import JOINT, PROBLEMS, expansion, monotony
from preceptor_training.evaluation.outcome_models import FOLDS, OutcomeModel
from preceptor_training.evaluation.regressors import Regressors
from preceptor_training.evaluation.successor_features import successor_advantages

# Candidates for the prior spread of an action's effect, in standard deviations over a whole episode.
EFFECT_SIZES = 0.4 * 2.0 ** np.arange(0, 8, 0.5)
PERIODS = 3  # of an episode, within each of which drift may cancel out
SMALLEST_CHANCE = 0.01


class TargetPolicy:
    """What a policy's probabilities imply, whichever outcome is measured."""

    def __init__(self, regressors: Regressors, choices: np.ndarray) -> None:
        log = regressors.log
        unusual, choices = _unusual_choices(regressors, choices), log.within_support(choices)
        self.weights = expansion(log, choices)
        self.monotony = monotony(log, choices)
        self.surprises = np.hstack([regressors.agreement(choices, log.logging), regressors.surprises])
        departures = np.hstack([regressors.agreement(choices, choices), regressors.departures(choices)])

        own = 1 + regressors.turn_columns
        amounts = np.hstack([self.surprises[:, :own] - departures[:, :own], unusual])
        later = successor_advantages(regressors, choices, amounts)
        departures[:, :own] += later[:, :own]
        # By period and action: its share of the policy's choices in use, less its share of them on the log.
        self.drift = -log.weights[log.episode] @ later[:, own:] / (log.horizon * log.weights.sum())
        self.departures_to_go = log.to_go(departures)
        # Its square is the variance that a row's ratio has by design, whichever action happened to be drawn.
        self.divergence = (
            log.reach(choices)[:, None] * (choices - log.logging) / np.sqrt(log.logging.clip(SMALLEST_CHANCE))
        )


def _unusual_choices(regressors: Regressors, choices: np.ndarray) -> np.ndarray:
    """Each turn's choice less the mean of like turns', so a constant gives zero; in columns by period."""
    log = regressors.log
    wanted = pd.DataFrame(choices[log.leads])
    alike = wanted.groupby([log.position, *log.rows.allowed[log.leads].T])
    unusual = (wanted - alike.transform("mean")).to_numpy()
    period = PERIODS * regressors.stage // regressors.stages.shape[1]
    return np.hstack([unusual * (period == each)[:, None] for each in range(PERIODS)])


@dataclass(frozen=True)
class GainTerms:
    """Everything is linear in the policy's value, so the paired difference of two policies is `a - b`."""

    estimates: np.ndarray  # [terms]
    influence: np.ndarray  # [episodes, terms]: each episode's part in the sampling error, refitting included
    shrinkage: np.ndarray  # [coefficients, terms]: the error left by the prior, per standard normal draw
    spread: np.ndarray  # [turns, terms]: each turn's weight times the typical residual
    divergence: np.ndarray  # [rows, actions]: the same for first-order weights, before the action is drawn
    stakes: np.ndarray  # [turns, actions]: its norm is the gain that effects of the usual size could make
    monotony: float

    def foreseen(self, growth: float) -> "GainTerms":
        """The errors of a log that many times larger, in which no joint effect shows."""
        errors = ("influence", "shrinkage", "spread", "divergence")
        estimates = self.estimates.copy()
        estimates[JOINT] = 0
        return replace(self, estimates=estimates, **{name: vars(self)[name] / growth**0.5 for name in errors})

    def __sub__(self, other: "GainTerms") -> "GainTerms":
        return GainTerms(**{name: values - vars(other)[name] for name, values in vars(self).items()})


def gain_terms(regressors: Regressors, outcome: OutcomeModel, target: TargetPolicy) -> GainTerms:
    log = regressors.log
    weights, turn_weights = outcome.weights[:, None], outcome.weights[log.episode, None]
    departures = outcome.unexplained(target.departures_to_go)
    noise = turn_weights * np.sqrt(outcome.by_stage(outcome.residuals[:, None] ** 2))
    instruments = target.surprises * turn_weights

    fold = outcome.fold[log.episode]
    held = [np.flatnonzero(fold == number) for number in range(FOLDS)]
    slopes = np.array([instruments[rows].T @ departures[rows] for rows in held])
    moments = np.array([instruments[rows].T @ outcome.residuals[rows] for rows in held])
    scatter = target.surprises * noise
    scatter = scatter.T @ scatter
    scatter += (1e-9 * scatter.trace() + 1e-30) * np.eye(len(scatter))
    slope, moment = slopes.sum(axis=0), moments.sum(axis=0)
    # How far each term falls as the coefficients rise: zero wherever the ratios alone settle the matter.
    totals = target.departures_to_go[log.first_turns]
    leverage = departures.T @ (target.weights * turn_weights)
    leverage[:, PROBLEMS] += outcome.weights @ totals

    prior = _likeliest_prior(slope, moment, scatter, EFFECT_SIZES / log.horizon)
    solvers = np.array([_solver(slope - own, scatter * (1 - 1 / FOLDS), prior) for own in slopes])
    crossed = np.einsum("fcm,fm->fc", solvers, moment - moments)
    residuals = outcome.residuals - np.einsum("tc,tc->t", departures, crossed[fold])
    scores = log.by_episode(target.weights * residuals[:, None])
    scores[:, PROBLEMS] -= np.einsum("ec,ec->e", totals, crossed[outcome.fold])
    estimates = outcome.weights @ scores

    gain = solvers.mean(axis=0) * (1 - 1 / FOLDS)  # a student is in every fit but one
    pulls = log.by_episode(instruments * residuals[:, None])
    pulls -= weights * pulls.sum(axis=0)
    influence = weights * (scores - estimates) - pulls @ (gain.T @ leverage)
    shrinkage = prior * (leverage - slope.T @ gain.T @ leverage)
    noise = turn_weights * np.sqrt(outcome.by_stage(residuals[:, None] ** 2))
    spread, divergence = target.weights * noise, target.divergence * noise[log.turn]
    shares = log.weights[log.episode, None] / log.weights.sum()
    stakes = target.divergence[log.leads] * prior * np.sqrt(log.horizon * shares)
    return GainTerms(estimates, influence, shrinkage, spread, divergence, stakes, target.monotony)


def _solver(slope: np.ndarray, scatter: np.ndarray, prior: float) -> np.ndarray:
    """The matrix that turns the moments into the coefficients' posterior mean."""
    covariance = prior**2 * slope @ slope.T + scatter
    covariance += 1e-12 * covariance.trace() * np.eye(len(slope))  # inputs may repeat, and noise may be nil
    return prior**2 * np.linalg.solve(covariance, slope).T


def _likeliest_prior(slope: np.ndarray, moment: np.ndarray, scatter: np.ndarray, sizes: np.ndarray) -> float:
    """The size that best explains the moments, which are normal with covariance size^2 S S' + scatter."""
    whiten = np.linalg.inv(np.linalg.cholesky(scatter))
    axes, singular, _ = np.linalg.svd(whiten @ slope)
    variances = 1 + (sizes[:, None] * singular) ** 2
    deviance = (np.log(variances) + (axes.T @ whiten @ moment) ** 2 / variances).sum(axis=1)
    # The smallest that is about as likely as the best: a larger one only adds noise.
    return float(sizes[np.argmax(deviance < deviance.min() + 2)])
