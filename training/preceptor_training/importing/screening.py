"""Tests whether a column that is offered as a feature is really an outcome. Names play no part.

A feature that was measured after the action is a post-treatment variable: adjusting for it hides the
action's effect. Such a column may restate an outcome, or be out of balance between the actions. Imbalance
alone proves nothing, since a confounder has it too, unless the log's probabilities rule that out.
"""

from collections.abc import Collection, Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pandas as pd

from preceptor.core import rewards
from preceptor.core.columns import NAMED_POSTTEST
from preceptor.core.errors import some
from preceptor_training.data.dataset import Dataset
from preceptor_training.importing.balance import SUGGESTIVE_Z, Balance
from preceptor_training.importing.ranks import FEWEST_ROWS, SAME_ORDER, SURE_Z, RankCorrelation, changes
from preceptor_training.stats.cross_fitting import student_folds
from preceptor_training.stats.ridge import CrossFittedRidge

CLOSE, RELATED = 0.7, 0.5  # rank correlations with the reward
CLEAR_Z = 3
DETERMINED = 0.995  # the held-out R squared from which columns are taken to add up to an outcome
SMALLEST_PART = 0.03  # a standardised coefficient in such a sum
MOST_ROWS = 10_000


class Severity(IntEnum):
    """How strongly the data speak against a column, which sets what it takes to use it."""

    WEAK = 1  # left out of the likely features, and otherwise accepted
    AMBIGUOUS = 2  # a confounder or a result; accepted once the user has chosen the features
    STRONG = 3  # accepted only where it is listed by its own name
    CONCLUSIVE = 4  # accepted only where `keep` names it


class Objection(NamedTuple):
    severity: Severity
    reason: str
    contradicts_probabilities: bool = False  # the column is an outcome only if the logged ones are right


