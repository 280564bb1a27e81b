"""The outcomes that a study's tests and training times yield, each with its covariate."""

import numpy as np
import pandas as pd

from preceptor.core import rewards
from preceptor.core.columns import NAMED_POSTTEST
from preceptor.core.errors import InvalidInput, some
from preceptor.core.tables.vocabulary import spelled_like
from preceptor_training.analysis.study_data import Variable


def pick(name: str, known: list[str]) -> str:
    """Give the known name that `name` spells, or refuse it."""
    if not (alike := spelled_like(name, known)):
        raise InvalidInput(f"{name} cannot be used there; the data offer {some(known, 20)}")
    return alike[0]


def mean_imputed(pretest: pd.Series) -> pd.Series:
    """In a randomised study, the mean in place of a missing baseline keeps the student and adds no bias."""
    return pretest.fillna(pretest.mean())


def study_measures(students: pd.DataFrame, notes: list[str]) -> dict[str, Variable]:
    """Derive the outcomes from the tests, training_minutes and reward, and drop those with no values."""
    pre, post, minutes = students["pretest"], students["posttest"], students["training_minutes"]
    before = pace = None
    if pre.notna().any():
        before = mean_imputed(pre)
        pace = pd.Series(rewards.per_hour(before, minutes), name="pretest per hour")
        if missing := int(pre.isna().sum()):
            notes.append(f"Students with no pretest: {missing:,}. As a covariate, theirs is the mean.")
    found: dict[str, tuple[pd.Series | np.ndarray, pd.Series | None]] = {}
    for column in ["posttest", *(name for name in students if name.startswith(NAMED_POSTTEST))]:
        kind = column.removeprefix("posttest").replace("_", " ")
        found[f"posttest{kind}"] = students[column], before
        found[f"NLG{kind}"] = rewards.nlg(pre, students[column], clip=False), None
    found["learning efficiency"] = rewards.learning_efficiency(pre, post, minutes), before
    found["posttest per hour"] = rewards.per_hour(post, minutes), pace
    found["training minutes"] = minutes, None
    found["reward"] = students.get("reward", np.nan * post), before
    measures = {name: Variable(pd.Series(y).rename(name), x) for name, (y, x) in found.items()}
    return {name: measure for name, measure in measures.items() if measure.values.notna().any()}
