"""What a log says of one policy against another, given their probabilities on its rows."""

from collections.abc import Callable
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from app.columns import STUDENT
from app.errors import InvalidInput
from app.tutors.rewards import NEEDS
from training.datasets.dataset import Dataset
from training.evaluation.intervals import Interval, interval
from training.evaluation.log import Log
from training.evaluation.outcomes import Outcome, measure
from training.evaluation.states import States
from training.evaluation.terms import Target, Terms, terms

Verdict = Literal["better", "worse", "inconclusive"]
Doubt = Literal["few_students", "untried", "self_selected", "completion"]

FEWEST_TO_ESTIMATE, FEWEST_TO_JUDGE = 5, 30
MOST_UNTRIED = 0.05
MOST_SELF_SELECTED = 0.1
COMPLETION_ALPHA = 0.05  # fixed, since a stricter error rate must not make this guard laxer


class Finding(NamedTuple):
    gain: Interval  # it spans both accounts of those who left
    gloomy_gain: Interval | None
    completion_gain: Interval | None
    untried: float
    drift: float
    doubts: list[Doubt]
    verdict: Verdict
    narrowing: Callable[[float], float]  # what is left of the interval's width if the log grows so many times


def scored(dataset: Dataset) -> np.ndarray:
    """The episodes with a whole reward. The logged rewards of one that was cut short are only a part."""
    episodes = dataset.episodes
    return (
        episodes["reward"].notna() & (episodes["finished"] | (dataset.tutor.reward != "logged"))
    ).to_numpy()


class Evidence:
    """The costly part of an evaluation, which does not depend on the policy."""

    def __init__(self, dataset: Dataset) -> None:
        _check(dataset)
        self.log = log = Log(dataset)
        self.finished = scored(log.dataset)
        self.finishers = len(np.unique(log.student[self.finished]))
        self.states = States(log)
        self.outcomes = measure(self.states, self.finished)
        self.self_selected = self._largest_share(log.estimated & (log.rows.chooser == STUDENT))

    def compare(self, choices: np.ndarray, rival: np.ndarray | None = None, alpha: float = 0.05) -> Finding:
        """Without a rival, the baseline is whatever made the log."""
        target = Target(self.states, choices)
        other = None if rival is None else Target(self.states, rival)
        drift = min(float(np.abs(target.drift - (other.drift if other else 0)).sum()) / 2, 1.0)

        def terms_of(outcome: Outcome) -> Terms:
            found = terms(self.states, outcome, target)
            return found if other is None else found - terms(self.states, outcome, other)

        def gain_in(outcome: Outcome, alpha: float) -> Interval:
            return interval(terms_of(outcome), self.log.student, alpha, drift).times(outcome.unit)

        @cache
        def width(growth: float) -> float:
            _, low, high = interval(main.foreseen(growth), self.log.student, alpha, drift)
            return high - low

        reward, gloomy, completion = self.outcomes
        main = terms_of(reward)
        gain = interval(main, self.log.student, alpha, drift).times(reward.unit)
        gloomy_gain = gain_in(gloomy, alpha) if gloomy else None
        completion_gain = gain_in(completion, COMPLETION_ALPHA) if completion else None
        untried = self._untried(choices, rival)
        # Were the reward's spread all the decisions' doing, each would move it by unit / sqrt(horizon).
        unknown = untried * reward.unit * float(np.sqrt(self.log.horizon))
        estimate, low, high = gain
        if gloomy_gain and gloomy_gain.estimate < estimate:
            low = min(low, gloomy_gain.low)
        elif gloomy_gain:
            high = max(high, gloomy_gain.high)
        gain = Interval(estimate, low - unknown, high + unknown)

        # More students do not narrow what is unknown of untried choices, or of those who left.
        lasting = 2 * unknown + (abs(gloomy_gain.estimate - estimate) if gloomy_gain else 0)
        lasting = min(lasting / (gain.high - gain.low), 1)

        def narrowing(growth: float) -> float:
            return lasting + (1 - lasting) * width(growth) / width(1)

        raised: dict[Doubt, bool] = {
            "few_students": self.finishers < FEWEST_TO_JUDGE,
            "untried": untried > MOST_UNTRIED,
            "self_selected": self.self_selected > MOST_SELF_SELECTED,
            "completion": completion_gain is not None and completion_gain.high < 0 <= gain.high,
        }
        doubts = [doubt for doubt, holds in raised.items() if holds]
        clear = not doubts and (gain.low > 0 or gain.high < 0)
        verdict: Verdict = "inconclusive" if not clear else "better" if gain.low > 0 else "worse"
        return Finding(gain, gloomy_gain, completion_gain, untried, drift, doubts, verdict, narrowing)

    def _untried(self, choices: np.ndarray, rival: np.ndarray | None) -> float:
        """The share of choices where the two differ in what the log never tried."""
        log = self.log
        baseline = log.logging if rival is None else rival
        ours, theirs = log.within_support(choices), log.within_support(baseline)
        reach = np.maximum(log.reach(ours), log.reach(theirs))
        declared = self._largest_share(reach * (np.abs(choices - baseline) * log.untried).sum(axis=1))
        # Ratios average one. Where they clearly do not, the probabilities promise actions that never came.
        lost = log.by_episode(log.by_turn(log.leads * (log.ratios(theirs) - log.ratios(ours))))
        beyond_chance = abs(lost.mean()) - 3 * lost.std() / np.sqrt(len(lost))
        return min(declared + max(float(beyond_chance), 0) / log.horizon, 1.0)

    def _largest_share(self, amounts: np.ndarray) -> float:
        """The mean over free decisions, at the level where it is larger."""
        levels = (self.log.dataset.free & here for here in (self.log.leads, ~self.log.leads))
        return max(float(amounts[rows].mean()) for rows in levels if rows.any())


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
