"""Reads the columns that could describe the student's state, and picks those that the user asked for."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from preceptor.core.columns import kind_of
from preceptor.core.errors import InvalidInput, some
from preceptor.core.options import option
from preceptor.core.tables.raw_table import RawTable
from preceptor_training.importing.ordering import label_kind
from preceptor_training.importing.request import Ambiguous, Request, select
from preceptor_training.importing.roles import Roles

SUFFIX = "_feature"
# Under these names, contents that do not fit the dataset's column are still known before the action.
KNOWN_BEFORE = ("level", "pretest")


@dataclass(frozen=True)
class Candidates:
    """The possible features, by the table's own column names. Values are in the order of `Roles.rows`."""

    values: dict[str, np.ndarray]  # every numeric column, since one that is left out may expose another
    chosen: dict[str, str]  # -> the feature's name
    named: set[str]  # listed one by one, by the user or the tutor's definition
    kept: set[str]  # accepted on the user's word, whatever the data show
    ignored: set[str]
    left_out: dict[str, str]  # -> why


def read_candidates(table: RawTable, roles: Roles, request: Request) -> Candidates:
    others = [column for column in table.columns if column not in roles.sources.values()]
    ignored, ignored_by_name = select(table, request.ignore, others)
    kept, kept_by_name = select(table, request.keep, others)
    if request.tutor:
        names = _tutors_columns(table, request.tutor.features)
        wanted, named = list(names), set(names)
        if strangers := sorted(kept_by_name - named):
            raise InvalidInput(
                f"{option('keep')} names {some(strangers)}, which the tutor does not list as a feature"
            )
        kept = [column for column in kept if column in named]
    else:
        names = {}
        wanted, named = select(table, request.features or [], others)
    named |= kept_by_name
    if both := sorted(named & ignored_by_name):
        raise InvalidInput(f"{some(both)} cannot be both a feature and ignored")
    listed = request.tutor is not None or request.features is not None
    # A policy sees the pretest without being asked to, so the user would not think to list it.
    pretest = table.get("pretest")
    unread = pretest in roles.unfit and pretest not in {*wanted, *kept, *ignored}
    if pretest and unread and request.features is not None and table.is_numeric(pretest):
        raise Ambiguous(
            f"column {pretest} was {roles.unfit[pretest]}.",
            {
                "To use it as it is, as a feature": {"features": [*request.features, pretest]},
                "To hide it from the policy": request.ignoring(pretest),
            },
        )

    values, chosen, left_out = {}, {}, {}
    last = ~pd.Series(roles.episode).duplicated(keep="last").to_numpy()
    for column in dict.fromkeys([*wanted, *others, *kept]):
        reason: str | None = None
        if column not in named and column in ignored:
            reason = "ignored"
        elif listed and column not in wanted and column not in kept:
            reason = roles.unfit.get(column, "not asked for")
        if column in named and not table.is_numeric(column):
            fix = "is text, like most of the column; for a feature, give each category a column of 0 and 1"
            cells = table.text(column)
            table.refuse(column, cells.notna() & pd.to_numeric(cells, errors="coerce").isna(), fix)
        try:
            if column in named or table.is_numeric(column):
                values[column] = _compact(column, table.numbers(column).to_numpy()[roles.rows.index])
                table.free_text(column)
            else:
                reason = reason or roles.unfit.get(column, "text")
        except InvalidInput as error:
            if column in named or (request.chooses_features and not reason):
                raise
            reason = reason or error.message.removeprefix(f"{table.source}, ")
        if not reason and column not in named and column not in kept:
            if column in roles.unfit and column not in map(table.get, KNOWN_BEFORE):
                reason = roles.unfit[column]
            else:
                reason = label_kind(column, values[column]) or _final_result(values[column], last)
        if reason:
            left_out[column] = reason
        else:
            chosen[column] = names.get(column) or (column + SUFFIX if kind_of(column) else column)
    return Candidates(values, chosen, named, set(kept), set(ignored), left_out)


def by_reason(heading: str, reasons: dict[str, str]) -> list[str]:
    """Return a line for each reason, which fills the heading's braces and lists its columns."""
    return [
        f"{heading.format(reason)}: {', '.join(column for column, why in reasons.items() if why == reason)}"
        for reason in dict.fromkeys(reasons.values())
    ]


def varies(values: np.ndarray) -> bool:
    return bool(np.fmin.reduce(values) < np.fmax.reduce(values))


def _compact(column: str, values: np.ndarray) -> np.ndarray:
    """Round a measurement to 32 bits, as the dataset will. An id or a timestamp needs all of its digits."""
    return values if label_kind(column, values) else values.astype(np.float32)


def _tutors_columns(table: RawTable, features: tuple[str, ...]) -> dict[str, str]:
    found = {name: table.get(name) or table.get(name.removesuffix(SUFFIX)) for name in features}
    if missing := [name for name, column in found.items() if column is None]:
        raise InvalidInput(f"{table.source} has no column for these features of the tutor: {some(missing)}")
    return {column: name for name, column in found.items() if column}


def _final_result(values: np.ndarray, last: np.ndarray) -> str | None:
    """Return the reason to leave out a column that is written only as episodes end, if this is one."""
    written = np.nan_to_num(values) != 0
    final = len(values) > 2 * last.sum() and written.sum() > last.sum() / 2 and not written[~last].any()
    return "on last rows alone" if final else None
