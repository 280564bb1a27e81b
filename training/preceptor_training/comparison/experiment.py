"""The EM-EDM paper's protocol: predict held-out demonstrations, by folds (Task 1) and by cohort (Task 2)."""

import io
from collections.abc import Iterator, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from preceptor.core.bundle import Bundle
from preceptor.core.columns import LEVELS
from preceptor.core.errors import InvalidInput, some
from preceptor.core.options import Spelling, option, spelling
from preceptor_training.algorithms.bundling import train
from preceptor_training.algorithms.imitation.demonstrations import (
    Demonstrations,
    SelectionRule,
    imitated_rows,
    select_demonstrations,
)
from preceptor_training.comparison.action_metrics import score
from preceptor_training.comparison.smoothing import smooth
from preceptor_training.data.dataset import Dataset
from preceptor_training.data.overlap import found_in
from preceptor_training.prediction import predict
from preceptor_training.progress import say

# These are the paper's seven methods, and behaviour cloning that sees earlier choices as EM-EDM does.
METHODS = ("em-edm", "edm", "bc-history", "bc", "gail", "airl", "cql", "cql-t")
REINFORCEMENT = ("cql", "cql-t")
LEAKY = "em-edm, told later choices"
UNIFORM_LOSS = "log loss of an even draw"
BY_FOLD, BY_COHORT = "Task 1", "Task 2"


class HoldoutSplit(NamedTuple):
    """The students to test on, who are left out of training."""

    task: str
    name: str
    test: Dataset
    cohort: str | None = None  # the only one to train on


@dataclass(frozen=True)
class ComparisonRuns:
    """The scores of every run, with notes on what was left out."""

    demos: Demonstrations
    scores: pd.DataFrame  # a row for each task, split, method and level
    notes: list[str]


def compare(
    dataset: Dataset,
    methods: Sequence[str] = METHODS,
    rl_dataset: Dataset | None = None,
    folds: int = 5,
    cohorts: Sequence[str] = (),
    demonstrations: SelectionRule = "auto",
    seed: int = 0,
) -> ComparisonRuns:
    """Train and score each method on each split, through joblib. `preceptor.compare` explains the options."""
    if unknown := [method for method in methods if method not in METHODS]:
        raise InvalidInput(f"there is no method {some(unknown)}; choose from {', '.join(METHODS)}")
    methods = [method for method in METHODS if method in methods]
    demos = select_demonstrations(dataset, demonstrations)
    notes: list[str] = []
    splits = [*_by_fold(demos, folds, seed), *_by_cohort(demos, cohorts, notes)]
    if rl_dataset is not None:
        if not set(methods) & set(REINFORCEMENT):
            raise InvalidInput(
                f"{option('rl_dataset')} is for cql and cql-t, and {option('methods')} has neither"
            )
        rl_dataset = _without(rl_dataset, demos.dataset, notes)

    run = partial(delayed(_run), choosers=demos.choosers, seed=seed, spell=spelling.get())

    def runs() -> Iterator[Any]:
        for method in methods:
            if method in REINFORCEMENT and rl_dataset is not None:
                yield run(method, rl_dataset, splits)
                continue
            source = dataset if method in REINFORCEMENT else demos.dataset
            yield from (run(method, _training(source, split), [split]) for split in splits)

    say(demos.describe()[0])
    say(f"Training {', '.join(methods)} on {len(splits)} splits")
    records = [record for scores in Parallel(batch_size=1)(runs()) for record in scores]
    table = pd.DataFrame([record | {"error": record.get("error")} for record in records])
    failed = table.dropna(subset="error")
    # A method is ranked on all of a task's folds or on none; a pair of cohorts stands by itself.
    dropped = table["error"].notna() | (
        (table["task"] == BY_FOLD)
        & table["method"].str.partition(",")[0].isin(failed["method"][failed["task"] == BY_FOLD])
    )
    for (method, error), rows in failed.groupby(["method", "error"], sort=False):
        places = rows["task"].where(rows["task"] == BY_FOLD, BY_COHORT + " from " + rows["split"]).unique()
        notes.append(f"{method} is left out of {some(list(places))}: {error}.")
    if dropped.all():
        raise InvalidInput(f"no method could be trained: {failed['error'].iloc[0]}")
    return ComparisonRuns(demos, table[~dropped].drop(columns="error").reset_index(drop=True), notes)


