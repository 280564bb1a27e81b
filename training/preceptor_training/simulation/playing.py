"""Plays classes through a world, for their log or for a policy's true value.

A seed and a class size give the same students with the same luck, whoever chooses.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from preceptor.core.bundle import Bundle
from preceptor.core.columns import PROBLEM
from preceptor.core.fold import leaves_choice, sample
from preceptor_training.data.checking import make_dataset
from preceptor_training.data.dataset import Dataset
from preceptor_training.simulation.choosers import Chooser, make_chooser
from preceptor_training.simulation.recording import Recorder, stack
from preceptor_training.simulation.world import Classroom, Scores, Turn, World

SECTION = 2000  # students played at once, so that working memory does not grow with the class


class Values(NamedTuple):
    """For each student who started. Subtract two with the same seed and size for a paired gain."""

    value: np.ndarray
    finished: np.ndarray


def true_values(world: World, chooser: Chooser | Bundle | str, students: int, seed: int = 0) -> Values:
    sections = _play(world, make_chooser(chooser, world.tutor), students, seed, None)
    values = [(scores.value, scores.finished) for scores in sections]
    return Values(*map(np.concatenate, zip(*values, strict=True)))


def simulate(
    world: World,
    students: int,
    seed: int = 0,
    chooser: Chooser | Bundle | str = "random",
    forced_steps: bool = False,
) -> Dataset:
    """A class's log. No policy sees a step that leaves no choice, so by default those are left out."""
    table, features, _ = log_class(world, students, seed, chooser, forced_steps)
    return make_dataset(world.tutor, table, features)


def log_class(
    world: World, students: int, seed: int, chooser: Chooser | Bundle | str, forced_steps: bool
) -> tuple[pd.DataFrame, np.ndarray, Values]:
    """The dataset's table and features, and the true values of the same students."""
    chooser = make_chooser(chooser, world.tutor)
    recorder = Recorder(world.tutor, forced_steps)
    tables, blocks, values = [], [], []
    for number, scores in enumerate(_play(world, chooser, students, seed, recorder)):
        ids = [f"s{seed}-{number * SECTION + place + 1}" for place in range(len(scores.value))]
        table, features = recorder.close(ids, scores, chooser)
        tables.append(table)
        blocks.append(features)
        values.append((scores.value, scores.finished))
    truth = Values(*map(np.concatenate, zip(*values, strict=True)))
    return pd.concat(tables, ignore_index=True), stack(blocks), truth


def _play(
    world: World, chooser: Chooser, students: int, seed: int, recorder: Recorder | None
) -> Iterator[Scores]:
    for first in range(0, students, SECTION):
        count = min(SECTION, students - first)
        luck, traits, draws = np.random.default_rng([seed, first]).spawn(3)
        classroom = world.enrol(count, luck)
        chooser.start(world.tutor, count, traits)
        while turn := classroom.pending():
            action, probability = _decide(chooser, classroom, turn, draws)
            if recorder:
                recorder.add(classroom, turn, action, probability)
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
