"""Validates a typed table in the dataset format, and makes a `Dataset` of it."""

from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np
import pandas as pd

from preceptor.core.columns import CHOOSERS, COLUMNS, LARGEST_NUMBER, LEVELS, NAMED_POSTTEST, kind_of
from preceptor.core.errors import InvalidInput, some
from preceptor.core.fold import Decisions
from preceptor.core.masks import resolve_allowed
from preceptor.core.tutor import Tutor
from preceptor_training.data.dataset import Dataset

DTYPES = {"text": "str", "number": "float64", "flag": "boolean", "time": "datetime64[us, UTC]"}
DEFAULTS = {"level": "problem", "chosen_by": "tutor", "episode": "", "allowed": ""}
COLUMNS_AT_ONCE = 16  # a cache line of the matrix


Place = Callable[[int], str]


def make_dataset(
    tutor: Tutor,
    table: pd.DataFrame,
    features: np.ndarray | Callable[[str], pd.Series] | None = None,
    place: Place = lambda row: f"row {row + 1}",
) -> Dataset:
    """Make a dataset whose features are the table's own columns, unless `features` gives them.

    That is a matrix in the tutor's order, or a function that reads one by name. `place` names a row.
    """
    needed = ["student", "action", *(tutor.features if features is None else ())]
    if missing := [column for column in needed if column not in table]:
        raise InvalidInput(f"the table has no column for {some(missing)}")
    features = table.__getitem__ if features is None else features
    table = _typed(table, place)

    episode = table.groupby(["student", "episode"], sort=False).ngroup().to_numpy(dtype=np.int64)
    level = _positions(table["level"], LEVELS, place)
    action = _positions(table["action"], tutor.action_names, place)
    allowed = resolve_allowed(tutor, episode, level, action, table["allowed"].tolist())
    if (closed := ~allowed[np.arange(len(action)), action]).any():
        row = int(closed.argmax())
        names = list(compress(tutor.action_names, allowed[row]))
        raise InvalidInput(
            f"{place(row)}: the action {table['action'][row]} was not allowed at {table['level'][row]} "
            f"level, which there allows {some(names) or 'nothing'}"
        )
    inputs = _inputs(tutor, features, table["pretest"].groupby(episode).transform("last"), place)
    chooser = _positions(table["chosen_by"], CHOOSERS, place)
    return Dataset(tutor, table, Decisions(episode, inputs, level, allowed, action, chooser))


def _inputs(
    tutor: Tutor, features: np.ndarray | Callable[[str], pd.Series], pretest: pd.Series, place: Place
) -> np.ndarray:
    """Return the matrix of `Tutor.inputs`. It is filled in blocks, so that the whole is never copied."""
    inputs = np.empty((len(pretest), len(tutor.inputs)), dtype=np.float32)
    inputs[:, -1] = pretest
    for start in range(0, len(tutor.features), COLUMNS_AT_ONCE):
        names = tutor.features[start : start + COLUMNS_AT_ONCE]
        columns = slice(start, start + len(names))
        if callable(features):
            block = np.array([features(name).to_numpy(np.float64, na_value=np.nan) for name in names]).T
        else:
            block = features[:, columns]
        for column in np.flatnonzero((np.abs(block) > LARGEST_NUMBER).any(axis=0)):
            _check_range(names[column], block[:, column], -LARGEST_NUMBER, LARGEST_NUMBER, place)
        inputs[:, columns] = block
    return inputs


def empty_dataset(tutor: Tutor) -> Dataset:
    return make_dataset(tutor, pd.DataFrame(columns=["student", "action", *tutor.features]))


def _typed(table: pd.DataFrame, place: Place) -> pd.DataFrame:
    columns = [*COLUMNS, *(column for column in table if column.startswith(NAMED_POSTTEST))]
    table = table.reset_index(drop=True)
    absent = pd.Series(None, index=table.index, dtype=object)
    typed = pd.DataFrame({c: table.get(c, absent).astype(DTYPES[kind_of(c) or "number"]) for c in columns})
    in_progress = typed["episode_in_progress"].fillna(False).astype(bool)
    finished = typed["finished"].fillna(~in_progress).astype(bool)
    typed = typed.fillna(DEFAULTS).assign(finished=finished, episode_in_progress=in_progress & ~finished)
    for column in ("student", "action"):
        if (empty := typed[column].isna()).any():
            raise InvalidInput(f"{place(int(empty.argmax()))} has no {column}")
    for column in columns:
        if column.startswith(("pretest", "posttest", "probability")):
            _check_range(column, typed[column].to_numpy(), 0, 1, place)
        elif kind_of(column) == "number":
            _check_range(column, typed[column].to_numpy(), -LARGEST_NUMBER, LARGEST_NUMBER, place)
    return typed


def _check_range(name: str, values: np.ndarray, low: float, high: float, place: Place) -> None:
    if (outside := (values < low) | (values > high)).any():
        row = int(outside.argmax())
        raise InvalidInput(f"{place(row)}, column {name}: {values[row]:g} is outside {low:g} to {high:g}")


def _positions(column: pd.Series, words: Sequence[str], place: Place) -> np.ndarray:
    positions = pd.Index(words).get_indexer(column).astype(np.int64)
    if (unknown := positions < 0).any():
        row = int(unknown.argmax())
        raise InvalidInput(
            f"{place(row)}, column {column.name}: {column.iloc[row]!r} is not one of {some(list(words))}"
        )
    return positions
