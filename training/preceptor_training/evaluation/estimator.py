"""Compares two policies on a log, given their probabilities on its rows, and decides on a verdict."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from preceptor.core.columns import STUDENT
from preceptor.core.errors import InvalidInput
from preceptor.core.rewards import NEEDS
from preceptor_training.data.dataset import Dataset
from preceptor_training.evaluation.bounds import reward_bounds
from preceptor_training.evaluation.doubly_robust import GainTerms, TargetPolicy, gain_terms
from preceptor_training.evaluation.importance_sampling import WeightedEstimate, disagrees, importance_sampling
from preceptor_training.evaluation.intervals import Interval, interval
from preceptor_training.evaluation.outcome_models import OutcomeModel, fit_outcomes
from preceptor_training.evaluation.propensity_checks import contradiction
from preceptor_training.evaluation.regressors import Regressors
from preceptor_training.evaluation.turns import TurnLog

Verdict = Literal["better", "worse", "inconclusive"]
Reason = Literal[
    "few_students", "untried", "self_selected", "wrong_probabilities", "estimators_disagree", "completion"
]

FEWEST_TO_ESTIMATE, FEWEST_FOR_VERDICT = 5, 30
# Rewards are winsorised with a wider margin than in training, so that a class without outliers is unchanged.
REWARD_MARGIN = 1.0
MOST_UNSUPPORTED = 0.05
MOST_SELF_SELECTED = 0.1
COMPLETION_ALPHA = 0.05  # fixed, since a stricter error rate must not make this guard laxer


class PolicyComparison(NamedTuple):
    """A policy's gain over a baseline, in the reward's own units."""

    gain: Interval  # it allows for drop-out, and for choices outside the log's support
    error: float  # the standard error that the interval's width implies, before the reward's bounds cut it
    baseline_value: float
    sampling: tuple[WeightedEstimate, WeightedEstimate]  # of the policy, and of the baseline
    pessimistic_gain: Interval | None
    completion_gain: Interval | None
    unsupported: float
    drift: float
    withheld: list[Reason]
    verdict: Verdict
    narrowing: Callable[[float], float]  # maps a log's growth factor to new interval width / present width


def scored(dataset: Dataset) -> np.ndarray:
    """Return a mask of the episodes whose return is known. An unfinished episode's logged one is partial."""
    episodes = dataset.episodes
    return (
        episodes["reward"].notna() & (episodes["finished"] | (dataset.tutor.reward != "logged"))
    ).to_numpy()


