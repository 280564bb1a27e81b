"""The tutor that a log describes."""

from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from preceptor.core.errors import InvalidInput, some
from preceptor.core.tutor import Tutor
from preceptor_training.importing.request import Request, flag

NEEDS = {"nlg": ("pretest", "posttest"), "learning_efficiency": ("pretest", "posttest", "training_minutes")}


def define_tutor(request: Request, rows: pd.DataFrame, shown: dict[str, Any]) -> Tutor:
    """The given definition, or else one from the fields that the log has `shown`."""
    if missing := [flag(role) for role in NEEDS.get(request.reward_kind or "", ()) if role not in rows]:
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
            "action permits them; give the tutor's definition with --tutor, or leave out --level"
        )
    return table