def _run(
    method: str,
    training: Dataset,
    splits: list[HoldoutSplit],
    choosers: np.ndarray,
    seed: int,
    spell: Spelling,
) -> list[dict[str, Any]]:
    """Train one method, and return its scores on each split, or the reason why it could not train."""
    spelling.set(spell)  # a worker process does not inherit it
    settings: dict[str, Any] = {} if method in REINFORCEMENT else {"demonstrations": "all"}
    if method == "bc-history":
        settings["history"] = True
    try:
        with redirect_stderr(io.StringIO()):  # the progress of parallel runs would interleave
            bundle = train(method.removesuffix("-history"), [training], settings, seed).bundle
    except InvalidInput as error:
        return [{"task": s.task, "split": s.name, "method": method, "error": error.message} for s in splits]
    say(f"Trained {method} for {some([split.name for split in splits])}")
    students = training.episodes["student"].nunique()
    return [
        {"task": split.task, "split": split.name, "training students": students} | record
        for split in splits
        for record in _score_levels(method, bundle, split.test, choosers)
    ]


def _score_levels(
    method: str, bundle: Bundle, test: Dataset, choosers: np.ndarray
) -> Iterator[dict[str, Any]]:
    """Score each level apart, or merely telling the levels' actions apart would count as skill."""
    rows, decisions = imitated_rows(test, choosers), test.decisions
    predictions, about = {method: predict(bundle, test).probabilities}, {}
    if method == "em-edm":
        about["clusters"] = bundle.manifest.results[test.tutor.name]["clusters"]
        predictions[LEAKY] = predictions[method].copy()
        if about["clusters"] > 1:
            seen, policies, responsibilities = smooth(bundle, test)
            mixed = np.einsum("rk,rka->ra", responsibilities, policies)
            predictions[LEAKY][seen] = mixed / mixed.sum(axis=1, keepdims=True)
    for name, probabilities in predictions.items():
        for level in np.unique(decisions.level[rows]):
            at_level = rows & (decisions.level == level)
            scores = score(decisions.action[at_level], probabilities[at_level])
            scores[UNIFORM_LOSS] = float(np.log(decisions.allowed[at_level].sum(axis=1)).mean())
            yield {"method": name, "level": LEVELS[level], "choices": int(at_level.sum())} | scores | about


def _training(dataset: Dataset, split: HoldoutSplit) -> Dataset:
    episodes = dataset.episodes
    keep = ~episodes["student"].isin(split.test.episodes["student"])
    if split.cohort is not None:
        keep &= episodes["cohort"] == split.cohort
    return dataset.select(keep.to_numpy())


def _by_fold(demos: Demonstrations, count: int, seed: int) -> Iterator[HoldoutSplit]:
    students = demos.dataset.episodes["student"]
    if students.nunique() < max(count, 4):
        raise InvalidInput(
            f"{count} folds need {max(count, 4)} students who demonstrate, and there are {students.nunique()}"
        )
    folds = demos.dataset.folds(count, seed)
    for fold in range(count):
        yield HoldoutSplit(BY_FOLD, f"fold {fold + 1}", demos.dataset.select(folds == fold))


def _by_cohort(demos: Demonstrations, order: Sequence[str], notes: list[str]) -> Iterator[HoldoutSplit]:
    episodes = demos.dataset.episodes
    starts = demos.dataset.table.groupby("cohort", sort=False)["at"].min()
    if unknown := [cohort for cohort in order if cohort not in starts]:
        raise InvalidInput(
            f"no demonstration is of cohort {some(unknown)}; there are {some(list(starts.index)) or 'none'}"
        )
    if order and not len(order) == len(set(order)) > 1:
        raise InvalidInput(f"{option('cohorts')} needs two cohorts or more, each named once")
    if not order:
        dated = starts.notna().all()
        order = list(starts.sort_values(kind="stable").index if dated else starts.index)
        if len(order) > 1 and not dated:
            hint = f"{option('cohorts')} sets another"
            notes.append(f"Cohorts have no dates, so they are taken in the order of the rows; {hint}.")
    if len(order) < 2:
        notes.append("Task 2 needs demonstrations from two cohorts, so it is left out.")
    for earlier, later in pairwise(order):
        test = demos.dataset.select((episodes["cohort"] == later).to_numpy())
        yield HoldoutSplit(BY_COHORT, f"{earlier} to {later}", test, earlier)


def _without(second: Dataset, tested: Dataset, notes: list[str]) -> Dataset:
    """Return the second dataset, less anyone who is tested, whether known by id or by an episode."""
    tested.tutor.check_provides(second.tutor, "the second dataset")
    students = second.episodes["student"]
    known = students.isin(tested.episodes["student"]) | found_in(tested, second)
    kept = ~students.isin(students[known])
    if not kept.any():
        raise InvalidInput("the second dataset has no student who is not among the demonstrations")
    notes.append(
        f"The reinforcement learners trained once, on {students[kept].nunique():,} students of the second "
        f"dataset; {students[~kept].nunique():,} more were left out for sharing an id or an episode with a "
        "demonstration."
    )
    return replace(
        second.select(kept.to_numpy()), tutor=second.tutor.model_copy(update={"name": tested.tutor.name})
    )
