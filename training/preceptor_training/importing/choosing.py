"""Stops an import whose features are in doubt, and works out the options that would settle them."""

from typing import Any

import numpy as np

from preceptor.core.errors import some
from preceptor.core.tables.table import Table
from preceptor_training.data.dataset import Dataset
from preceptor_training.importing.features import Candidates, describe_left_out, varies
from preceptor_training.importing.leakage import Leak, find_leak
from preceptor_training.importing.request import Request, Undecided
from preceptor_training.importing.screening import Evidence, Finding, has_one_value_each, screen

# In a file that is laid out in order of time, what stands after one of these was not known beforehand.
LANDMARKS = ("action", "reward", "posttest")
AFTER = {"If each row's features were recorded after its action": {"state": "after"}}
BEFORE = {"If the features were known before the action, and the tutor chose by them": {"state": "before"}}

Choices = dict[str, dict[str, Any]]


def check_features(
    table: Table, sources: dict[str, str], candidates: Candidates, dataset: Dataset, request: Request
) -> list[str]:
    """Raise `Undecided` unless the chosen features can be used as they are; give notes for the summary."""
    if not candidates.chosen:
        return []
    lagged = request.state == "after"
    found = screen(candidates.values, dataset, candidates.vouched, lagged)
    found = {column: finding for column, finding in found.items() if column in candidates.chosen}
    refused = [
        column
        for column, finding in found.items()
        if finding.evidence >= (Evidence.CONCLUSIVE if column in candidates.named else Evidence.STRONG)
    ]
    unvouched = [column for column in candidates.chosen if column not in candidates.vouched]
    leak = None if lagged else _leak({column: candidates.values[column] for column in unvouched}, dataset)
    can_lag = not lagged and len(dataset) > len(dataset.episodes)
    gives_away = leak is not None and leak.gives_away
    if (
        leak
        and gives_away
        and request.state is None
        and (can_lag or (request.chooses_features and not refused))
    ):
        raise Undecided(
            f"a row's features give away its own action {leak.describe()}. If they describe what followed "
            "it, a policy trained on them would look perfect and be useless.",
            AFTER | BEFORE if can_lag else BEFORE,
        )
    if request.chooses_features and not refused:
        return _notes(found, leak) + _fixed_note(candidates, dataset)

    lines, choices = _suggest(table, sources, candidates, found, refused, request)
    if gives_away and request.state is None:
        choices = {condition: options | {"state": "before"} for condition, options in choices.items()}
    if can_lag and any(finding.evidence > Evidence.WEAK for finding in found.values()):
        choices = AFTER | choices if gives_away else choices | AFTER
    raise Undecided("\n".join(lines), choices)


def _suggest(
    table: Table,
    sources: dict[str, str],
    candidates: Candidates,
    found: dict[str, Finding],
    refused: list[str],
    request: Request,
) -> tuple[list[str], Choices]:
    """The lines of a refusal, and the lists of features that would get past it, the likeliest first."""
    lines = [
        f"the data suggest that {some(refused)} came after the action, which would hide its effect."
        if request.chooses_features
        else f"say which columns of {table.source} were known before each decision, with --features. "
        "An outcome among the features would hide the action's effect."
    ]
    lines += [f"  {column} {found[column].reason}" for column in refused]
    rest = [column for column in candidates.chosen if column not in refused]
    late: dict[str, str] = {}
    doubts: dict[str, str] = {}
    if request.features is None and not request.tutor:
        unsure = [column for column in rest if column not in candidates.vouched]
        doubts = {column: "does not vary" for column in unsure if not varies(candidates.values[column])}
        late = _standing_late(table, sources, [column for column in unsure if column not in doubts])
        doubts |= late | {column: found[column].reason for column in unsure if column in found}
    if doubts:
        lines.append("These are in doubt; list one in --features only if it was known beforehand:")
        lines += [f"  {column} {doubts[column]}" for column in rest if column in doubts]
    if not request.chooses_features:
        lines += describe_left_out(candidates.left_out)

    likely = [column for column in rest if column not in doubts]
    ambiguous = [name for name in found if name in doubts and found[name].evidence == Evidence.AMBIGUOUS]
    choices: Choices = {}
    if request.tutor:
        lines.append("Take such a column out of the tutor's features.")
    elif ambiguous:
        both = [column for column in rest if column in likely or column in ambiguous]
        readings = [
            (f"If the tutor chose by {some(ambiguous)}", {"features": both}),
            (f"If {some(ambiguous)} came after the action", {"features": likely}),
        ]
        choices.update(reversed(readings) if set(ambiguous) <= set(late) else readings)
    else:
        choices["If the features in this command were all known beforehand"] = {"features": likely}
    if refused:
        listed = {} if request.chooses_features else {"features": likely}
        choices[f"Only if you are sure that {some(refused)} came before the action"] = {
            "keep": refused,
            **listed,
        }
    return lines, choices


def _standing_late(table: Table, sources: dict[str, str], columns: list[str]) -> dict[str, str]:
    """The columns after the first landmark that has features before it. This only shapes a suggestion."""
    position = table.columns.index
    for landmark in sorted((sources[role] for role in LANDMARKS if role in sources), key=position):
        late = [column for column in columns if position(column) > position(landmark)]
        if len(late) < len(columns):
            return dict.fromkeys(late, f"stands after {landmark} in the file")
    return {}


def _leak(features: dict[str, np.ndarray], dataset: Dataset) -> Leak | None:
    level, free = dataset.decisions.level, dataset.free
    groups = [np.flatnonzero(free & (level == one)) for one in np.unique(level[free])]
    return find_leak(features, dataset.table["action"].to_numpy(), dataset.decisions.episode, groups)


def _fixed_note(candidates: Candidates, dataset: Dataset) -> list[str]:
    """Name the traits that the user did not list, since a final result looks just like one."""
    if len(dataset) == len(dataset.episodes):
        return []
    traits = [
        column
        for column in candidates.chosen
        if column not in candidates.named
        and varies(candidates.values[column])
        and has_one_value_each(candidates.values[column], dataset.decisions.episode)
    ]
    note = f"Fixed for each student: {', '.join(traits)}. If one was known only afterwards, --ignore it."
    return [note] if traits else []


def _notes(found: dict[str, Finding], leak: Leak | None) -> list[str]:
    notes = [
        f"Taken as known before the action, though it {reason}: {some(columns)}"
        for reason in dict.fromkeys(finding.reason for finding in found.values())
        if (columns := [column for column, finding in found.items() if finding.reason == reason])
    ]
    if leak:
        notes.append(
            f"Features were taken as known before each action, and predict it well {leak.describe()}. "
            "If they were recorded after it, import again with --state after."
        )
    return notes
