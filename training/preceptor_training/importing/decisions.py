"""Turns a user's table with a row for each decision into a dataset."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from preceptor.core.errors import InvalidInput, some
from preceptor.core.tables.table import Table
from preceptor.core.tutor import Tutor
from preceptor_training.data.checking import make_dataset
from preceptor_training.data.dataset import Dataset
from preceptor_training.importing.choosing import check_features
from preceptor_training.importing.features import read_candidates, varies
from preceptor_training.importing.forcing import forced_actions
from preceptor_training.importing.request import Request
from preceptor_training.importing.roles import read_roles
from preceptor_training.importing.tutors import action_table, define_tutor

FEWEST_REPEATS = 5


@dataclass(frozen=True)
class Imported:
    tutor: Tutor
    table: pd.DataFrame  # what is written: the dataset's columns and the features
    checked: Dataset  # the same rows without their features
    sources: dict[str, str]
    left_out: dict[str, str]
    notes: list[str] = field(default_factory=list)


def import_decisions(table: Table, request: Request) -> Imported:
    roles = read_roles(table, request)
    candidates = read_candidates(table, roles, request)
    features = {name: candidates.values[column] for column, name in candidates.chosen.items()}
    rows, episode = roles.rows.reset_index(drop=True), roles.episode
    if rows["action"].nunique() < 2:
        raise InvalidInput(
            f"column {roles.sources['action']} holds only one action ({rows['action'][0]}), "
            "so the log shows no choice to learn from"
        )
    if request.state == "after" and episode.max() + 1 == len(rows):
        raise InvalidInput(
            "each episode has one row, so --state after leaves no earlier row to take a state from; "
            "list the columns that were known beforehand with --features"
        )
    shown = {} if request.tutor else {"features": list(features), "actions": action_table(rows, episode)}
    tutor = define_tutor(request, rows, shown)
    notes = roles.notes + count_reward_once(rows, episode)
    checked = check_rows(tutor, rows, table, roles.rows.index.to_numpy())

    notes += check_features(table, roles.sources, candidates, checked, request)
    if constant := [name for name, values in features.items() if not varies(values)]:
        notes.append(
            f"Features that do not vary, and so teach a policy nothing: {some(constant, len(constant))}"
        )
    if request.state == "after":
        previous = pd.Series(np.arange(len(rows))).groupby(episode).shift(fill_value=-1).to_numpy()
        for name, values in features.items():
            features[name] = np.where(previous < 0, np.nan, values[previous])
        notes.append("Each state is the student's previous row; a first decision's features are unknown.")
    whole = pd.DataFrame({**rows, **features}, copy=False)
    return Imported(tutor, whole, checked, roles.sources, candidates.left_out, notes)


def check_rows(tutor: Tutor, rows: pd.DataFrame, table: Table, origin: np.ndarray) -> Dataset:
    """Mark forced problems in `rows`, unless the log says what was allowed, and validate them."""
    if "allowed" not in rows and (forced := forced_actions(rows)).notna().any():
        rows["allowed"] = forced
    bare = tutor.model_copy(update={"features": ()})
    return make_dataset(bare, rows, place=lambda row: f"{table.source}, {table.place(origin[row])}")


def count_reward_once(rows: pd.DataFrame, episode: np.ndarray) -> list[str]:
    """Rewards are summed, so a student's one result, repeated on every row, would be weighted by length."""
    if "reward" not in rows:
        return []
    each = rows["reward"].groupby(episode).agg(["count", "min", "max"]).query("count > 1")
    if len(each) < FEWEST_REPEATS or (each["min"] != each["max"]).any() or each["min"].nunique() < 2:
        return []
    known = rows["reward"].notna()
    rows.loc[known & pd.Series(episode).where(known).duplicated(keep="last"), "reward"] = 0.0
    return ["The reward is the same on all of a student's rows, so it is counted once, on the last."]
