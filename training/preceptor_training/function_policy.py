"""A user's function as a policy.

The function gets a DataFrame with a row for each student who faces a choice. Its columns are the tutor's
features and those below, and a feature keeps its name if one of these has it too.

    pretest           the episode's pretest score, or NaN
    level             "problem" or "step"
    problem           the problem's id, if it is known
    position          how many decisions came before in the episode, forced steps aside
    previous_action   the last of those actions; missing at an episode's start
    problem_action    the last problem-level action, which a step comes under
    allowed_ACTION    for each action, whether it is allowed

It returns an action for each row, or a DataFrame of probabilities with a column for each action. As with a
bundle, the probabilities are renormalised over the allowed actions. A row with none left gets a uniform draw,
so a function that names only problem-level actions leaves the steps to chance.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from preceptor.core.columns import LEVELS
from preceptor.core.errors import InvalidInput, some
from preceptor.core.fold import leaves_choice
from preceptor.core.policy import PolicyOutput
from preceptor.core.tutor import Tutor

PolicyFunction = Callable[[pd.DataFrame], Any]

SUM_TOLERANCE = 0.011  # thirds that were rounded to two places still pass


class FunctionPolicy:
    """A function as a `Policy`. Its memory is the number of decisions so far."""

    version, memory_size = "function", 1

    def __init__(self, function: PolicyFunction, tutor: Tutor) -> None:
        self._function, self._tutor = function, tutor
        self._actions = pd.Index(tutor.action_names)

    def step(
        self,
        states: np.ndarray,
        inputs: np.ndarray,
        level: np.ndarray,
        allowed: np.ndarray,
        problem: np.ndarray | None = None,
    ) -> PolicyOutput:
        weights, free = np.zeros(allowed.shape), leaves_choice(allowed)
        if free.any():
            problem = np.full(len(free), None) if problem is None else problem
            rows = self._frame(states[free], inputs[free], level[free], allowed[free], problem[free])
            answer = self._function(rows)
            if isinstance(answer, pd.DataFrame):
                weights[free] = self._from_probabilities(answer, level[free])
            else:
                weights[free] = self._from_actions(answer, free.sum())
        weights *= allowed
        weights = np.where(weights.any(axis=1, keepdims=True), weights, allowed)
        probabilities = weights / weights.sum(axis=1, keepdims=True)
        return PolicyOutput(probabilities, states["memory"] + 1, np.ones((len(free), 1)), level, allowed)

    def _frame(
        self, states: np.ndarray, inputs: np.ndarray, level: np.ndarray, allowed: np.ndarray, problem: Any
    ) -> pd.DataFrame:
        context = {
            "level": pd.array(LEVELS, "str").take(level),
            "problem": pd.array(problem, "str"),
            "position": states["memory"][:, 0].astype(int),
            "previous_action": self._actions.array.take(states["last_action"], allow_fill=True),
            "problem_action": self._actions.array.take(states["problem_action"], allow_fill=True),
            **{f"allowed_{name}": mask for name, mask in zip(self._actions, allowed.T, strict=True)},
        }
        numbers = pd.DataFrame(inputs, columns=self._tutor.inputs)
        others = pd.DataFrame({name: values for name, values in context.items() if name not in numbers})
        return pd.concat([numbers, others], axis=1)

    def _from_actions(self, answer: Any, count: int) -> np.ndarray:
        if isinstance(answer, str):
            answer = [answer] * count
        if not isinstance(answer, pd.Series):
            if np.ndim(answer) != 1:
                raise InvalidInput(
                    f"the policy function returned a {type(answer).__name__} of shape {np.shape(answer)}; "
                    "return an action for each row, or a DataFrame with a column for each action"
                )
            answer = pd.Series(list(answer))
        answer = _aligned(answer, count)
        if answer.isna().any():
            raise InvalidInput("the policy function returned a missing value in place of an action")
        return np.eye(len(self._actions))[self._positions(pd.Index(answer), "returned")]

    def _from_probabilities(self, answer: pd.DataFrame, level: np.ndarray) -> np.ndarray:
        columns = self._positions(answer.columns, "returned a column for")
        if len(set(columns)) < len(columns):
            raise InvalidInput("the policy function returned two columns for one action")
        weights = np.zeros((len(level), len(self._actions)))
        numbers = _aligned(answer, len(level)).apply(pd.to_numeric, errors="coerce")
        weights[:, columns] = numbers.to_numpy(dtype=float, na_value=np.nan)
        if not (weights >= 0).all():
            raise InvalidInput(
                "the policy function returned a probability that is negative, missing or not a number"
            )
        # A row may hold one distribution over all actions, or one for each level.
        at_level = self._tutor.permitted_actions(level)
        sums = np.array([weights.sum(axis=1), weights.sum(axis=1, where=at_level)])
        if (wrong := (np.abs(sums - 1) > SUM_TOLERANCE).all(axis=0)).any():
            raise InvalidInput(
                f"the policy function returned probabilities that sum to {sums[0, wrong][0]:g}, not 1"
            )
        return weights

    def _positions(self, names: pd.Index, verb: str) -> np.ndarray:
        positions = self._actions.get_indexer(names.map(str))
        if (positions < 0).any():
            raise InvalidInput(
                f"the policy function {verb} {some(list(names[positions < 0].map(str).unique()))}, "
                f"but the actions of tutor {self._tutor.name} are {some(list(self._actions), most=20)}"
            )
        return positions


def _aligned(answer: Any, count: int) -> Any:
    """Return a Series or DataFrame in the order of the rows that the function was given."""
    if len(answer) != count:
        raise InvalidInput(
            f"the policy function was given {count:,} rows and returned {len(answer):,}; "
            "compute its answer from the DataFrame that it is given"
        )
    if not (answer.index.is_unique and answer.index.isin(range(count)).all()):
        raise InvalidInput(
            "the policy function returned an index that is not that of the rows it was given; "
            "keep `rows.index`, or return a list"
        )
    return answer.sort_index()
