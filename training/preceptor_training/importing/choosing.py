"""Stops an import whose features are in doubt, and works out the options that would settle them."""

import numpy as np

from preceptor.core.errors import some
from preceptor.core.options import option
from preceptor.core.tables.table import Table
from preceptor_training.data.dataset import Dataset
from preceptor_training.importing.features import Candidates, describe_left_out, varies
from preceptor_training.importing.leakage import Leak, find_leak
from preceptor_training.importing.request import Ambiguous, Choices, Request
from preceptor_training.importing.screening import Objection, Screening, Severity

# In a file that is laid out in order of time, what stands after one of these was not known beforehand.
BOUNDARIES = ("action", "reward", "posttest")
AFTER: Choices = {"If each row's features were recorded after its action": {"state": "after"}}
BEFORE: Choices = {
    "If the features were known before the action, and the tutor chose by them": {"state": "before"}
}


def check_features(
    table: Table, sources: dict[str, str], candidates: Candidates, dataset: Dataset, request: Request
) -> list[str]:
    """Raise `Ambiguous` unless the chosen features can be used as they are. Return notes for the summary."""
    if not candidates.values:
        return []
    lagged = request.state == "after"
    screening = Screening(candidates.values, dataset, candidates.kept, lagged)
    found = screening.objections(candidates.chosen)
    refused = [
        column
        for column, objection in found.items()
        if objection.severity >= (Severity.CONCLUSIVE if column in candidates.named else Severity.STRONG)
    ]
    tested = [column for column in candidates.chosen if column not in candidates.kept]
    leak = None if lagged else _leak({column: candidates.values[column] for column in tested}, dataset)
    can_lag = not lagged and len(dataset) > len(dataset.episodes)
    gives_away = leak is not None and leak.gives_away
    if (
        leak
        and gives_away
        and request.state is None
        and (can_lag or (request.chooses_features and not refused))
    ):
        raise Ambiguous(
            f"a row's features give away its own action {leak.describe()}. If they describe what followed "
            "it, a policy trained on them would look perfect and be useless.",
            AFTER | BEFORE if can_lag else BEFORE,
        )
    if (request.chooses_features or not candidates.chosen) and not refused:
        _check_omitted(table, sources, candidates, screening, request)
        return _notes(found, leak) + _fixed_note(candidates, screening, dataset)

    lines, choices = _suggest(table, sources, candidates, found, refused, request)
    if gives_away and request.state is None:
        choices = {condition: options | {"state": "before"} for condition, options in choices.items()}
    if can_lag and any(objection.severity > Severity.WEAK for objection in found.values()):
        choices = AFTER | choices if gives_away else choices | AFTER
    raise Ambiguous("\n".join(lines), choices)


def _check_omitted(
    table: Table, sources: dict[str, str], candidates: Candidates, screening: Screening, request: Request
) -> None:
    """Refuse to pass over a column that would show the action's effect to be confounding.

    Such a column is either a mediator, or proof that the probabilities are wrong. Once it is left out,
    nothing later can tell which.
    """
    late = _standing_late(table, sources, list(candidates.values))
    accounted = {*candidates.chosen, *candidates.ignored, *late}
    if omitted := screening.confounders([column for column in candidates.values if column not in accounted]):
        after = {f"If {some(omitted)} came after the action": request.ignoring(*omitted)}
        wrong = _wrong_probabilities(omitted, list(candidates.chosen), sources, request)
        raise Ambiguous(
            f"the actions depend on {some(omitted)}, which the logged probabilities do not allow, and this "
            "accounts for the difference in reward between the actions.",
            # A column that is balanced by itself, and not in an interaction, is unlikely to be a mediator.
            after | wrong if screening.objections(omitted) else wrong | after,
        )


def _wrong_probabilities(
    columns: list[str], features: list[str], sources: dict[str, str], request: Request
) -> Choices:
    """Offer to adjust for these columns, and to have the propensities estimated."""
    options = {"probability": None, **request.ignoring(sources["probability"])}
    listed = {} if request.tutor else {"features": [*features, *columns]}
    return {f"If the tutor chose by {some(columns)}, so that the probabilities are wrong": options | listed}


