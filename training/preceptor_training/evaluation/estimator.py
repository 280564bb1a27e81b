"""What a log says of one policy against another, given their probabilities on its rows."""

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
from preceptor_training.evaluation.outcome_models import OutcomeModel, measure
from preceptor_training.evaluation.propensity_checks import contradiction
from preceptor_training.evaluation.regressors import Regressors
from preceptor_training.evaluation.turns import TurnLog

Verdict = Literal["better", "worse", "inconclusive"]
Reason = Literal[
    "few_students", "untried", "self_selected", "wrong_probabilities", "estimators_disagree", "completion"
]

FEWEST_TO_ESTIMATE, FEWEST_FOR_VERDICT = 5, 30
REWARD_MARGIN = 1.0  # wider than training's, so that an ordinary class's value is its plain mean
MOST_UNTRIED = 0.05
MOST_SELF_SELECTED = 0.1
COMPLETION_ALPHA = 0.05  # fixed, since a stricter error rate must not make this guard laxer


class PolicyComparison(NamedTuple):
    gain: Interval  # it spans both accounts of those who left
    error: float  # the standard error that the interval's width implies, before the reward's bounds cut it
    baseline_value: float
    sampling: tuple[WeightedEstimate, WeightedEstimate]  # of the policy, and of the baseline
    pessimistic_gain: Interval | None
    completion_gain: Interval | None
    unsupported: float
    drift: float
    withheld: list[Reason]
    verdict: Verdict
    narrowing: Callable[[float], float]  # what is left of the interval's width if the log grows so many times


def scored(dataset: Dataset) -> np.ndarray:
    """The episodes with a whole reward. The logged rewards of one that was cut short are only a part."""
    episodes = dataset.episodes
    return (
        episodes["reward"].notna() & (episodes["finished"] | (dataset.tutor.reward != "logged"))
    ).to_numpy()


