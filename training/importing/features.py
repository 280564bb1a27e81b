"""Decides which of a table's other columns describe the student's state."""

import re

import numpy as np
import pandas as pd

from app.columns import NAMED_POSTTEST, kind_of
from app.errors import InvalidInput, some
from app.tables.spelling import plain
from app.tables.table import Table
from training.importing.request import Request
from training.importing.roles import Roles

# Matched against a name's words, in lower case with a space between them.
OUTCOME = re.compile(
    r"reward|(pre|post) ?(test|score)|\bnlg\b|\bgains?\b|learning ?(gain|efficiency)|outcome"
    r"|training ?(time|min|hour|sec|dur)|final ?(score|grade|mark|exam)"
    r"|^(test |exam )?(score|grade|return|pre|post)$"
)
# Fair names for a running measure, but an outcome where a student has one value throughout.
SUMMARY = re.compile(
    r"score|test|exam|quiz|grade(?! ?level)|marks?\b|\bpre\b|post|final|total|result|pass|return|efficien"
    r"|time|minutes|\bmins?\b|hours|duration|finish|complet|drop"
)
# Unless --state says otherwise, a yes or no under such a name is the row's own result, and so is its effort.
RESULT = re.compile(r"^(is |was )?(correct|success|solved)$")
EFFORT = re.compile(r"^(seconds|hints|attempts|duration|(response )?time( taken| spent)?)$")
ID = re.compile(
    r"\b(id|uuid|guid)$|^id\b|^(student|user|anon|problem|item|session|class|course|school|teacher|row|record)"
    r" ?(id|no|number|code|key)?$|^(index|section|unnamed( \d+)?|column \d+|index level \d+)$"
)
TIMESTAMP = re.compile(r"time ?stamp|date ?time|^(ts|date|epoch)$|\b(date|at)$")
MANY_STUDENTS, ENOUGH_EPISODES = 20, 2000
SAME_ORDER = 0.98  # a rank correlation that nothing known beforehand has with an outcome
SUFFIX = "_feature"


def read_features(
    table: Table, roles: Roles, request: Request
) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Each feature's values in the order of `roles.rows`, and the reason for each column left out."""
    ignored = {table.find(name) for name in request.ignore}
    wanted = _wanted(table, request)
    asked = {*(wanted or ()), *map(table.find, request.keep)}
    if both := sorted(asked & ignored):
        raise InvalidInput(f"{some(both)} cannot be both a feature and ignored")
    results = set() if request.state else _own_results(table)
    features, left_out, outcomes = {}, {}, _outcomes(roles)
    for column in dict.fromkeys([*(wanted or ()), *table.columns]):
        if column not in asked:
            if column in roles.sources.values():
                continue
            reason = "ignored" if column in ignored else "not asked for" if wanted is not None else None
            reason = reason or ("outcome" if column in results else None)
            if reason := reason or _unfit_by_name(table, column, roles):
                left_out[column] = reason
                continue
        values = table.numbers(column).to_numpy()[roles.rows.index]
        if column not in asked and (reason := _unfit_by_values(column, values, roles, outcomes)):
            left_out[column] = reason
        else:
            features[(wanted or {}).get(column) or _feature_name(column)] = values
    return features, left_out


def is_trait(values: np.ndarray, episode: np.ndarray) -> bool:
    """Whether a column differs between students, but has one value throughout each episode."""
    known = ~np.isnan(values)
    values, episode, each = values[known], episode[known], np.full(episode.max() + 1, np.nan)
    each[episode] = values
    return bool(len(each) < len(known) and (each[episode] == values).all() and (values != values[:1]).any())


def _wanted(table: Table, request: Request) -> dict[str, str] | None:
    """The file's column for each feature, where the user or the tutor's definition has listed them."""
    if request.tutor is None:
        return None if request.features is None else dict.fromkeys(map(table.find, request.features), "")
    found = {name: table.get(name) or table.get(name.removesuffix(SUFFIX)) for name in request.tutor.features}
    if missing := [name for name, column in found.items() if column is None]:
        raise InvalidInput(f"{table.source} has no column for these features of the tutor: {some(missing)}")
    return {column: name for name, column in found.items() if column}


