"""Importance ratios, rho = target probability / logging probability, and what is built from them.

The cumulative ratio is prod_t (1 + x (rho_t - 1)) at x = 1. As a polynomial in x, its power j holds the
effects that need j decisions to differ from the logging policy's at once. The estimate uses that expansion.
As a check, the full ratios give weighted per-decision importance sampling (Precup, Sutton and Singh, 2000):

    value = sum_t (sum_i w_it r_it) / (sum_i w_it).
"""

from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from preceptor.core.grouping import by_position
from preceptor_training.evaluation.outcome_models import OutcomeModel
from preceptor_training.evaluation.turns import TurnLog

ORDERS = 8
RUN = 3  # the earlier steps that a step is compared with
FEWEST_EFFECTIVE = 30  # students, for importance sampling to serve as a check
DISAGREEMENT = 2.5  # standard errors, as if the two estimates were independent, which is conservative
PROBLEMS, STEPS, JOINT = 0, 1, slice(2, None)  # the columns of `ratio_expansion`


def ratio_expansion(log: TurnLog, target: np.ndarray) -> np.ndarray:
    """Return each turn's change in the cumulative ratio, split by order, and the first order by level."""
    ratios = log.ratios(target)
    steps = ~log.opens_turn
    _, within = _products(log.turn[steps], (ratios[steps] - 1)[:, None], len(log.episode))
    lead = ratios[log.opens_turn]
    turns = lead[:, None] * within[:, 1:]
    of_steps = turns[:, 0].copy()
    turns[:, 0] += lead - 1
    changes, _ = _products(log.episode, turns, len(log.first_turns))
    return np.column_stack([lead - 1, of_steps, changes[:, 2:]])


def _products(group: np.ndarray, factors: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """Multiply each group's polynomials 1 + factors . (x, x^2, ...). Return the changes and the products."""
    products = np.zeros((groups, ORDERS + 1))
    products[:, 0] = 1
    changes = np.zeros((len(group), ORDERS + 1))
    powers = np.flatnonzero(factors.any(axis=0)) + 1
    for rows in by_position(group):
        before, change = products[group[rows]], changes[rows]
        for power in powers:
            change[:, power:] += before[:, :-power] * factors[rows, power - 1, None]
        changes[rows], products[group[rows]] = change, before + change
    return changes, products


def step_repetition(log: TurnLog, target: np.ndarray) -> float:
    """Return up to 1 if the policy keeps to one action for a problem's steps, and near 0 if it varies.

    Histories are importance-weighted, since a rule that varies on logged states may repeat once deployed.
    """
    ratios, parent = log.ratios(target), log.parent_ratios(target)
    rows = np.flatnonzero(~log.opens_turn & log.dataset.free)
    later = RUN + np.flatnonzero(log.turn[rows[RUN:]] == log.turn[rows[:-RUN]])
    now, earlier = rows[later], rows[later - np.arange(1, RUN + 1)[:, None]]
    weights = parent[now] * ratios[earlier].prod(axis=0)
    centred = np.eye(target.shape[1])[log.rows.action[earlier]] - log.logging[earlier]
    repeats = ((target - log.logging)[now] * centred.mean(axis=0)).sum(axis=1)
    repeats /= 1 - 1 / log.rows.allowed[now].sum(axis=1)  # as a constant policy would on a random log
    share_of_turns = parent[rows[np.unique(log.turn[rows], return_index=True)[1]]].sum() / len(log.episode)
    return float(share_of_turns * np.clip(weights @ repeats / max(weights.sum(), 1), 0, 1) ** 4)


class WeightedEstimate(NamedTuple):
    """A policy's value by weighted importance sampling."""

    value: float | None  # None where the policy would have produced no logged episode
    effective_students: float
    weights: np.ndarray  # of each student; they sum to one
    influence: np.ndarray  # each student's part in the value's sampling error


def importance_sampling(log: TurnLog, outcome: OutcomeModel, target: np.ndarray) -> WeightedEstimate:
    """Estimate the policy's value without a model. An episode that has ended keeps its last weight."""
    with np.errstate(divide="ignore"):
        turns = log.by_turn(np.log(log.ratios(target)))
        logs = np.log(outcome.weights)
    value, influence = 0.0, np.zeros(len(logs))
    for rows in log.turns_by_position:
        logs[log.episode[rows]] += turns[rows]
        if np.isneginf(logs.max()):
            return WeightedEstimate(None, 0.0, *np.zeros((2, log.student.max() + 1)))
        weights = np.exp(logs - logs.max())
        weights /= weights.sum()
        parts = weights * np.bincount(log.episode[rows], outcome.rewards[rows], len(logs))
        value += parts.sum()
        influence += parts - weights * parts.sum()
    shares, errors = np.bincount(log.student, weights), np.bincount(log.student, influence)
    value = np.clip(value, outcome.lowest, outcome.highest)
    return WeightedEstimate(float(value), float(1 / (shares @ shares)), shares, errors)


def disagrees(
    ours: WeightedEstimate, theirs: WeightedEstimate, unit: float, gain: float, error: float
) -> bool:
    """Say whether importance sampling has enough students to check an estimated gain, and rules it out."""
    effective = min(ours.effective_students, theirs.effective_students)
    if ours.value is None or theirs.value is None or effective < FEWEST_EFFECTIVE:
        return False
    # Heavily weighted students may all have had the same reward, which would hide the noise.
    noise = max(norm(ours.influence - theirs.influence), unit * norm(ours.weights - theirs.weights))
    return bool(abs(ours.value - theirs.value - gain) > DISAGREEMENT * np.hypot(noise, error))
