"""Turns a user's table with a row for each decision into a dataset."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from preceptor.core.errors import InvalidInput
from preceptor.core.options import option
from preceptor.core.tables.raw_table import RawTable
from preceptor.core.tutor import Tutor
from preceptor_training.data.checking import make_dataset
from preceptor_training.data.dataset import Dataset
from preceptor_training.importing.candidates import by_reason, read_candidates
from preceptor_training.importing.choosing import FeatureReview
from preceptor_training.importing.request import Request
from preceptor_training.importing.roles import Roles, read_roles
from preceptor_training.importing.tutor_definition import action_table, define_tutor, forced_actions

FEWEST_REPEATS = 5


def import_decisions(table: RawTable, request: Request) -> Dataset:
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
            f"each episode has one row, so {option('state', 'after')} leaves no earlier row to take a state "
            f"from; list the columns that were known beforehand with {option('features')}"
        )
    shown = {} if request.tutor else {"features": list(features), "actions": action_table(rows, episode)}
    tutor = define_tutor(request, rows, shown)
    notes = count_reward_once(rows, episode)
    state_row = np.arange(len(rows))
    if request.state == "after":
        state_row = pd.Series(state_row).groupby(episode).shift(fill_value=-1).to_numpy()
        notes.append("Each state is the student's previous row; a first decision's features are unknown.")

    def read(name: str) -> pd.Series:
        return pd.Series(np.where(state_row < 0, np.nan, features[name][state_row]), copy=False)

    dataset = validated(tutor, rows, read, table, roles.rows.index.to_numpy())
    review = FeatureReview(table, roles, candidates, dataset, request)
    review.check()
    return with_notes(dataset, roles, candidates.left_out, [*notes, *review.notes()])


def validated(
    tutor: Tutor,
    rows: pd.DataFrame,
    features: np.ndarray | Callable[[str], pd.Series],
    table: RawTable,
    origin: np.ndarray,
) -> Dataset:
    """Make the dataset, with forced problems marked unless the log says what was allowed.

    `origin` gives each row's place in the user's table, for errors.
    """
    if "allowed" not in rows:
        rows = rows.assign(allowed=forced_actions(rows))
    return make_dataset(tutor, rows, features, lambda row: f"{table.source}, {table.place(origin[row])}")


def with_notes(dataset: Dataset, roles: Roles, left_out: dict[str, str], notes: list[str]) -> Dataset:
    """Attach the account of every column, which ends the dataset's summary."""
    used = (role if role == column else f"{role} = {column}" for role, column in roles.sources.items())
    lines = [f"Columns used: {', '.join(used)}"]
    lines += by_reason("Left out ({})", left_out) or ["Left out: nothing"]
    if "problem" not in roles.sources:
        lines.append(f"Forced problems can be found only with {option('problem')}.")
    if not dataset.episodes["reward"].count():
        lines.append(
            f"For a reward, give {option('reward')}, or {option('pretest')} and {option('posttest')}."
        )
    elif dataset.tutor.reward != "logged" and "reward" in roles.sources:
        lines.append(f"The reward column is not used; {option('reward_kind', 'logged')} would use it.")
    return replace(dataset, notes=(*lines, *roles.notes, *notes))


def count_reward_once(rows: pd.DataFrame, episode: np.ndarray) -> list[str]:
    """Where one result is repeated on all of an episode's rows, keep the last, since rewards are summed."""
    if "reward" not in rows:
        return []
    each = rows["reward"].groupby(episode).agg(["count", "min", "max"]).query("count > 1")
    if len(each) < FEWEST_REPEATS or (each["min"] != each["max"]).any() or each["min"].nunique() < 2:
        return []
    known = rows["reward"].notna()
    rows.loc[known & pd.Series(episode).where(known).duplicated(keep="last"), "reward"] = 0.0
    return ["The reward is the same on all of a student's rows, so it is counted once, on the last."]
