"""Fixed policies for the simulated tutors, which can both play a class and be evaluated on a log."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from preceptor.core.bundle import Bundle
from preceptor.core.columns import PROBLEM
from preceptor.core.tutor import Tutor
from preceptor_training.evaluation.turns import TurnLog
from preceptor_training.simulation.choosers import Chooser
from preceptor_training.simulation.playing import simulate, true_values
from preceptor_training.simulation.tutors import WORLDS
from preceptor_training.simulation.world import Classroom, Turn

TRAINING_SEED, TRUTH_SEED = 900_000, 900_001
TRUTH_STUDENTS = {"its1": 10_000, "its2": 2000}


@dataclass(eq=False)
class Rule(Chooser):
    """`pick` names a problem action from the features. Steps are drawn evenly unless `step` is given."""

    pick: Callable[[pd.DataFrame], np.ndarray | str]
    step: str | None = None
    exploration: float = 0

    def probabilities(
        self, tutor: Tutor, features: np.ndarray, level: np.ndarray, allowed: np.ndarray
    ) -> np.ndarray:
        picked = np.full(len(level), self.step or "", dtype=object)
        picked[level == PROBLEM] = self.pick(pd.DataFrame(features[level == PROBLEM], columns=tutor.features))
        wanted = picked[:, None] == np.array(tutor.action_names, dtype=object)
        even = allowed / allowed.sum(axis=1, keepdims=True)
        chosen = np.where((wanted & allowed).any(axis=1, keepdims=True), wanted, even)
        return chosen + self.exploration * (even - chosen)

    def weights(self, classroom: Classroom, turn: Turn) -> np.ndarray:
        if turn.level != PROBLEM:
            return self.tutor.mask([self.step or ""])
        level = np.full(len(turn.allowed), turn.level)
        return self.probabilities(self.tutor, classroom.features(), level, turn.allowed)


def choices(policy: Chooser | Bundle, log: TurnLog, witness: "Oracle | None" = None) -> np.ndarray:
    """An oracle's choices are known only if another one, the `witness`, made the log."""
    if isinstance(policy, Oracle):
        seat = log.dataset.episodes["student"].str.rpartition("-")[2].astype(int).to_numpy() - 1
        return policy.diluted(np.array(witness.actions)[log.position, seat[log.episode]], log.logging)
    if isinstance(policy, Bundle):
        return log.probabilities_of(policy)
    return policy.probabilities(log.dataset.tutor, log.rows.features, log.rows.level, log.rows.allowed)


@cache
def policies(tutor: str) -> dict[str, Chooser | Bundle]:
    from preceptor_training.algorithms.bundling import train

    world = WORLDS[tutor]
    papers_class = simulate(world, {"its1": 786, "its2": 1148}[tutor], TRAINING_SEED)
    shared = {
        "PS only": Rule(lambda _: "PS"),
        "WE only": Rule(lambda _: "WE"),
        "linear": train("linear", [papers_class]).bundle,
        "taught": _taught(tutor),
    }
    if tutor == "its2":
        return shared | {
            "FWE only": Rule(lambda _: "FWE"),
            "stale": Rule(lambda f: np.where(f.pctCorrectLately < 0.55, "WE", "PS")),
            "FWE, elicit": Rule(lambda _: "FWE", "elicit"),
            "fading": Rule(lambda f: np.array(["WE", "FWE", "PS"])[f.nProblems.fillna(0).astype(int) // 4]),
        }
    halfway = sum(problem.steps for problem in world.problems[:10])
    large_class = simulate(world, 20_000, TRAINING_SEED)
    return shared | {
        "linear, large class": train("linear", [large_class], {"exploration": 0}).bundle,
        "half an SD": _half_a_deviation(),
        "alternating": Rule(lambda f: np.where(f.num_shown_since_solved > 0, "PS", "WE")),
        "fading": Rule(lambda f: np.where(f.num_steps < halfway, "WE", "PS")),
        "reverse fading": Rule(lambda f: np.where(f.num_steps < halfway, "PS", "WE")),
        # Its feature is -1 before any PS, so in use it never leaves WE. On a log it looks adaptive.
        "stuck": Rule(lambda f: np.where(f.percent_correct < 70, "WE", "PS")),
        # Likewise from a student's first bad patch on, since examples leave the feature as it was.
        "stale": Rule(lambda f: np.where(f.percent_correct_lately.between(0, 55, "left"), "WE", "PS")),
    }


@dataclass(eq=False)
class Oracle(Chooser):
    """The reference's problem actions, which go by the hidden state. It keeps notes of the last class."""

    exploration: float

    def start(self, tutor: Tutor, count: int, rng: np.random.Generator) -> None:
        self.features, self.actions = [], []

    def weights(self, classroom: Classroom, turn: Turn) -> np.ndarray:
        even = turn.allowed / turn.allowed.sum(axis=1, keepdims=True)
        if turn.level != PROBLEM:
            return even
        self.features.append(np.nan_to_num(classroom.features(), nan=-1))
        self.actions.append(classroom.reference())
        return self.diluted(self.actions[-1], even)

    def diluted(self, actions: np.ndarray, even: np.ndarray) -> np.ndarray:
        return (1 - self.exploration) * np.eye(even.shape[1])[actions] + self.exploration * even


def _taught(tutor: str) -> Rule:
    """Boosted trees that imitate the reference from the features."""
    world, oracle = WORLDS[tutor], Oracle(0.25)
    true_values(world, oracle, 2000, TRAINING_SEED)
    trees = HistGradientBoostingClassifier(max_iter=60, learning_rate=0.2, max_bins=63, random_state=0)
    trees.fit(np.vstack(oracle.features), np.array(world.tutor.action_names)[np.concatenate(oracle.actions)])
    return Rule(lambda features: trees.predict(features.fillna(-1).to_numpy()))


def _half_a_deviation() -> Oracle:
    """ITS1's reference, mixed with random choice until it gains half a standard deviation."""
    oracle = Oracle(0.25)
    for _ in range(2):
        gain = (true_value("its1", oracle) - true_value("its1", "random")) / reward_sd("its1")
        oracle = Oracle(1 - (1 - oracle.exploration) * 0.5 / gain)
    return oracle


_values: dict[tuple[str, object], float] = {}


def true_value(tutor: str, policy: Chooser | Bundle | str) -> float:
    key = tutor, policy.version if isinstance(policy, Bundle) else policy
    if key not in _values:
        _values[key] = true_values(WORLDS[tutor], policy, TRUTH_STUDENTS[tutor], TRUTH_SEED).value.mean()
    return _values[key]


@cache
def reward_sd(tutor: str) -> float:
    return simulate(WORLDS[tutor], TRUTH_STUDENTS[tutor], TRUTH_SEED).episodes["reward"].std()
