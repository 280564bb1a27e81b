"""The policy protocol: decisions in, probabilities and memory out."""

from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np


class PolicyOutput(NamedTuple):
    """A policy's answer to one decision for each student, with the level and action mask that it answers."""

    probabilities: np.ndarray  # [students, actions]; zero where an action is not allowed
    memory: np.ndarray  # [students, memory_size], for the next decision
    clusters: np.ndarray  # [students, clusters], a mixture's weights; otherwise a column of ones
    level: np.ndarray
    allowed: np.ndarray


@runtime_checkable
class Policy(Protocol):
    """One tutor's policy. It keeps no state of its own, so one instance serves any number of episodes."""

    version: str
    memory_size: int

    def step(
        self,
        states: np.ndarray,
        inputs: np.ndarray,
        level: np.ndarray,
        allowed: np.ndarray,
        problem: np.ndarray | None = None,
    ) -> PolicyOutput:
        """Answer one decision for each student.

        `states` holds records of `fold.state_type`, `inputs` has the columns of `Tutor.inputs`, `level` is a
        position in `LEVELS`, `allowed` is a mask over `Tutor.action_names`, and `problem` holds ids.
        """