class Screening:
    """Tests columns, whose values are in the order of the dataset's rows, on a sample of whole episodes.

    Where features are `lagged` by a row, they precede the action whatever they hold. That leaves the columns
    with one value for a whole episode, which no lag can move.
    """

    def __init__(
        self,
        columns: dict[str, np.ndarray],
        dataset: Dataset,
        kept: Collection[str] = (),
        lagged: bool = False,
    ) -> None:
        episode = dataset.decisions.episode
        self.fixed = {name for name, values in columns.items() if _has_one_value_each(values, episode)}
        rows = np.flatnonzero(episode % (len(episode) // MOST_ROWS + 1) == 0)[: 2 * MOST_ROWS]
        self._sample = {
            name: own[rows].astype(float) for name, own in columns.items() if name in self.fixed or not lagged
        }
        self._outcomes = outcomes = _Outcomes(dataset, rows)
        self._tested = {
            name: values
            for name, values in self._sample.items()
            if name not in kept and not outcomes.is_pretest(values, name in self.fixed)
        }
        self._balance = Balance(dataset, rows, len(self._tested))
        self._found = _copies(self._tested, self.fixed, outcomes)
        for name, values in self._tested.items():
            if name not in self._found and (
                objection := _judge(values, name in self.fixed, outcomes, self._balance, lagged)
            ):
                self._found[name] = objection

    def objections(self, features: Collection[str]) -> dict[str, Objection]:
        """Return what speaks against each of these columns, alone or together with the others."""
        summands: dict[str, Objection] = {}
        rest = self._without_outcomes(features, self._found)
        for outcome, parts in self._outcomes.sums(rest, self.fixed):
            reason = (
                f"is one of several columns that add up to {outcome} ({some(parts)}), so one is an outcome"
            )
            for name in self._tested.keys() & parts:
                summands.setdefault(name, Objection(Severity.CONCLUSIVE, reason))
        found = self._found | summands
        return {name: found[name] for name in features if name in found}

    def confounders(self, omitted: Collection[str]) -> list[str]:
        """Return the omitted columns by which the tutor may have chosen, despite its logged probabilities."""
        if not omitted:
            return []
        columns = self._without_outcomes(self._sample, self.objections(self._sample))
        return self._balance.confounders(columns, omitted, self._outcomes.reward)

    def _without_outcomes(self, names: Collection[str], found: dict[str, Objection]) -> dict[str, np.ndarray]:
        """Return these columns' samples, less those that are outcomes whatever the probabilities are."""
        conclusive = {name: one for name, one in found.items() if one.severity == Severity.CONCLUSIVE}
        outcomes = {name for name, one in conclusive.items() if not one.contradicts_probabilities}
        return {name: self._sample[name] for name in names if name in self._sample and name not in outcomes}


def _judge(
    values: np.ndarray, fixed: bool, outcomes: "_Outcomes", balance: Balance, lagged: bool
) -> Objection | None:
    """Return the objection to a column that is not a copy of an outcome, if there is one."""
    own, reward = outcomes.beside_reward(values, fixed)
    correlation = RankCorrelation.of(own, reward)
    if lagged and correlation.z >= CLEAR_Z:
        return Objection(
            Severity.STRONG, "is fixed for each student and follows the reward, as a final result would"
        )
    close = correlation.rho >= CLOSE and correlation.z >= SURE_Z
    follows = f"follows the reward (rank correlation {correlation.rho:.2f})"
    weak = Objection(Severity.WEAK, follows) if close else None
    contrast, z = balance.worst(values)
    if contrast is None or z < SUGGESTIVE_Z:
        return weak
    if z >= balance.critical:
        pattern = balance.one_sided_pattern(values, contrast)
        if contrast.logged:
            return Objection(
                Severity.CONCLUSIVE,
                f"{pattern or 'differs between the actions'}; by the logged probabilities, the tutor did not "
                "choose by it, so it followed the action or they are wrong",
                contradicts_probabilities=not pattern,
            )
        if pattern:
            return Objection(Severity.STRONG, pattern)
    # Adjusting for a proxy of the reward removes the whole effect, even one too small to pass the test above.
    related = correlation.rho >= RELATED and correlation.z >= SURE_Z
    suspect = related if contrast.logged else close
    on_rows = reward[outcomes.episode] if fixed else reward
    if suspect and balance.given(on_rows, values, contrast) < min(z, CLEAR_Z):
        return Objection(Severity.STRONG, f"{follows}, and differs between the actions as the reward does")
    if z >= balance.critical or (related and not contrast.logged):
        return Objection(Severity.AMBIGUOUS, "differs between the actions")
    return weak


def _copies(columns: dict[str, np.ndarray], fixed: set[str], outcomes: "_Outcomes") -> dict[str, Objection]:
    """Find the columns that restate an outcome, and then those that restate one of these."""
    found: dict[str, Objection] = {}
    by_episode, by_row = outcomes.by_episode, outcomes.by_row
    while by_episode or by_row:
        new = {}
        for name in [name for name in columns if name not in found]:
            own = outcomes.each(columns[name]) if name in fixed else columns[name]
            for outcome, other in (by_episode if name in fixed else by_row).items():
                if reason := _restates(own, other, None if name in fixed else outcomes.episode):
                    new[name] = Objection(Severity.CONCLUSIVE, reason.format(outcome))
                    break
        found |= new
        by_episode = {f"the outcome {name}": outcomes.each(columns[name]) for name in new if name in fixed}
        by_row = {f"the outcome {name}": columns[name] for name in new if name not in fixed}
    return found


def _restates(own: np.ndarray, outcome: np.ndarray, episode: np.ndarray | None) -> str | None:
    """Say how a column restates an outcome, if it does. With `episode`, both have a value for each row."""
    if RankCorrelation.of(own, outcome).same_order:
        return "is a copy of {}"
    if RankCorrelation.of(np.isnan(own), outcome).same_order:
        return "is empty or not according to {}"
    if episode is None:
        return "tells whether {} is known" if RankCorrelation.of(own, np.isnan(outcome)).same_order else None
    running_total = RankCorrelation.of(changes(own, episode), outcome).same_order
    return "includes its own row's value of {}" if running_total else None


class _Outcomes:
    """What followed the sampled decisions, for each episode and for each row."""

    def __init__(self, dataset: Dataset, rows: np.ndarray) -> None:
        numbers, self.episode = np.unique(dataset.decisions.episode[rows], return_inverse=True)
        table, episodes = dataset.table.iloc[rows], dataset.episodes.iloc[numbers]
        self._pretest, post, minutes, self._return = (
            episodes[name].to_numpy() for name in ("pretest", "posttest", "training_minutes", "reward")
        )
        by_episode = {
            "the reward": self._return,
            "the logged reward": table["reward"].groupby(self.episode).sum(min_count=1),
            "the posttest": post,
            **{name: episodes[name] for name in episodes if name.startswith(NAMED_POSTTEST)},
            "the gain": post - self._pretest,
            "the normalised gain": rewards.nlg(self._pretest, post, clip=False),
            "the learning efficiency": rewards.learning_efficiency(self._pretest, post, minutes),
            "the training time": minutes,
            "whether the student finished": episodes["finished"],
        }
        by_row = {"the result": table["result_correct"], "the time taken": table["result_seconds"]}
        # A reward that falls on last rows alone would make a copy of any column that counts the rows.
        if table["reward"].fillna(0)[pd.Series(self.episode).duplicated(keep="last").to_numpy()].any():
            by_row = {"the reward": table["reward"], **by_row}
        self.by_row = _known(by_row)
        self.by_episode = _known(by_episode)
        self.reward = self.by_row.get("the reward", self._return[self.episode])  # of each row
        if len(numbers) == len(rows):
            self.by_episode |= {name: self.each(row) for name, row in self.by_row.items()}

    def each(self, values: np.ndarray) -> np.ndarray:
        return pd.Series(values).groupby(self.episode).last().to_numpy()

    def sums(self, columns: dict[str, np.ndarray], fixed: set[str]) -> Iterator[tuple[str, list[str]]]:
        """Yield each outcome that is a weighted sum of some columns and the pretest, and those columns."""
        columns = columns | {"the pretest": self._pretest[self.episode]}
        each = {name: self.each(own) for name, own in columns.items() if name in {*fixed, "the pretest"}}
        for outcomes, inputs, episode in (
            (self.by_row, columns, self.episode),
            (self.by_episode, each, np.arange(len(self._return))),
        ):
            for outcome, values in outcomes.items():
                if parts := _summands(inputs, values, episode):
                    yield outcome, parts

    def is_pretest(self, values: np.ndarray, fixed: bool) -> bool:
        """Whether a column restates the pretest, and no less closely than it does the posttest."""
        if not fixed:
            return False
        own, post = self.each(values), self.by_episode.get("the posttest", self._return)
        correlation = RankCorrelation.of(own, self._pretest)
        return correlation.rho >= max(SAME_ORDER, RankCorrelation.of(own, post).rho)

    def beside_reward(self, values: np.ndarray, fixed: bool) -> tuple[np.ndarray, np.ndarray]:
        if fixed:
            return self.each(values), self._return
        return values, self.by_row.get("the reward", np.full(len(values), np.nan))


def _summands(columns: dict[str, np.ndarray], outcome: np.ndarray, episode: np.ndarray) -> list[str]:
    """Return the columns that a cross-fitted linear regression needs, if it predicts an outcome exactly."""
    known = ~np.isnan(outcome)
    if known.sum() < FEWEST_ROWS or not outcome[known].std():
        return []
    values = np.nan_to_num(np.column_stack([*columns.values(), outcome])[known])
    inputs, target = np.hsplit((values - values.mean(axis=0)) / values.std(axis=0).clip(1e-12), [-1])
    model = CrossFittedRidge(inputs, student_folds(episode[known]), penalty=1e-6 * len(inputs))
    if np.mean((model.predict(target) - target) ** 2) > 1 - DETERMINED:
        return []
    sizes = np.abs(model.coefficients(target).mean(axis=0)[:, 0])
    return [name for name, size in zip(columns, sizes, strict=True) if size >= SMALLEST_PART]


def _known(columns: dict[str, np.ndarray | pd.Series]) -> dict[str, np.ndarray]:
    arrays = {name: pd.Series(values).to_numpy(float, na_value=np.nan) for name, values in columns.items()}
    return {name: values for name, values in arrays.items() if not np.isnan(values).all()}


def _has_one_value_each(values: np.ndarray, episode: np.ndarray) -> bool:
    known = ~np.isnan(values)
    each = np.full(episode.max() + 1, np.nan)
    each[episode[known]] = values[known]
    return bool((each[episode[known]] == values[known]).all())
