"""Plays classes through a world, for their log or for a policy's true value.

A seed and a class size fix the students and their random draws, whoever chooses (common random numbers).
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from preceptor.core.columns import PROBLEM
from preceptor.core.fold import leaves_choice, sample
from preceptor_training.data.checking import make_dataset
from preceptor_training.data.dataset import Dataset
from preceptor_training.simulation.choosers import Chooser, ChooserLike, make_chooser
from preceptor_training.simulation.recording import ClassLog, stack
from preceptor_training.simulation.world import Classroom, Scores, Turn, World

SECTION = 2000  # students played at once, so that working memory does not grow with the class


class Values(NamedTuple):
    """The true value of each student who started. Two with one seed and size subtract to a paired gain."""

    value: np.ndarray
    finished: np.ndarray


def true_values(world: World, chooser: ChooserLike, students: int, seed: int = 0) -> Values:
    """Play a class without logging it."""
    return _values(_play(world, make_chooser(chooser, world.tutor), students, seed, None))


def simulate(
    world: World, students: int, seed: int = 0, chooser: ChooserLike = "random", forced_steps: bool = False
) -> Dataset:
    """Return a class's log. No policy sees a step that leaves no choice, so by default those are left out."""
    return log_class(world, students, seed, chooser, forced_steps)[0]


def log_class(
    world: World, students: int, seed: int, chooser: ChooserLike, forced_steps: bool
) -> tuple[Dataset, Values]:
    """Return a class's log, and the true values of the same students."""
    chooser, log = make_chooser(chooser, world.tutor), ClassLog(world.tutor, forced_steps)
    tables, blocks, sections = [], [], []
    for number, scores in enumerate(_play(world, chooser, students, seed, log)):
        ids = [f"s{seed}-{number * SECTION + place + 1}" for place in range(len(scores.value))]
        table, inputs = log.close(ids, scores, chooser)
        tables.append(table)
        blocks.append(inputs)
        sections.append(scores)
    # The inputs are put in afterwards, since `make_dataset` would hold a second copy of them.
    bare = make_dataset(world.tutor.model_copy(update={"features": ()}), pd.concat(tables))
    return Dataset(world.tutor, bare.table, replace(bare.decisions, inputs=stack(blocks))), _values(sections)


def _values(sections: Iterable[Scores]) -> Values:
    return Values(*map(np.concatenate, zip(*(scores[:2] for scores in sections), strict=True)))


def _play(world: World, chooser: Chooser, students: int, seed: int, log: ClassLog | None) -> Iterator[Scores]:
    for first in range(0, students, SECTION):
        count = min(SECTION, students - first)
        world_rng, chooser_rng, action_rng = np.random.default_rng([seed, first]).spawn(3)
        classroom = world.enrol(count, world_rng)
        chooser.start(world.tutor, count, chooser_rng)
        while turn := classroom.pending():
            action, probability = _decide(chooser, classroom, turn, action_rng)
            if log:
                log.add(classroom, turn, action, probability)
            classroom.take(action)
        yield classroom.scores()


def _decide(
    chooser: Chooser, classroom: Classroom, turn: Turn, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    asks = (turn.present & (leaves_choice(turn.allowed) | (turn.level == PROBLEM))).any()
    weights = turn.allowed * (chooser.weights(classroom, turn) if asks else 1.0)
    weights = np.where(weights.any(axis=1, keepdims=True), weights, turn.allowed)
    action = sample(weights, rng)
    if asks:
        chooser.observe(action)
    return action, weights[np.arange(len(action)), action] / weights.sum(axis=1)
