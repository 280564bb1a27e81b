"""Trains an algorithm on datasets and packages the result as a bundle, the same way for every algorithm."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from hashlib import sha256
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from preceptor.core.bundle import MANIFEST_FILE, Bundle, Manifest, TutorEntry, graph_file
from preceptor.core.drift import Profile
from preceptor.core.errors import InvalidInput, some
from preceptor.core.runtime import BundlePolicy
from preceptor_training.algorithms.interface import BaseSettings, Trained
from preceptor_training.algorithms.registry import ALGORITHMS, RULES
from preceptor_training.algorithms.rules.rule import Rule
from preceptor_training.data.combining import one_per_tutor
from preceptor_training.data.dataset import Dataset
from preceptor_training.data.returning import student_hashes

PROFILE_ROWS = 20_000


class Training(NamedTuple):
    bundle: Bundle
    summary: list[str]


def train(
    algorithm: str, datasets: Sequence[Dataset], settings: Mapping[str, Any] | None = None, seed: int = 0
) -> Training:
    checked = read_settings(algorithm, settings or {})
    datasets = one_per_tutor(datasets)
    if algorithm in RULES:
        capped, trained = datasets, import_module(ALGORITHMS[algorithm]).train(datasets, checked, seed)
    else:
        capped = [dataset.capped() for dataset in datasets]
        for dataset in capped:
            _check_learnable(dataset)
        trained = fit(algorithm, capped, checked, seed)
    omissions = [
        f"{whole.tutor.name}: {len(whole) - len(kept):,} of {len(whole):,} decisions are left out, "
        "so that no student outweighs the others"
        for whole, kept in zip(datasets, capped, strict=True)
        if len(kept) < len(whole)
    ]
    return Training(package(algorithm, datasets, checked, seed, trained), omissions + trained.summary)


def fit(algorithm: str, datasets: Sequence[Dataset], settings: BaseSettings, seed: int) -> Trained:
    """Run a learning algorithm from a seed, and leave torch's generator and the thread pools as they were."""
    import torch
    from threadpoolctl import threadpool_limits

    # The networks are small, so threads gain little. On a busy machine they spin, at great cost.
    # One thread also makes the result the same whatever the number of cores.
    with ExitStack() as restore, torch.random.fork_rng(devices=[]), torch.enable_grad():
        restore.callback(torch.set_num_threads, torch.get_num_threads())
        restore.enter_context(threadpool_limits(1))
        torch.set_num_threads(1)
        torch.default_generator.manual_seed(seed)
        trained: Trained = import_module(ALGORITHMS[algorithm]).train(datasets, settings, seed)
    return trained


def package(
    algorithm: str, datasets: Sequence[Dataset], settings: BaseSettings, seed: int, trained: Trained
) -> Bundle:
    """Return the bundle, once each of its graphs has passed the checks that the service makes."""
    files, entries = {}, []
    for dataset in datasets:
        tutor = dataset.tutor
        module = trained.modules[tutor.name]
        if isinstance(module, Rule):
            graph = module.to_onnx(tutor, settings.exploration)
        else:
            from preceptor_training.algorithms.exporting import to_onnx  # loads torch

            graph = to_onnx(module, tutor, settings.exploration)
        files[graph_file(tutor.name)] = graph
        entry = TutorEntry(definition=tutor, graph_sha256=sha256(graph).hexdigest())
        if algorithm not in RULES and len(dataset):
            entry.episodes, entry.profile = sorted(dataset.episode_hashes()), _profile(dataset.capped())
            entry.students = sorted(student_hashes(entry, dataset))
        entries.append(entry)
    manifest = Manifest(
        algorithm=algorithm,
        settings=settings.model_dump(mode="json"),
        seed=seed,
        tutors=entries,
        results=trained.results,
    )
    bundle = Bundle({**files, MANIFEST_FILE: manifest.model_dump_json(indent=1).encode()})
    for tutor in bundle.tutors:
        BundlePolicy(bundle, tutor)
    return bundle


def read_settings(algorithm: str, settings: Mapping[str, Any]) -> BaseSettings:
    if algorithm not in ALGORITHMS:
        raise InvalidInput(f"there is no algorithm {algorithm}; choose from {', '.join(ALGORITHMS)}")
    model: type[BaseSettings] = import_module(ALGORITHMS[algorithm]).Settings
    if unknown := [key for key in settings if key not in model.model_fields]:
        raise InvalidInput(
            f"{algorithm} has no setting {some(unknown)}; it has {', '.join(model.model_fields)}"
        )
    try:
        return model.model_validate(settings)
    except ValidationError as error:
        raise InvalidInput.from_validation(error, f"a setting of {algorithm}") from None


def _check_learnable(dataset: Dataset) -> None:
    name = dataset.tutor.name
    if not len(dataset):
        raise InvalidInput(
            f"there are no decisions of {name} to learn from; only {some(list(RULES))} need none"
        )
    if dataset.episodes["student"].nunique() < 2:
        raise InvalidInput(
            f"the data of {name} hold one student; some must be held out, so at least 2 are needed"
        )
    if not dataset.tutor.features and dataset.episodes["pretest"].isna().all():
        raise InvalidInput(f"tutor {name} has neither features nor a pretest to learn from")
    chosen = dataset.table["action"][dataset.free].unique()
    if not len(chosen):
        raise InvalidInput(f"every decision of {name} was forced, so there is no choice to learn from")
    if len(chosen) == 1:
        raise InvalidInput(
            f"only one action ({chosen[0]}) was ever chosen in {name}, so there is nothing to learn"
        )


def _profile(dataset: Dataset) -> Profile:
    free = np.flatnonzero(dataset.free)
    return Profile.of(dataset.decisions.features[np.random.default_rng(0).permutation(free)[:PROFILE_ROWS]])
