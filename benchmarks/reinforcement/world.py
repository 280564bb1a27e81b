"""A small simulated tutor whose truth is known: choices raise a hidden skill that features measure."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from zlib import crc32

import numpy as np

from preceptor.core.columns import PROBLEM, STEP
from preceptor.core.tutor import Tutor
from preceptor_training.data.checking import make_dataset
from preceptor_training.data.dataset import Dataset
from preceptor_training.simulation.choosers import Chooser
from preceptor_training.simulation.playing import simulate
from preceptor_training.simulation.world import Scores, Turn

NUISANCES = 6
ByAction = Callable[["Students"], list[np.ndarray | float]]  # in the order of the actions' names


@dataclass(frozen=True)
class World:
    name: str
    gains: ByAction  # what each problem action would add to the skill, if taken throughout
    features: int
    actions: dict[str, tuple[str, ...]] = field(default_factory=lambda: {"a": (), "b": ()})
    problems: int = 12
    step_gains: ByAction | None = None  # likewise for the steps of an action that permits several
    steps: int = 6
    # How many features show the skill, each trait, the fatigue and the time. The others are noise.
    shown: tuple[int, ...] = (6, 3, 3, 3, 2, 1)
    feature_noise: float = 0.7
    noise: float = 1.0
    lookahead: ByAction | None = None  # the reference's view, where the largest gain now is not the best
    logging: ByAction | None = None  # logits of a tutor that logs no probabilities; by default it is random
    dropout: ByAction | None = None  # the chance of dropping out after each action

    @cached_property
    def tutor(self) -> Tutor:
        return Tutor(name=self.name, features=[f"x{n}" for n in range(self.features)], actions=self.actions)

    @cached_property
    def measurement_model(self) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(crc32(self.name.encode()))
        loadings = np.zeros((self.features, len(self.shown) + NUISANCES))
        source = np.repeat(np.arange(len(self.shown)), self.shown)
        loadings[np.arange(len(source)), source] = rng.choice([-1, 1], len(source))
        nuisance_scale = np.where(np.arange(self.features) < len(source), 0.3, 1.2)
        nuisance = len(self.shown) + rng.integers(NUISANCES, size=self.features)
        loadings[np.arange(self.features), nuisance] = nuisance_scale * rng.standard_normal(self.features)
        return rng.permutation(loadings), rng.uniform(0.1, 1.2, self.features)

    def enrol(self, count: int, rng: np.random.Generator) -> "Students":
        return Students(self, count, rng)

    def dataset(self, count: int, seed: int) -> Dataset:
        log = simulate(self, count, seed, Logging())
        table = log.table.drop(columns=["probability"] * bool(self.logging))
        return make_dataset(self.tutor, table, log.decisions.features)


class Students:
    def __init__(self, world: World, count: int, rng: np.random.Generator) -> None:
        self.world, self.rng, self.everyone = world, rng, np.arange(count)
        self.skill = self.start = rng.standard_normal(count)
        self.traits = rng.standard_normal((3, count))  # two are fixed, and the last drifts
        self.nuisance = rng.standard_normal((NUISANCES, count))
        self.fatigue = np.full(count, 0.5)  # a fading count of the first action
        self.previous = self.current = np.full(count, -1)  # problem actions
        self.present = np.ones(count, dtype=bool)
        self.pretest = np.full(count, np.nan)
        self.problem = self.step = 0

    @property
    def time(self) -> float:
        return self.problem / (self.world.problems - 1)

    def table(self, values: ByAction) -> np.ndarray:
        """[students, actions], filled in for the pending level."""
        tutor = self.world.tutor
        table = np.zeros((len(self.skill), len(tutor.action_names)))
        for name, value in zip(
            tutor.step_actions if self.step else sorted(tutor.actions), values(self), strict=True
        ):
            table[:, tutor.action_names.index(name)] = value
        return table

    def pending(self) -> Turn | None:
        if self.problem == self.world.problems:
            return None
        (loadings, skew), level = self.world.measurement_model, STEP if self.step else PROBLEM
        time = np.full_like(self.skill, 3.5 * self.time - 1.75)
        seen = (loadings @ np.vstack([self.skill, self.traits, 4 * self.fatigue - 2, time, self.nuisance])).T
        seen = np.exp(skew * (seen + self.world.feature_noise * self.rng.standard_normal(seen.shape)))
        self.seen = np.where(self.rng.random(seen.shape) < 0.02, np.nan, seen).astype(np.float32)
        self.allowed = self.world.tutor.permitted_actions(np.full(len(time), level), self.current)
        return Turn(level, f"p{self.problem + 1}", self.present, self.allowed)

    def features(self) -> np.ndarray:
        return self.seen

    def reference(self) -> np.ndarray:
        view = self.world.step_gains if self.step else self.world.lookahead or self.world.gains
        return np.where(self.allowed, self.table(view), -np.inf).argmax(axis=1)

    def take(self, action: np.ndarray) -> None:
        world = self.world
        gains = self.table(world.step_gains) / world.steps if self.step else self.table(world.gains)
        counts = self.present & (self.allowed.sum(axis=1) > 1)
        self.skill = self.skill + counts * gains[self.everyone, action] / world.problems
        self.current = self.current if self.step else action
        self.step = (self.step + 1) % (1 + world.steps * bool(world.step_gains))
        if not self.step:
            self._end_problem()

    def _end_problem(self) -> None:
        world, rng, count = self.world, self.rng, len(self.skill)
        if world.dropout:
            self.present = self.present & (
                rng.random(count) >= self.table(world.dropout)[self.everyone, self.current]
            )
        self.skill = self.skill + 0.3 / np.sqrt(world.problems) * rng.standard_normal(count)
        self.traits[2] = 0.8 * self.traits[2] + 0.6 * rng.standard_normal(count)
        self.nuisance = 0.9 * self.nuisance + 0.436 * rng.standard_normal(self.nuisance.shape)
        self.fatigue, self.previous = 0.6 * self.fatigue + 0.4 * (self.current == 0), self.current
        self.problem += 1

    def scores(self) -> Scores:
        """Dropping out is as bad as a loss of one standard deviation of the noise."""
        gain, noise = self.skill - self.start, self.world.noise
        reward = gain + 0.5 * self.start + noise * self.rng.standard_normal(len(gain))
        logged = {"reward": np.where(self.present, reward, np.nan)}
        return Scores(np.where(self.present, gain, -noise), self.present, logged)


class Logging(Chooser):
    """The tutor that makes a world's log; in any other simulation, the random tutor."""

    def weights(self, classroom: Students, turn: Turn) -> np.ndarray:
        if isinstance(classroom, Students) and classroom.world.logging and turn.level == PROBLEM:
            return np.exp(classroom.table(classroom.world.logging))
        return np.ones(turn.allowed.shape)
