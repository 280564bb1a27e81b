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
from preceptor.core.options import option
from preceptor_service.storage.standalone import operator, transact
from preceptor_service.trajectories.exports import export_dataset
from preceptor_service.trajectories.selection import Selection, begin_export, withheld_notice
from preceptor_training.algorithms.registry import RULES
from preceptor_training.data.dataset import Dataset
from preceptor_training.data.folder import read_dataset
from preceptor_training.progress import say
from preceptor_training.retraining.attempts import RetrainingAttempt, read_attempt, record_attempt
from preceptor_training.retraining.holdout import Holdout, TooLittleData, split

DEFAULT_ALGORITHM = "mtl-bim"  # used where the live policy is a fixed rule, which cannot learn


@dataclass(frozen=True)
class Recipe:
    """The algorithm, settings and seed to train with. What is not given is taken from the live policy."""

    algorithm: str | None
    settings: Mapping[str, Any]
    seed: int = 0

    def resolve(self, live: Bundle) -> tuple[str, dict[str, Any]]:
        own = live.manifest.algorithm
        algorithm = self.algorithm or (DEFAULT_ALGORITHM if own in RULES else own)
        return algorithm, {**(live.manifest.settings if algorithm == own else {}), **self.settings}


class RetrainingResult(NamedTuple):
    tutor: str
    promoted: bool
    message: str


def retrain(
    tutors: Sequence[str], earlier: Sequence[Dataset], recipe: Recipe, min_students: int | None = None
) -> Iterator[RetrainingResult]:
    """Retrain each tutor. Those with the same recipe share one candidate, which is tested on each alone."""
    if others := sorted({dataset.tutor.name for dataset in earlier} - set(tutors)):
        raise InvalidInput(
            f"{option('earlier')} gives data of {some(others)}, which is not being retrained; name it too"
        )
    attempts = [transact(read_attempt, tutor) for tutor in dict.fromkeys(tutors)]
    if recipe.algorithm or recipe.settings:
        from preceptor_training.algorithms.bundling import read_settings

        for attempt in attempts:
            read_settings(*recipe.resolve(attempt.live))
    groups: defaultdict[str, list[tuple[RetrainingAttempt, Holdout]]] = defaultdict(list)
    for attempt in attempts:
        own = [dataset for dataset in earlier if dataset.tutor.name == attempt.tutor]
        try:
            parts = split(_read_log(attempt.tutor), own, attempt, min_students, recipe.seed)
        except TooLittleData as reason:
            yield RetrainingResult(attempt.tutor, False, f"Nothing to do: {reason}.")
        else:
            groups[json.dumps(recipe.resolve(attempt.live), sort_keys=True)].append((attempt, parts))
    for group in groups.values():
        yield from _train_and_test(group, recipe)


def _read_log(tutor: str) -> Dataset:
    if notice := transact(withheld_notice, tutor):
        say(notice.rstrip())
    with TemporaryDirectory() as folder:
        transact(
            export_dataset, transact(begin_export, operator(), Selection(tutor=tutor)), Path(folder, "log")
        )
        return read_dataset(Path(folder, "log"))


def _train_and_test(
    group: list[tuple[RetrainingAttempt, Holdout]], recipe: Recipe
) -> Iterator[RetrainingResult]:
    # Imported here, so that a nightly run with nothing new never loads torch.
    from preceptor_training.algorithms.bundling import train
    from preceptor_training.evaluation.evaluation import evaluate

    algorithm, settings = recipe.resolve(group[0][0].live)
    for attempt, parts in group:
        trained, tested = len(parts.train.episodes), len(parts.test.episodes)
        say(f"{attempt.tutor}: training {algorithm} on {trained:,} episodes, to test on {tested:,}")
    candidate = train(algorithm, [parts.train for _, parts in group], settings, recipe.seed).bundle
    for attempt, parts in group:
        result = evaluate(candidate, parts.test, attempt.live, attempt.alpha)
        try:
            refusal = transact(
                record_attempt, operator(), attempt, candidate, parts.new, result.model_dump(mode="json")
            )
        except Conflict as race:
            yield RetrainingResult(attempt.tutor, False, f"Nothing to do: {race.message}.")
            continue
        verdict = (
            f"Stored {candidate.version}, and did not promote it: {refusal}."
            if refusal
            else f"Promoted {candidate.version}."
        )
        lines = [
            verdict,
            f"Attempt {attempt.number}. {result.summary}",
            *(f"- {note}" for note in result.notes),
        ]
        yield RetrainingResult(attempt.tutor, not refusal, "\n".join(lines))
