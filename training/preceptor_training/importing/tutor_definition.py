"""Infers a tutor from its log: its actions, its reward, and the problems on which it had no choice."""

from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from preceptor.core.errors import InvalidInput, some
from preceptor.core.options import option
from preceptor.core.tutor import Tutor
from preceptor_training.importing.request import Request

NEEDS = {"nlg": ("pretest", "posttest"), "learning_efficiency": ("pretest", "posttest", "training_minutes")}
FEWEST_STUDENTS = 10
FALSE_ALARM = 0.05


def define_tutor(request: Request, rows: pd.DataFrame, shown: dict[str, Any]) -> Tutor:
    """Return the user's definition, or else one with the fields that the log has `shown`."""
    if missing := [option(role) for role in NEEDS.get(request.reward_kind or "", ()) if role not in rows]:
        raise InvalidInput(f"the reward {request.reward_kind} needs {' and '.join(missing)}")
    if request.tutor:
        fields = request.tutor.model_dump()
    else:
        tested = all(role in rows and rows[role].notna().any() for role in NEEDS["nlg"])
        # Tests that were only found by their names give way to a reward that the user asked for.
        overruled = "reward" in request.columns and not any(role in request.columns for role in NEEDS["nlg"])
        fields = {"reward": "nlg" if tested and not overruled else "logged", **shown}
    chosen = {"name": request.name, "reward": request.reward_kind}
    try:
        return Tutor.model_validate(fields | {key: value for key, value in chosen.items() if value})
    except ValidationError as error:
        raise InvalidInput.from_validation(error, "the tutor") from None


def action_table(rows: pd.DataFrame, episode: np.ndarray) -> dict[str, list[str]]:
    """Each problem-level action permits the step-level actions that were seen under it."""
    action = rows["action"]
    step = rows["level"] == "step" if "level" in rows else pd.Series(False, rows.index)
    under = action.mask(step).groupby(episode).ffill()
    seen = action[step].groupby(under[step]).unique()
    table = {name: list(seen.get(name, [])) for name in sorted(action[~step].unique())}
    if strays := sorted(set(action[step].unique()).difference(*table.values())):
        raise InvalidInput(
            f"the steps {some(strays)} never follow a problem-level row, so the log does not show which "
            f"action permits them; give the tutor's definition with {option('tutor')}, "
            f"or leave out {option('level')}"
        )
    return table


def forced_actions(rows: pd.DataFrame) -> pd.Series:
    """Return the one action that each row's problem allowed, or a missing value where it left a choice.

    A problem is forced if all its n students met one action, and chance does not explain it. If that action
    has a share s on the problems that did vary, s^n times the number of problems must be under FALSE_ALARM.
    """
    forced = pd.Series(index=rows.index, dtype="str")
    if "problem" not in rows:
        return forced
    rows = rows.reindex(columns=["student", "problem", "action", "level", "chosen_by", "probability"])
    rows = rows[(rows["level"] != "step") & rows["problem"].notna()]
    chosen = rows[rows["chosen_by"] != "student"]
    problems = chosen.groupby("problem").agg(
        students=("student", "nunique"),
        actions=("action", "nunique"),
        action=("action", "first"),
        probability=("probability", "min"),
    )
    varied = chosen["problem"].map(problems["actions"]) > 1
    shares = chosen["action"][varied if varied.any() else slice(None)].value_counts(normalize=True)
    luck = problems["action"].map(shares).astype(float).fillna(0) ** problems["students"]
    sure = (problems["actions"] == 1) & (problems["students"] >= FEWEST_STUDENTS)
    sure &= (luck * len(problems) < FALSE_ALARM) & ~(problems["probability"] < 1)
    return chosen["action"][chosen["problem"].isin(problems.index[sure])].reindex(forced.index)
