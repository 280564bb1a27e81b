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
    """The outcome of a course for each student."""

    value: np.ndarray  # the reward to expect once test noise is averaged out; known for drop-outs too
    finished: np.ndarray
    logged: dict[str, np.ndarray]  # dataset columns, noise included; `reward` goes on the last row alone


class Classroom(Protocol):
    """A class in progress. Its draws must not depend on the actions (common random numbers)."""

    pretest: np.ndarray  # each student's score as it is logged; NaN where there is none

    def pending(self) -> Turn | None:
        """Return the next decision, or None once the course is over."""

    def features(self) -> np.ndarray:
        """Return float32 [students, features] before the pending decision."""

    def reference(self) -> np.ndarray:
        """Return the allowed action that a policy which sees the hidden state takes, for each student."""

    def take(self, action: np.ndarray) -> None:
        """Settle the pending decision, with a position in `Tutor.action_names` for each student."""

    def scores(self) -> Scores:
        """Return the outcome, once nothing is pending."""


class World(Protocol):
    """A simulated tutor and its population of students."""

    @property
    def tutor(self) -> Tutor: ...

    def enrol(self, count: int, rng: np.random.Generator) -> Classroom: ...