class OffPolicyEstimator:
    """The costly part of an evaluation, which does not depend on the policy."""

    def __init__(self, dataset: Dataset) -> None:
        capped = replace(dataset, margin=REWARD_MARGIN).capped()
        _check(capped)
        self.log = log = TurnLog(capped)
        self.decisions_left_out = int(dataset.free.sum() - capped.free.sum())
        self.finished = scored(log.dataset)
        self.finishers = len(np.unique(log.student[self.finished]))
        self.regressors = Regressors(log)
        self.outcomes = measure(self.regressors, self.finished, reward_bounds(dataset, scored(dataset)))
        self.contradiction = contradiction(log)
        self.self_selected = self._largest_share(log.estimated & (log.rows.chooser == STUDENT))

    def compare(
        self, choices: np.ndarray, rival: np.ndarray | None = None, alpha: float = 0.05
    ) -> PolicyComparison:
        """Without a rival, the baseline is whatever made the log."""
        log, (reward, pessimistic, completion) = self.log, self.outcomes
        target = TargetPolicy(self.regressors, choices)
        other = None if rival is None else TargetPolicy(self.regressors, rival)
        drift = min(float(np.abs(target.drift - (other.drift if other else 0)).sum()) / 2, 1.0)
        untried = self._untried(choices, rival)
        # Were the reward's spread all the decisions' doing, each would move it by unit / sqrt(horizon).
        unknown = untried * reward.unit * float(np.sqrt(log.horizon))

        def estimate_in(outcome: OutcomeModel, alpha: float) -> tuple[GainTerms, Interval, Interval]:
            """The terms, the gain, and the baseline's value."""
            found, baseline = gain_terms(self.regressors, outcome, target), Interval(0, 0, 0)
            if other is not None:
                theirs = gain_terms(self.regressors, outcome, other)
                found, baseline = found - theirs, interval(theirs, log, alpha, drift)
            gain = interval(found, log, alpha, drift).times(outcome.unit)
            return found, gain, baseline.times(outcome.unit).plus(outcome.mean)

        def gain_in(outcome: OutcomeModel, alpha: float) -> Interval:
            return _possible(*estimate_in(outcome, alpha)[1:], outcome)

        @cache
        def width(growth: float) -> float:
            _, low, high = interval(main.foreseen(growth), log, alpha, drift)
            return high - low

        main, measured, baseline = estimate_in(reward, alpha)
        pessimistic_gain = gain_in(pessimistic, alpha) if pessimistic else None
        completion_gain = gain_in(completion, COMPLETION_ALPHA) if completion else None
        estimate, low, high = measured
        if pessimistic_gain and pessimistic_gain.estimate < estimate:
            low = min(low, pessimistic_gain.low)
        elif pessimistic_gain:
            high = max(high, pessimistic_gain.high)
        whole = Interval(estimate, low, high).widened(unknown)
        gain = _possible(whole, baseline if rival is None else baseline.widened(unknown), reward)

        # More students do not narrow what is unknown of untried choices, or of those who left.
        lasting = 2 * unknown + (abs(pessimistic_gain.estimate - estimate) if pessimistic_gain else 0)
        lasting = min(lasting / (whole.high - whole.low), 1)

        def narrowing(growth: float) -> float:
            return lasting + (1 - lasting) * width(growth) / width(1)

        ours = importance_sampling(log, reward, choices)
        theirs = importance_sampling(log, reward, log.logging if rival is None else rival)
        raised: dict[Reason, bool] = {
            "few_students": self.finishers < FEWEST_FOR_VERDICT,
            "untried": untried > MOST_UNTRIED,
            "self_selected": self.self_selected > MOST_SELF_SELECTED,
            "wrong_probabilities": self.contradiction is not None,
            "estimators_disagree": disagrees(
                ours, theirs, reward.unit, gain.estimate, measured.widened(unknown).error(alpha)
            ),
            "completion": completion_gain is not None and completion_gain.high < 0 <= gain.high,
        }
        withheld = [reason for reason, holds in raised.items() if holds]
        clear = not withheld and (gain.low > 0 or gain.high < 0)
        return PolicyComparison(
            gain=gain,
            error=whole.error(alpha),
            baseline_value=baseline.within(reward.lowest, reward.highest).estimate,
            sampling=(ours, theirs),
            pessimistic_gain=pessimistic_gain,
            completion_gain=completion_gain,
            unsupported=untried,
            drift=drift,
            withheld=withheld,
            verdict="inconclusive" if not clear else "better" if gain.low > 0 else "worse",
            narrowing=narrowing,
        )

    def _untried(self, choices: np.ndarray, rival: np.ndarray | None) -> float:
        """The share of choices where the two differ in what the log never tried."""
        log = self.log
        baseline = log.logging if rival is None else rival
        ours, theirs = log.within_support(choices), log.within_support(baseline)
        reach = np.maximum(log.reach(ours), log.reach(theirs))
        declared = self._largest_share(reach * (np.abs(choices - baseline) * log.untried).sum(axis=1))
        # Ratios average one. Where they clearly do not, the probabilities promise actions that never came.
        lost = log.by_episode(log.by_turn(log.leads * (log.ratios(theirs) - log.ratios(ours))))
        lost = np.bincount(log.student, log.weights * lost)
        beyond_chance = abs(lost.mean()) - 3 * lost.std() / np.sqrt(len(lost))
        return min(declared + max(float(beyond_chance), 0) / log.horizon, 1.0)

    def _largest_share(self, amounts: np.ndarray) -> float:
        """The mean over free decisions, at the level where it is larger."""
        levels = (self.log.dataset.free & here for here in (self.log.leads, ~self.log.leads))
        return max(self.log.share(amounts, rows) for rows in levels if rows.any())


def _possible(gain: Interval, baseline: Interval, outcome: OutcomeModel) -> Interval:
    """The gain, cut so that the baseline's value and the policy's are both ones that the outcome can have."""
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
