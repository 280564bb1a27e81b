"""Stops an import whose features are in doubt, and works out the options that would settle them."""

from typing import Any

import numpy as np

from app.errors import some
from app.tables.table import Table
from training.datasets.dataset import Dataset
from training.importing.features import Candidates, describe_left_out, varies
from training.importing.leakage import Leak, find_leak
from training.importing.request import Request, Undecided
from training.importing.screening import Evidence, Finding, has_one_value_each, screen

OUTCOME_ROLES = ("reward", "posttest")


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
    several_rows = len(dataset) > len(dataset.episodes)
    unvouched = {
        name: candidates.values[name] for name in candidates.chosen if name not in candidates.vouched
    }
    leak = None if lagged else _leak(unvouched, dataset)
    gives_away = leak is not None and leak.gives_away and request.state is None
    if request.chooses_features and not refused and not gives_away:
        return _notes(found, leak) + _fixed_note(candidates, dataset)

    lines: list[str] = []
    choices: dict[str, dict[str, Any]] = {}
    if not request.chooses_features:
        lines.append(
            f"say which columns of {table.source} were known before each decision, with --features. "
            "An outcome among the features would hide the action's effect."
        )
    if leak and gives_away:
        lines.append(
            f"{'A' if lines else 'a'} row's features give away its own action {leak.describe()}. If they "
            "describe what followed it, a policy trained on them would look perfect and be useless."
        )
    if not lines:
        lines.append(
            f"the data suggest that {some(refused)} came after the action, which would hide its effect."
        )

    after = {"If each row's features were recorded after its action": {"state": "after"}}
    if several_rows and leak and gives_away:
        # Which columns show the action says nothing more, once all of them may have followed it.
        choices = after | {"If they were known before it, and the tutor chose by them": {"state": "before"}}
        raise Undecided("\n".join(lines), choices)

    doubts = {column: finding.reason for column, finding in found.items()}
    if request.features is None and not request.tutor:
        doubts = _unlikely(table, sources, candidates, found) | doubts
    elif refused:
        doubts = {column: doubts[column] for column in refused}
    lines += [f"  {column} {doubts[column]}" for column in refused]
    if milder := [column for column in candidates.chosen if column in doubts and column not in refused]:
        lines.append("These are in doubt; list one in --features only if it was known beforehand:")
        lines += [f"  {column} {doubts[column]}" for column in milder]
    ambiguous = [name for name in doubts if name in found and found[name].evidence == Evidence.AMBIGUOUS]
    if not request.chooses_features:
        lines += describe_left_out(candidates.left_out)
    likely = [column for column in candidates.chosen if column not in doubts]
    if several_rows and leak and leak.gives_away:
        choices |= after
    stated = {"state": "before"} if gives_away else {}
    if request.tutor:
        lines.append("Take such a column out of the tutor's features.")
    elif ambiguous:
        both = [column for column in candidates.chosen if column in likely or column in ambiguous]
        choices[f"If the tutor chose by {some(ambiguous)}"] = {"features": both, **stated}
        choices[f"If {some(ambiguous)} came after the action"] = {"features": likely}
    else:
        choices["If the features in this command were all known beforehand"] = {"features": likely}
    if several_rows and not lagged and (refused or ambiguous):
        choices |= after
    if refused:
        choices[f"Only if you are sure that {some(refused)} came before the action"] = {
            "keep": refused,
            **stated,
        } | ({} if request.chooses_features else {"features": likely})
    raise Undecided("\n".join(lines), choices)


def _unlikely(
    table: Table, sources: dict[str, str], candidates: Candidates, found: dict[str, Finding]
) -> dict[str, str]:
    """Weaker grounds for leaving a column out of a suggestion, which never refuse it."""
    free = [name for name in candidates.chosen if name not in found and name not in candidates.vouched]
    doubts = {name: "does not vary" for name in free if not varies(candidates.values[name])}
    # A file that has features before its outcome is probably laid out in order of time.
    position = table.columns.index
    outcome = min((sources[role] for role in OUTCOME_ROLES if role in sources), key=position, default=None)
    rest = [name for name in free if name not in doubts]
    if outcome and any(position(name) < position(outcome) for name in rest):
        later = (name for name in rest if position(name) > position(outcome))
        doubts |= dict.fromkeys(later, f"stands after the outcome {outcome} in the file")
    return doubts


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