def _feature_name(column: str) -> str:
    return column + SUFFIX if kind_of(column) else column


def _words(column: str) -> str:
    return " ".join(re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column))).lower()


def _own_results(table: Table) -> set[str]:
    named = [column for column in table.columns if RESULT.search(_words(column)) and table.is_numeric(column)]
    if flags := {column for column in named if table.numbers(column).dropna().isin([0, 1]).all()}:
        return flags | {column for column in table.columns if EFFORT.search(_words(column))}
    return set()


def _outcomes(roles: Roles) -> pd.DataFrame:
    """Each episode's pretest, and then its outcomes in the forms that a column might restate."""
    named = [column for column in roles.rows if column.startswith(NAMED_POSTTEST)]
    rows = roles.rows.reindex(columns=["pretest", "posttest", *named, "training_minutes", "reward"])
    episodes = rows.astype("float64").groupby(roles.episode)
    each = episodes.first().assign(reward=episodes["reward"].sum(min_count=1))
    gain, room = each["posttest"] - each["pretest"], (1 - each["pretest"]).where(each["pretest"] < 1)
    minutes = each["training_minutes"].where(each["training_minutes"] > 0)
    return each.assign(gain=gain, nlg=gain / room**0.5, share=gain / room, efficiency=gain / minutes)


def _restates(outcomes: pd.DataFrame, values: np.ndarray, episode: np.ndarray) -> bool:
    """Whether a column orders the episodes as an outcome does, and more closely than as the pretest does."""
    both = outcomes.assign(own=pd.Series(values).groupby(episode).first()).dropna(subset="own")
    both = both.iloc[:: len(both) // ENOUGH_EPISODES + 1]
    likeness = both.corr("spearman", MANY_STUDENTS)["own"].drop("own").abs().fillna(0)
    return bool(likeness.max() >= SAME_ORDER and likeness.idxmax() != "pretest")


def _unfit_by_name(table: Table, column: str, roles: Roles) -> str | None:
    # A numeric "level" is the curriculum's, and as good a feature as any.
    if column in roles.unfit and plain(column) != "level":
        return roles.unfit[column]
    for pattern, reason in ((ID, "id"), (OUTCOME, "outcome"), (TIMESTAMP, "timestamp")):
        if pattern.search(_words(column)):
            return reason
    return None if table.is_numeric(column) else "text"


def _unfit_by_values(column: str, values: np.ndarray, roles: Roles, outcomes: pd.DataFrame) -> str | None:
    known = ~np.isnan(values)
    if not known.any() or (low := values[known].min()) == (high := values[known].max()):
        return None
    if any(low > 9e8 * unit and high < 2.5e9 * unit for unit in (1, 1000)):
        return "timestamp"
    episodes = roles.episode.max() + 1
    whole = known.all() and high - low >= episodes - 1 and (values == np.round(values)).all()
    if whole and high - low + 1 == len(values) > 2 * MANY_STUDENTS and pd.Series(values).is_unique:
        return "id"
    last = ~pd.Series(roles.episode).duplicated(keep="last").to_numpy()
    if (
        len(values) > 2 * episodes
        and (known & (values != 0) & last).sum() > episodes / 2
        and not np.nan_to_num(values[~last]).any()
    ):
        return "outcome"  # written on a student's last row alone
    if is_trait(values, roles.episode):
        if SUMMARY.search(_words(column)) or _restates(outcomes, values, roles.episode):
            return "outcome"
        if whole and len(np.unique(values)) == roles.rows["student"].nunique() >= MANY_STUDENTS:
            return "id"
    copied = "reward" in roles.rows and np.array_equal(values, roles.rows["reward"], equal_nan=True)
    return "outcome" if copied else None
