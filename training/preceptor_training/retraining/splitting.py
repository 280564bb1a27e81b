"""Which of a tutor's students a candidate learns from, and which judge it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from preceptor.core.columns import ABANDONED_AFTER
from preceptor_training.data.combining import combine
from preceptor_training.data.dataset import Dataset
from preceptor_training.data.overlap import found_in, seen_by, without_copies
from preceptor_training.data.returning import returning
from preceptor_training.data.working import STRAGGLERS
from preceptor_training.evaluation.evidence import FEWEST_TO_ESTIMATE, scored
from preceptor_training.retraining.ledger import Standing

FEWEST_NEW = 20
# Each attempt spends error rate and students, so a nightly job waits until the class has grown by this share.
GROWTH = 0.25


class Split(NamedTuple):
    train: Dataset
    test: Dataset
    new: set[str]  # the students whom this attempt spends


class NotYet(Exception):
    """There is too little that is new for an attempt to be worth its cost."""


def split(
    log: Dataset, earlier: Sequence[Dataset], standing: Standing, fewest: int | None, seed: int
) -> Split:
    log = _so_far(log)
    students = log.episodes["student"]
    seen = students.isin(standing.spent).to_numpy() | seen_by(standing.live, log)
    seen |= returning(standing.live.entry(log.tutor.name), log)[0]
    for dataset in earlier:
        seen |= found_in(dataset, log) | students.isin(dataset.episodes["student"]).to_numpy()
    new = ~students.isin(students[seen]).to_numpy()
    _check_enough(log, new, standing, fewest)

    # An earlier export of this same log would count its students twice.
    *earlier, _ = without_copies([*earlier, log])
    everyone = students.nunique() + sum(dataset.episodes["student"].nunique() for dataset in earlier)
    # The test takes the new students, up to half of everyone. It never looks at how they did.
    shuffled = np.random.default_rng([seed, standing.attempt]).permutation(sorted(set(students[new])))
    tested = students.isin(shuffled[: everyone // 2]).to_numpy()
    if (judges := students[tested & scored(log)].nunique()) < FEWEST_TO_ESTIMATE:
        raise NotYet(f"the test would hold {judges} students with a reward, and needs {FEWEST_TO_ESTIMATE}")
    return Split(
        combine([log.select(~tested), *filter(len, earlier)]), log.select(tested), set(students[new])
    )


def _so_far(log: Dataset) -> Dataset:
    """Finished episodes, and unfinished ones that began no later: leavers must count against a policy."""
    if not scored(log).any():
        raise NotYet("no episode has finished with a reward yet")
    starts = log.table["at"].groupby(log.decisions.episode).min()
    return log.select((starts <= starts[scored(log)].max()).to_numpy())


def _check_enough(log: Dataset, new: np.ndarray, standing: Standing, fewest: int | None) -> None:
    students = log.episodes["student"]
    finishers = students[new & scored(log)].nunique()
    if finishers < (needed := fewest or max(FEWEST_NEW, round(GROWTH * len(standing.spent)))):
        raise NotYet(f"{finishers} new students have finished with a reward, and an attempt needs {needed}")
    # The test would count these as leavers, and spend them.
    recent = log.table["at"].groupby(log.decisions.episode).max() > pd.Timestamp.now("UTC") - ABANDONED_AFTER
    ungraded = log.episodes["finished"] & log.episodes["reward"].isna() & recent
    waiting = students[new & (log.episodes["episode_in_progress"] | ungraded)].nunique()
    if fewest is None and waiting > STRAGGLERS * students[new].nunique():
        raise NotYet(
            f"{waiting} of {students[new].nunique()} new students are still working or ungraded; "
            "--min-students does not wait for them"
        )
