"""What a simulated world provides. Choosers, datasets and true values need nothing else of it."""

from typing import NamedTuple, Protocol

import numpy as np

from preceptor.core.tutor import Tutor


class Turn(NamedTuple):
    """One decision, put to the whole class at once. Arrays have a row for each student who enrolled."""

    level: int  # position in LEVELS
    problem: str
    present: np.ndarray  # bool; the others have left or skip this turn, and their actions are ignored
    allowed: np.ndarray  # bool [students, actions], with at least one action on every row
    at: np.ndarray | None = None  # seconds since 1970


class Scores(NamedTuple):
    """How each student ended."""

    value: np.ndarray  # the reward to expect once test noise is averaged out; known for drop-outs too
    finished: np.ndarray
    logged: dict[str, np.ndarray]  # dataset columns, noise included; `reward` goes on the last row alone


class Classroom(Protocol):
    """A class in progress. What it draws must not depend on the actions, so that policies can be paired."""

    pretest: np.ndarray  # each student's score as it is logged; NaN where there is none

    def pending(self) -> Turn | None:
        """The next decision, or None once the course is over."""

    def features(self) -> np.ndarray:
        """Float32 [students, features] before the pending decision."""

    def reference(self) -> np.ndarray:
        """The allowed action that a policy which sees the hidden state takes, for each student."""

    def take(self, action: np.ndarray) -> None:
        """Settle the pending decision, with a position in `Tutor.action_names` for each student."""

    def scores(self) -> Scores:
        """The outcome, once nothing is pending."""


class World(Protocol):
    @property
    def tutor(self) -> Tutor: ...

    def enrol(self, count: int, rng: np.random.Generator) -> Classroom: ...
