"""Writes down what a simulated class was shown, in the dataset format."""

import numpy as np
import pandas as pd

from preceptor.core.columns import CHOOSERS, LEVELS, TUTOR
from preceptor.core.fold import is_forced_step, policy_inputs
from preceptor.core.masks import encode_mask
from preceptor.core.tutor import Tutor
from preceptor_training.simulation.choosers import Chooser
from preceptor_training.simulation.world import Classroom, Scores, Turn


class ClassLog:
    """Collects the decisions of a class, one turn at a time."""

    def __init__(self, tutor: Tutor, forced_steps: bool) -> None:
        self._tutor, self._forced_steps = tutor, forced_steps
        self._turns: list[dict[str, np.ndarray]] = []
        self._problems: list[str] = []
        self._inputs: list[np.ndarray] = []

    def add(self, classroom: Classroom, turn: Turn, action: np.ndarray, probability: np.ndarray) -> None:
        count = len(action)
        level = np.full(count, turn.level)
        kept = turn.present & (self._forced_steps | ~is_forced_step(level, turn.allowed))
        if not kept.any():
            return
        columns = {
            "student": np.arange(count),
            "turn": np.full(count, len(self._turns)),
            "at": np.full(count, np.nan) if turn.at is None else turn.at,
            "level": level,
            "action": action,
            "allowed": turn.allowed,
            "probability": probability,
        }
        self._turns.append({name: values[kept] for name, values in columns.items()})
        self._problems.append(turn.problem)
        self._inputs.append(policy_inputs(classroom.features()[kept], classroom.pretest[kept]))

    def close(self, ids: list[str], scores: Scores, chooser: Chooser) -> tuple[pd.DataFrame, np.ndarray]:
        """Return the rows added since the last call, student by student, and their policy inputs."""
        rows = {name: np.concatenate([turn[name] for turn in self._turns]) for name in self._turns[0]}
        order = np.argsort(rows["student"], kind="stable")
        rows = {name: values[order] for name, values in rows.items()}
        student = rows["student"]
        forced = is_forced_step(rows["level"], rows["allowed"])
        students = pd.DataFrame(
            {"student": ids, **chooser.labels(), **scores.logged, "finished": scores.finished}
        )
        table = students.take(student).reset_index(drop=True)
        table = table.assign(
            at=pd.to_datetime(np.round(rows["at"] * 1000), unit="ms", utc=True),
            level=pd.Index(LEVELS)[rows["level"]],
            problem=pd.Index(self._problems)[rows["turn"]],
            action=pd.Index(self._tutor.action_names)[rows["action"]],
            chosen_by=pd.Index(CHOOSERS)[np.where(forced, TUTOR, chooser.chosen_by)],
            allowed=self._encode(rows["allowed"]),
            probability=rows["probability"],
        )
        if "reward" in table:
            table["reward"] = table["reward"].where(np.diff(student, append=-1) != 0)
        inputs = stack(self._inputs, places=np.argsort(order))
        self._turns, self._problems = [], []
        return table, inputs

    def _encode(self, allowed: np.ndarray) -> pd.Index:
        packed = np.packbits(allowed, axis=1)
        _, first, codes = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), True, True)
        return pd.Index([encode_mask(self._tutor, mask) for mask in allowed[first]])[codes]


def stack(blocks: list[np.ndarray], places: np.ndarray | None = None) -> np.ndarray:
    """Join blocks of rows, putting each row at its place. The list is emptied, to save memory."""
    if places is None and len(blocks) == 1:
        return blocks.pop()
    end = sum(map(len, blocks))
    joined = np.empty((end, blocks[0].shape[1]), dtype=np.float32)
    while blocks:
        rows = slice(end - len(blocks[-1]), end)
        joined[rows if places is None else places[rows]] = blocks.pop()
        end = rows.start
    return joined