def _suggest(
    table: Table,
    sources: dict[str, str],
    candidates: Candidates,
    found: dict[str, Objection],
    refused: list[str],
    request: Request,
) -> tuple[list[str], Choices]:
    """Return the lines of a refusal, and the options that would get past it, the likeliest first."""
    lines = [
        f"the data suggest that {some(refused)} came after the action, which would hide its effect."
        if request.chooses_features
        else f"say which columns of {table.source} were known before each decision, with "
        f"{option('features')}. An outcome among the features would hide the action's effect."
    ]
    lines += [f"  {column} {found[column].reason}" for column in refused]
    rest = [column for column in candidates.chosen if column not in refused]
    late: dict[str, str] = {}
    doubts: dict[str, str] = {}
    if request.features is None and not request.tutor:
        unsure = [column for column in rest if column not in candidates.kept]
        doubts = {column: "does not vary" for column in unsure if not varies(candidates.values[column])}
        late = _standing_late(table, sources, [column for column in unsure if column not in doubts])
        doubts |= late | {column: found[column].reason for column in unsure if column in found}
    if doubts:
        lines.append(f"These are in doubt; list one in {option('features')} only if it was known beforehand:")
        lines += [f"  {column} {doubts[column]}" for column in rest if column in doubts]
    if not request.chooses_features:
        lines += describe_left_out(candidates.left_out)

    likely = [column for column in rest if column not in doubts]
    ambiguous = [name for name in found if name in doubts and found[name].severity == Severity.AMBIGUOUS]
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
    if suspects := [
        column for column in refused if found[column].contradicts_probabilities and not request.tutor
    ]:
        premise = f", and {some(suspects)} came after the action"
        choices = {when + premise: how | request.ignoring(*suspects) for when, how in choices.items()}
        choices |= _wrong_probabilities(suspects, likely, sources, request)
    if refused:
        listed = {} if request.chooses_features else {"features": likely}
        choices[f"Only if you are sure that {some(refused)} came before the action"] = {
            "keep": [*request.keep, *refused],
            **listed,
        }
    return lines, choices


def _standing_late(table: Table, sources: dict[str, str], columns: list[str]) -> dict[str, str]:
    """Return the columns that stand after the first of the `BOUNDARIES` that has features before it."""
    position = table.columns.index
    for boundary in sorted((sources[role] for role in BOUNDARIES if role in sources), key=position):
        late = [column for column in columns if position(column) > position(boundary)]
        if len(late) < len(columns):
            return dict.fromkeys(late, f"stands after {boundary} in the file")
    return {}


def _leak(features: dict[str, np.ndarray], dataset: Dataset) -> Leak | None:
    level, free = dataset.decisions.level, dataset.free
    groups = [np.flatnonzero(free & (level == one)) for one in np.unique(level[free])]
    return find_leak(features, dataset.table["action"].to_numpy(), dataset.decisions.episode, groups)


def _fixed_note(candidates: Candidates, screening: Screening, dataset: Dataset) -> list[str]:
    """Name the traits that the user did not list, since a final result looks just like one."""
    if len(dataset) == len(dataset.episodes):
        return []
    traits = [
        column
        for column in candidates.chosen
        if column in screening.fixed - candidates.named and varies(candidates.values[column])
    ]
    note = f"Fixed for each student: {', '.join(traits)}."
    note += f" If one was known only afterwards, give it to {option('ignore')}."
    return [note] if traits else []


def _notes(found: dict[str, Objection], leak: Leak | None) -> list[str]:
    notes = [
        f"Taken as known before the action, though it {reason}: {some(columns)}"
        for reason in dict.fromkeys(objection.reason for objection in found.values())
        if (columns := [column for column, objection in found.items() if objection.reason == reason])
    ]
    if leak:
        notes.append(
            f"Features were taken as known before each action, and predict it well {leak.describe()}. "
            f"If they were recorded after it, import again with {option('state', 'after')}."
        )
    return notes
