"""Splits a tutor's students into those whom a candidate is trained on and those whom it is tested on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from preceptor.core.columns import ABANDONED_AFTER
from preceptor.core.options import option
from preceptor_training.data.censoring import STRAGGLERS
from preceptor_training.data.combining import combine
from preceptor_training.data.dataset import Dataset
from preceptor_training.data.overlap import found_in, seen_by, without_copies
from preceptor_training.data.returning import returning
from preceptor_training.evaluation.estimator import FEWEST_TO_ESTIMATE, scored
from preceptor_training.retraining.attempts import RetrainingAttempt

FEWEST_NEW = 20
# Each attempt uses up alpha and students, so a nightly job waits until the class has grown by this share.
GROWTH = 0.25


class Holdout(NamedTuple):
    train: Dataset
    test: Dataset
    new: set[str]  # the students who count as seen after this attempt, and so are never tested on again


class TooLittleData(Exception):
    """There is too little that is new for an attempt to be worth its cost."""


def split(
    log: Dataset, earlier: Sequence[Dataset], attempt: RetrainingAttempt, min_students: int | None, seed: int
) -> Holdout:
    log = _without_late_starters(log)
    students = log.episodes["student"]
    seen = students.isin(attempt.spent).to_numpy() | seen_by(attempt.live, log)
    seen |= returning(attempt.live.entry(log.tutor.name), log)
    for dataset in earlier:
        seen |= found_in(dataset, log) | students.isin(dataset.episodes["student"]).to_numpy()
    new = ~students.isin(students[seen]).to_numpy()
    _check_enough(log, new, attempt, min_students)

    # An earlier export of this same log would count its students twice.
    *earlier, _ = without_copies([*earlier, log])
    everyone = students.nunique() + sum(dataset.episodes["student"].nunique() for dataset in earlier)
    # The test takes the new students, up to half of everyone. It never looks at how they did.
    shuffled = np.random.default_rng([seed, attempt.number]).permutation(sorted(set(students[new])))
    tested = students.isin(shuffled[: everyone // 2]).to_numpy()
    if (testable := students[tested & scored(log)].nunique()) < FEWEST_TO_ESTIMATE:
        raise TooLittleData(
            f"the test would hold {testable} students with a reward, and needs {FEWEST_TO_ESTIMATE}"
        )
    return Holdout(
        combine([log.select(~tested), *filter(len, earlier)]), log.select(tested), set(students[new])
    )


def _without_late_starters(log: Dataset) -> Dataset:
    """Drop the episodes that began after every finished one. Earlier unfinished ones show drop-out."""
    if not scored(log).any():
        raise TooLittleData("no episode has finished with a reward yet")
    starts = log.table["at"].groupby(log.decisions.episode).min()
    return log.select((starts <= starts[scored(log)].max()).to_numpy())


def _check_enough(
    log: Dataset, new: np.ndarray, attempt: RetrainingAttempt, min_students: int | None
) -> None:
    students = log.episodes["student"]
    finishers = students[new & scored(log)].nunique()
    if finishers < (needed := min_students or max(FEWEST_NEW, round(GROWTH * len(attempt.spent)))):
        raise TooLittleData(
            f"{finishers} new students have finished with a reward, and an attempt needs {needed}"
        )
    # The test would count students who are in progress as drop-outs, and no later attempt could test on them.
    recent = log.table["at"].groupby(log.decisions.episode).max() > pd.Timestamp.now("UTC") - ABANDONED_AFTER
    ungraded = log.episodes["finished"] & log.episodes["reward"].isna() & recent
    waiting = students[new & (log.episodes["episode_in_progress"] | ungraded)].nunique()
    if min_students is None and waiting > STRAGGLERS * students[new].nunique():
        raise TooLittleData(
            f"{waiting} of {students[new].nunique()} new students are still working or ungraded; "
            f"{option('min_students')} does not wait for them"
        )
