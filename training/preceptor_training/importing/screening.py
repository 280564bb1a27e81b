"""Tests whether a column that is offered as a feature is really an outcome. Names play no part.

A feature that was measured after the action is a post-treatment variable: adjusting for it hides the
action's effect. Such a column may restate an outcome, or be out of balance between the actions. Imbalance
alone proves nothing, since a confounder has it too, unless the log's probabilities rule that out.
"""

from collections.abc import Collection
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pandas as pd

from preceptor.core import rewards
from preceptor.core.columns import NAMED_POSTTEST
from preceptor_training.data.dataset import Dataset
from preceptor_training.importing.balance import Balance
from preceptor_training.importing.ranks import SAME_ORDER, SURE_Z, Likeness, changes

CLOSE, RELATED = 0.7, 0.5  # rank correlations with the reward
CLEAR_Z, SUGGESTIVE_Z = 3, 2
MOST_ROWS = 10_000


class Evidence(IntEnum):
    """How strongly the data speak against a column, which sets what it takes to use it."""

    WEAK = 1  # left out of the likely features, and otherwise accepted
    AMBIGUOUS = 2  # a confounder or a result; accepted once the user has chosen the features
    STRONG = 3  # accepted only where it is listed by its own name
    CONCLUSIVE = 4  # accepted only where the user vouches for it


class Finding(NamedTuple):
    evidence: Evidence
    reason: str


def screen(
    columns: dict[str, np.ndarray], dataset: Dataset, vouched: Collection[str] = (), lagged: bool = False
) -> dict[str, Finding]:
    """What speaks against each column, whose values are in the order of the dataset's rows.

    Where features are `lagged` by a row, they precede the action whatever they hold. That leaves the columns
    with one value for a whole episode, which no lag can move.
    """
    episode = dataset.decisions.episode
    fixed = {name for name, values in columns.items() if has_one_value_each(values, episode)}
    rows = np.flatnonzero(episode % (len(episode) // MOST_ROWS + 1) == 0)[: 2 * MOST_ROWS]
    sample = {name: values[rows] for name, values in columns.items() if name in fixed or not lagged}
    outcomes = _Outcomes(dataset, rows)
    tested = {
        name: values
        for name, values in sample.items()
        if name not in vouched and not outcomes.is_pretest(values, name in fixed)
    }
    found = _copies(tested, fixed, outcomes)
    balance = Balance(dataset, rows, len(tested))
    for name, values in tested.items():
        if name not in found and (finding := _judge(values, name in fixed, outcomes, balance, lagged)):
            found[name] = finding
    return {name: found[name] for name in columns if name in found}


def _judge(
    values: np.ndarray, fixed: bool, outcomes: "_Outcomes", balance: Balance, lagged: bool
) -> Finding | None:
    """The finding on a column that is no outright copy."""
    own, reward = outcomes.beside_reward(values, fixed)
    likeness = Likeness.of(own, reward)
    if lagged and likeness.z >= CLEAR_Z:
        return Finding(
            Evidence.STRONG, "is fixed for each student and follows the reward, as a final result would"
        )
    close = likeness.correlation >= CLOSE and likeness.z >= SURE_Z
    follows = f"follows the reward (rank correlation {likeness.correlation:.2f})"
    contrast, z = balance.worst(values)
    if contrast is None or z < SUGGESTIVE_Z:
        return Finding(Evidence.WEAK, follows) if close else None
    if z >= balance.critical:
        trace = balance.trace(values, contrast)
        if contrast.logged:
            return Finding(
                Evidence.CONCLUSIVE,
                f"{trace or 'differs between the actions'}; by the logged probabilities, the tutor did not "
                "choose by it, so it followed the action or they are wrong",
            )
        if trace:
            return Finding(Evidence.STRONG, trace)
    # An echo of the reward takes the whole effect with it, even one that is too small to pass the test above.
    related = likeness.correlation >= RELATED and likeness.z >= SURE_Z
    suspect = related if contrast.logged else close
    if suspect and balance.given(outcomes.on_rows(reward, fixed), values, contrast) < min(z, CLEAR_Z):
        return Finding(Evidence.STRONG, f"{follows}, and differs between the actions as the reward does")
    if z >= balance.critical or (related and not contrast.logged):
        return Finding(Evidence.AMBIGUOUS, "differs between the actions")
    return Finding(Evidence.WEAK, follows) if close else None


def _copies(columns: dict[str, np.ndarray], fixed: set[str], outcomes: "_Outcomes") -> dict[str, Finding]:
    """The columns that restate an outcome, and then those that restate one of these."""
    found: dict[str, Finding] = {}
    by_episode, by_row = outcomes.by_episode, outcomes.by_row
    while by_episode or by_row:
        new = {}
        for name in [name for name in columns if name not in found]:
            own = outcomes.each(columns[name]) if name in fixed else columns[name]
            for outcome, other in (by_episode if name in fixed else by_row).items():
                if reason := _restates(own, other, None if name in fixed else outcomes.episode):
                    new[name] = Finding(Evidence.CONCLUSIVE, reason.format(outcome))
                    break
        found |= new
        by_episode = {f"the outcome {name}": outcomes.each(columns[name]) for name in new if name in fixed}
        by_row = {f"the outcome {name}": columns[name] for name in new if name not in fixed}
    return found


def _restates(own: np.ndarray, outcome: np.ndarray, episode: np.ndarray | None) -> str | None:
    """How a column restates an outcome, if it does. With `episode`, both have a value for each row."""
    if Likeness.of(own, outcome).same_order:
        return "is a copy of {}"
    if Likeness.of(np.isnan(own), outcome).same_order:
        return "is empty or not according to {}"
    if episode is None:
        return "tells whether {} is known" if Likeness.of(own, np.isnan(outcome)).same_order else None
    return (
        "includes its own row's value of {}"
        if Likeness.of(changes(own, episode), outcome).same_order
        else None
    )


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
        if len(numbers) == len(rows):
            self.by_episode |= {name: self.each(row) for name, row in self.by_row.items()}

    def each(self, values: np.ndarray) -> np.ndarray:
        return pd.Series(values).groupby(self.episode).last().to_numpy()

    def is_pretest(self, values: np.ndarray, fixed: bool) -> bool:
        """Whether a column restates the pretest, and no less closely than it does the posttest."""
        if not fixed:
            return False
        own, post = self.each(values), self.by_episode.get("the posttest", self._return)
        likeness = Likeness.of(own, self._pretest)
        return likeness.correlation >= max(SAME_ORDER, Likeness.of(own, post).correlation)

    def beside_reward(self, values: np.ndarray, fixed: bool) -> tuple[np.ndarray, np.ndarray]:
        if fixed:
            return self.each(values), self._return
        return values, self.by_row.get("the reward", np.full(len(values), np.nan))

    def on_rows(self, values: np.ndarray, fixed: bool) -> np.ndarray:
        return values[self.episode] if fixed else values


def _known(columns: dict[str, np.ndarray | pd.Series]) -> dict[str, np.ndarray]:
    arrays = {name: pd.Series(values).to_numpy(float, na_value=np.nan) for name, values in columns.items()}
    return {name: values for name, values in arrays.items() if not np.isnan(values).all()}


def has_one_value_each(values: np.ndarray, episode: np.ndarray) -> bool:
    known = ~np.isnan(values)
    each = np.full(episode.max() + 1, np.nan)
    each[episode[known]] = values[known]
    return bool((each[episode[known]] == values[known]).all())
