"""Retrains from the service's log, and promotes a candidate only on evidence that it is better."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from preceptor.core.bundle import Bundle
from preceptor.core.errors import Conflict, InvalidInput, some
from preceptor_service.storage.standalone import operator, transact
from preceptor_service.trajectories.exporting import export_dataset
from preceptor_service.trajectories.selection import Selection, begin_export, withheld_notice
from preceptor_training.algorithms.registry import RULES
from preceptor_training.data.dataset import Dataset
from preceptor_training.data.folder import read_dataset
from preceptor_training.progress import say
from preceptor_training.retraining.ledger import Standing, conclude, read_standing
from preceptor_training.retraining.splitting import NotYet, Split, split

AFTER_A_RULE = "mtl-bim"  # a fixed rule would come out the same however often it was trained


@dataclass(frozen=True)
class Recipe:
    """What differs from the live policy's own algorithm and settings."""

    algorithm: str | None
    settings: Mapping[str, Any]
    seed: int = 0

    def after(self, live: Bundle) -> tuple[str, dict[str, Any]]:
        own = live.manifest.algorithm
        algorithm = self.algorithm or (AFTER_A_RULE if own in RULES else own)
        return algorithm, {**(live.manifest.settings if algorithm == own else {}), **self.settings}


class Outcome(NamedTuple):
    tutor: str
    promoted: bool
    message: str


def retrain(
    tutors: Sequence[str], earlier: Sequence[Dataset], recipe: Recipe, fewest: int | None = None
) -> Iterator[Outcome]:
    """Tutors with the same algorithm and settings share one candidate, which is judged on each by itself."""
    if strangers := sorted({dataset.tutor.name for dataset in earlier} - set(tutors)):
        raise InvalidInput(
            f"--with gives data of {some(strangers)}, which is not being retrained; name it too"
        )
    standings = [transact(read_standing, tutor) for tutor in dict.fromkeys(tutors)]
    if recipe.algorithm or recipe.settings:
        from preceptor_training.algorithms.bundling import read_settings

        for standing in standings:
            read_settings(*recipe.after(standing.live))
    groups: defaultdict[str, list[tuple[Standing, Split]]] = defaultdict(list)
    for standing in standings:
        own = [dataset for dataset in earlier if dataset.tutor.name == standing.tutor]
        try:
            parts = split(_read_log(standing.tutor), own, standing, fewest, recipe.seed)
        except NotYet as reason:
            yield Outcome(standing.tutor, False, f"Nothing to do: {reason}.")
        else:
            groups[json.dumps(recipe.after(standing.live), sort_keys=True)].append((standing, parts))
    for group in groups.values():
        yield from _attempt(group, recipe)


def _read_log(tutor: str) -> Dataset:
    if notice := transact(withheld_notice, tutor):
        say(notice.rstrip())
    with TemporaryDirectory() as folder:
        transact(
            export_dataset, transact(begin_export, operator(), Selection(tutor=tutor)), Path(folder, "log")
        )
        return read_dataset(Path(folder, "log"))


def _attempt(group: list[tuple[Standing, Split]], recipe: Recipe) -> Iterator[Outcome]:
    # Imported here, so that a nightly run with nothing new never loads torch.
    from preceptor_training.algorithms.bundling import train
    from preceptor_training.evaluation.evaluation import evaluate

    algorithm, settings = recipe.after(group[0][0].live)
    for standing, parts in group:
        trained, tested = len(parts.train.episodes), len(parts.test.episodes)
        say(f"{standing.tutor}: training {algorithm} on {trained:,} episodes, to test on {tested:,}")
    candidate = train(algorithm, [parts.train for _, parts in group], settings, recipe.seed).bundle
    for standing, parts in group:
        result = evaluate(candidate, parts.test, standing.live, standing.alpha)
        try:
            refusal = transact(
                conclude, operator(), standing, candidate, parts.new, result.model_dump(mode="json")
            )
        except Conflict as race:
            yield Outcome(standing.tutor, False, f"Nothing to do: {race.message}.")
            continue
        verdict = (
            f"Stored {candidate.version}, and did not promote it: {refusal}."
            if refusal
            else f"Promoted {candidate.version}."
        )
        lines = [
            verdict,
            f"Attempt {standing.attempt}. {result.summary}",
            *(f"- {note}" for note in result.notes),
        ]
        yield Outcome(standing.tutor, not refusal, "\n".join(lines))