class OffPolicyEstimator:
    """The models of one log, which are fitted once and serve any number of comparisons."""

    def __init__(self, dataset: Dataset) -> None:
        capped = replace(dataset, margin=REWARD_MARGIN).capped()
        _check(capped)
        self.log = log = TurnLog(capped)
        self.decisions_left_out = int(dataset.free.sum() - capped.free.sum())
        self.finished = scored(log.dataset)
        self.finishers = len(np.unique(log.student[self.finished]))
        self.regressors = Regressors(log)
        self.outcomes = fit_outcomes(self.regressors, self.finished, reward_bounds(dataset, scored(dataset)))
        self.contradiction = contradiction(log)
        self.self_selected = self._largest_share(log.estimated & (log.rows.chooser == STUDENT))

    def compare(
        self, target: np.ndarray, baseline: np.ndarray | None = None, alpha: float = 0.05
    ) -> PolicyComparison:
        """Estimate the gain of `target` over `baseline`, which by default is the logging policy."""
        log, (reward, pessimistic, completion) = self.log, self.outcomes
        policy = TargetPolicy(self.regressors, target)
        other = None if baseline is None else TargetPolicy(self.regressors, baseline)
        baseline = log.logging if baseline is None else baseline
        drift = min(float(np.abs(policy.drift - (other.drift if other else 0)).sum()) / 2, 1.0)
        unsupported = self._unsupported_share(target, baseline)
        # If the decisions caused all of the reward's spread, each would move it by unit / sqrt(horizon).
        margin = unsupported * reward.unit * float(np.sqrt(log.horizon))

        def estimate_for(outcome: OutcomeModel, alpha: float) -> tuple[GainTerms, Interval, Interval]:
            """Return the terms, the gain, and the baseline's value."""
            terms, value = gain_terms(self.regressors, outcome, policy), Interval(0, 0, 0)
            if other is not None:
                theirs = gain_terms(self.regressors, outcome, other)
                terms, value = terms - theirs, interval(theirs, log, alpha, drift)
            gain = interval(terms, log, alpha, drift).times(outcome.unit)
            return terms, gain, value.times(outcome.unit).plus(outcome.mean)

        def gain_for(outcome: OutcomeModel | None, alpha: float) -> Interval | None:
            return _within_bounds(*estimate_for(outcome, alpha)[1:], outcome) if outcome else None

        terms, measured, value = estimate_for(reward, alpha)
        pessimistic_gain = gain_for(pessimistic, alpha)
        completion_gain = gain_for(completion, COMPLETION_ALPHA)
        estimate, low, high = measured
        if pessimistic_gain and pessimistic_gain.estimate < estimate:
            low = min(low, pessimistic_gain.low)
        elif pessimistic_gain:
            high = max(high, pessimistic_gain.high)
        whole = Interval(estimate, low, high).widened(margin)
        gain = _within_bounds(whole, value.widened(margin) if other else value, reward)

        # More students narrow neither the allowance for lack of support nor the one for drop-out.
        irreducible = 2 * margin + (abs(pessimistic_gain.estimate - estimate) if pessimistic_gain else 0)
        irreducible = min(irreducible / whole.width, 1)

        @cache
        def width(growth: float) -> float:
            return interval(terms.projected(growth), log, alpha, drift).width

        ours, theirs = (importance_sampling(log, reward, each) for each in (target, baseline))
        reasons: dict[Reason, bool] = {
            "few_students": self.finishers < FEWEST_FOR_VERDICT,
            "untried": unsupported > MOST_UNSUPPORTED,
            "self_selected": self.self_selected > MOST_SELF_SELECTED,
            "wrong_probabilities": self.contradiction is not None,
            "estimators_disagree": disagrees(
                ours, theirs, reward.unit, gain.estimate, measured.widened(margin).error(alpha)
            ),
            "completion": completion_gain is not None and completion_gain.high < 0 <= gain.high,
        }
        withheld = [reason for reason, holds in reasons.items() if holds]
        clear = not withheld and (gain.low > 0 or gain.high < 0)
        return PolicyComparison(
            gain=gain,
            error=whole.error(alpha),
            baseline_value=value.within(reward.lowest, reward.highest).estimate,
            sampling=(ours, theirs),
            pessimistic_gain=pessimistic_gain,
            completion_gain=completion_gain,
            unsupported=unsupported,
            drift=drift,
            withheld=withheld,
            verdict="inconclusive" if not clear else "better" if gain.low > 0 else "worse",
            narrowing=lambda growth: irreducible + (1 - irreducible) * width(growth) / width(1),
        )

    def _unsupported_share(self, target: np.ndarray, baseline: np.ndarray) -> float:
        """Return the share of choices where the two differ in actions outside the log's support."""
        log = self.log
        ours, theirs = log.within_support(target), log.within_support(baseline)
        weights = np.maximum(log.parent_ratios(ours), log.parent_ratios(theirs))
        declared = self._largest_share(weights * (np.abs(target - baseline) * log.unsupported).sum(axis=1))
        # Importance ratios have mean one. A clear shortfall means that actions with a positive logged
        # probability were in fact never drawn.
        lost = log.by_episode(log.by_turn(log.opens_turn * (log.ratios(theirs) - log.ratios(ours))))
        lost = np.bincount(log.student, log.weights * lost)
        beyond_chance = abs(lost.mean()) - 3 * lost.std() / np.sqrt(len(lost))
        return min(declared + max(float(beyond_chance), 0) / log.horizon, 1.0)

    def _largest_share(self, amounts: np.ndarray) -> float:
        """Return the mean over free decisions, at the level where it is larger."""
        levels = (self.log.dataset.free & here for here in (self.log.opens_turn, ~self.log.opens_turn))
        return max(self.log.share(amounts, rows) for rows in levels if rows.any())


def _within_bounds(gain: Interval, baseline: Interval, outcome: OutcomeModel) -> Interval:
    """Clip the gain, so that the baseline's value and the policy's both lie in the outcome's range."""
    bounds = outcome.lowest, outcome.highest
    value = baseline.plus(gain.estimate).within(*bounds).estimate
    baseline = baseline.within(*bounds)
    estimate = value - baseline.estimate
    _, low, high = gain.within(outcome.lowest - baseline.high, outcome.highest - baseline.low)
    return Interval(estimate, min(low, estimate), max(high, estimate))


def _check(dataset: Dataset) -> None:
    if not len(dataset):
        raise InvalidInput("the dataset has no decisions to evaluate on")
    if not dataset.free.any():
        raise InvalidInput(
            "every decision in the dataset was forced, so no policy could have made a difference"
        )
    chose = np.bincount(dataset.decisions.episode, dataset.free) > 0
    students = dataset.episodes["student"][scored(dataset) & chose].nunique()
    if students < FEWEST_TO_ESTIMATE:
        needs = NEEDS | {"logged": "a finished episode with values in the reward column"}
        raise InvalidInput(
            f"only {students} of the {dataset.episodes['student'].nunique()} students have a reward, and at "
            f"least {FEWEST_TO_ESTIMATE} are needed; tutor {dataset.tutor.name}'s reward takes "
            f"{needs[dataset.tutor.reward]}"
        )
