"""Importance ratios: whole, as a check, and split by how many decisions act together."""

from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from preceptor.core.grouping import by_position
from preceptor_training.evaluation.outcome_models import OutcomeModel
from preceptor_training.evaluation.turns import TurnLog

ORDERS = 8
RUN = 3  # steps
FEWEST_EFFECTIVE = 30  # students, for importance sampling to serve as a check
DISAGREEMENT = 2.5  # standard errors, taking the two as independent; in fact they mostly err together
PROBLEMS, STEPS, JOINT = 0, 1, slice(2, None)  # the columns of `expansion`


def expansion(log: TurnLog, choices: np.ndarray) -> np.ndarray:
    """Each turn's change in the cumulative ratio, split by order; the first order also by level.

    The product of (1 + x (ratio - 1)) is a polynomial in x, and at x = 1 it is the cumulative ratio.
    Its power j holds the effects that need j decisions to differ from the logging policy's at once.
    """
    ratios = log.ratios(choices)
    steps = ~log.leads
    _, within = _products(log.turn[steps], (ratios[steps] - 1)[:, None], len(log.episode))
    lead = ratios[log.leads]
    turns = lead[:, None] * within[:, 1:]
    of_steps = turns[:, 0].copy()
    turns[:, 0] += lead - 1
    changes, _ = _products(log.episode, turns, len(log.first_turns))
    return np.column_stack([lead - 1, of_steps, changes[:, 2:]])


def _products(group: np.ndarray, factors: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """Multiply each group's polynomials 1 + factors . (x, x^2, ...): each one's change, and the products."""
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


def monotony(log: TurnLog, choices: np.ndarray) -> float:
    """Up to 1 if the policy keeps to one action for the steps of a problem, and near 0 if it varies at all.

    Histories are weighted by their ratios, since a rule that looks varied on a log may get stuck in use.
    """
    ratios, reach = log.ratios(choices), log.reach(choices)
    rows = np.flatnonzero(~log.leads & log.dataset.free)
    later = RUN + np.flatnonzero(log.turn[rows[RUN:]] == log.turn[rows[:-RUN]])
    now, earlier = rows[later], rows[later - np.arange(1, RUN + 1)[:, None]]
    weights = reach[now] * ratios[earlier].prod(axis=0)
    surprises = np.eye(choices.shape[1])[log.rows.action[earlier]] - log.logging[earlier]
    repeats = ((choices - log.logging)[now] * surprises.mean(axis=0)).sum(axis=1)
    repeats /= 1 - 1 / log.rows.allowed[now].sum(axis=1)  # as a constant policy would on a random log
    share_of_turns = reach[rows[np.unique(log.turn[rows], return_index=True)[1]]].sum() / len(log.episode)
    return float(share_of_turns * np.clip(weights @ repeats / max(weights.sum(), 1), 0, 1) ** 4)


class WeightedEstimate(NamedTuple):
    value: float | None  # None where the policy would have produced no logged episode
    effective_students: float
    weights: np.ndarray  # of each student; they sum to one
    influence: np.ndarray  # each student's part in the value's sampling error


def importance_sampling(log: TurnLog, outcome: OutcomeModel, choices: np.ndarray) -> WeightedEstimate:
    """Weighted per-decision importance sampling. An episode that has ended keeps its last weight."""
    with np.errstate(divide="ignore"):
        turns = log.by_turn(np.log(log.ratios(choices)))
        logs = np.log(outcome.weights)
    value, influence = 0.0, np.zeros(len(logs))
    for rows in log.positions:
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
    """Whether importance sampling has enough students to check an estimated gain, and rules it out."""
    effective = min(ours.effective_students, theirs.effective_students)
    if ours.value is None or theirs.value is None or effective < FEWEST_EFFECTIVE:
        return False
    # Heavily weighted students may all have had the same reward, which would hide the noise.
    noise = max(norm(ours.influence - theirs.influence), unit * norm(ours.weights - theirs.weights))
    return bool(abs(ours.value - theirs.value - gain) > DISAGREEMENT * np.hypot(noise, error))
