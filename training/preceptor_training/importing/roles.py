"""Reads the dataset's own columns (student, action, scores and so on) from a user's table."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from preceptor.core.columns import CHOOSERS, COLUMNS, LEVELS, NAMED_POSTTEST, kind_of
from preceptor.core.errors import InvalidInput
from preceptor.core.gradebooks.marks import read_marks
from preceptor.core.options import option
from preceptor.core.tables.raw_table import RawTable
from preceptor.core.tables.vocabulary import plain, spelled_like
from preceptor_training.importing.ordering import arrange, is_counter
from preceptor_training.importing.request import STEP_COLUMNS, Request, select

# Going on without one of these would quietly lose the outcome, the order, or how the actions were chosen.
MUST_FIT = ("student", "episode", "problem", "action", "reward", "at", "chosen_by", "probability", "allowed")
# Listing one of these as a feature does not take it from its role, which would change the reward.
NEVER_CLAIMED = ("pretest", "posttest", "reward")
TESTS = ("pretest", "posttest")
PER_EPISODE = (*TESTS, "training_minutes", "finished", "episode_in_progress")


@dataclass(frozen=True)
class Roles:
    """The dataset's own columns. The rows are in time order, and are indexed by their place in the table."""

    rows: pd.DataFrame
    episode: np.ndarray
    sources: dict[str, str]  # dataset column -> the file's column
    unfit: dict[str, str]  # a file's column with a dataset column's name but other contents -> why
    notes: list[str]


def read_roles(
    table: RawTable, request: Request, more: Collection[str] = (), actions: Sequence[str] | None = None
) -> Roles:
    """Read the columns that options name, and those that have a dataset column's own name and fit it."""
    sources = {role: table.find(name) for role, name in request.columns.items()}
    if not len(table):
        raise InvalidInput(f"{table.source} has a header but no rows")
    # A pattern never takes a column from its role, so only whole names count here.
    ignored = select(table, request.ignore)[1]
    claimed = select(table, [*request.keep, *(request.features or [])])[1]
    claimed |= {table.get(name) or "" for name in (request.tutor.features if request.tutor else ())}
    taken = {*sources.values(), *ignored, *(claimed - set(map(table.get, NEVER_CLAIMED)))}
    counter = table.find(request.order) if request.order else None
    taken.add(counter or "")
    same_name = {role: table.get(role) for role in [*COLUMNS, *more] if role not in sources}
    for column in table.columns:
        if named := re.fullmatch(r"(?i)post[ _-]?test[ _-](.+)", column):
            same_name[NAMED_POSTTEST + named[1].lower()] = column
    offered = {role: name for role, name in same_name.items() if name and name not in taken} | sources
    for role in ("student", "action"):
        if role not in offered:
            raise InvalidInput(f"name the column that holds the {role}, with {option(role)}")

    notes = []
    if "at" in offered and not counter and is_counter(table, offered["at"]):
        counter = offered.pop("at")
        notes.append(f"Column {counter} holds a counter, so it orders the rows and gives them no times.")
    actions = actions or (request.tutor.action_names if request.tutor else None)
    rows, unfit = pd.DataFrame(index=range(len(table))), {}
    needed = {*sources, *MUST_FIT, *more, *(TESTS if _needs_tests(request, offered) else ())}
    for role in dict.fromkeys(role for role in [*COLUMNS, *offered] if role in offered):
        try:
            rows[role] = _read(table, role, offered[role], rows, actions, request.max_score)
        except InvalidInput as error:
            # Without its levels, a log's steps would pass for problems.
            if role in needed or (role == "level" and _names_levels(table, offered[role])):
                raise
            cause = error.message.removeprefix(f"{table.source}, ")
            unfit[offered.pop(role)] = f"not read as {role}, because of {cause}"
    if rows["student"].nunique() < 2:
        raise InvalidInput(
            f"column {offered['student']} holds only one student ({rows['student'][0]}); "
            "a policy is learned from some students and tested on others"
        )
    episode = episode_numbers(rows)
    keys = rows.filter(["at"])
    if counter:
        keys, offered = keys.assign(order=table.numbers(counter)), offered | {"order": counter}
    unused = [column for column in table.columns if column not in {*offered.values(), *ignored}]
    order = arrange(table, rows, episode, keys, unused, claimed, request)
    if dropped := len(rows) - len(order):
        notes.append(f"Dropped {dropped:,} rows that repeat an earlier one.")
    return Roles(rows.iloc[order], episode[order], offered, unfit, notes)


def _needs_tests(request: Request, offered: Collection[str]) -> bool:
    """Whether the user asked for tests, or they would be the reward if they fitted."""
    if request.max_score is not None or any(role in request.columns for role in TESTS):
        return True
    if kind := request.reward_kind or (request.tutor and request.tutor.reward):
        return kind != "logged"
    return "reward" not in request.columns and all(role in offered for role in TESTS)


def _names_levels(table: RawTable, column: str) -> bool:
    return set(LEVELS) <= set(map(plain, table.words(column).dropna().unique()))


def episode_numbers(rows: pd.DataFrame) -> np.ndarray:
    keys = [key for key in ("student", "episode") if key in rows]
    return rows.groupby(keys, sort=False, dropna=False).ngroup().to_numpy()


def _read(
    table: RawTable,
    role: str,
    name: str,
    earlier: pd.DataFrame,
    actions: Sequence[str] | None,
    max_score: float | None,
) -> pd.Series:
    if role == "student":
        values = table.ids(name)
    elif role in ("episode", "problem"):
        values = table.ids(name).where(table.text(name).notna())
    elif role == "skills":
        values = table.strings(name)
    elif role == "action":
        values = table.words(name, actions)
    elif role == "level" or role.endswith("chosen_by"):
        values = table.words(name, LEVELS if role == "level" else CHOOSERS)
    elif role == "allowed":
        values = _allowed(table, name, list(actions or earlier["action"].unique()))
    elif role.startswith(TESTS):
        values = read_marks(table, name, max_score)
    else:
        values = table.parse(name, kind_of(role) or STEP_COLUMNS[role])

    if role in ("action", "problem_action", "skills"):
        reason = "has a tab, a line break or another control character, which no name may hold"
        table.refuse(name, values.str.contains(r"[\x00-\x1f]", na=False), reason)
    if role in ("student", "action"):
        table.refuse(name, values.isna(), f"names no {role}; fill it in or delete the row")
    elif role.endswith("probability"):
        table.refuse(name, (values <= 0) | (values > 1), "is not a probability above 0 and at most 1")
    elif role in ("training_minutes", "hints"):
        table.refuse(name, values < 0, "is negative")
    if role.startswith(PER_EPISODE):
        first = values.groupby(episode_numbers(earlier)).transform("first")
        differs = (values.notna() & (values != first)).fillna(False)
        fix = f"if it is from another pass, give {option('episode')}"
        table.refuse(name, differs, f"differs from this student's earlier rows; {fix}")
        return first
    return values


def _allowed(table: RawTable, name: str, actions: list[str]) -> pd.Series:
    def respelled(cell: str) -> str:
        listed = [cell] if cell in actions else [part.strip(" []'\"") for part in re.split("[|,;]", cell)]
        return "|".join((spelled_like(part, actions) or [part])[0] for part in listed if part)

    cells = table.text(name)
    return cells.map({cell: respelled(cell) for cell in cells.dropna().unique()}).astype("str")
