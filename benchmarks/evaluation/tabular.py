"""Small tabular tutors, whose values dynamic programming gives exactly.

python -m benchmarks.evaluation.tabular [--runs N] [--students N,N]
"""

import argparse
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from preceptor.core.fold import sample
from preceptor.core.tutor import Tutor
from preceptor_training.data.checking import make_dataset
from preceptor_training.data.dataset import Dataset
from preceptor_training.evaluation.estimator import OffPolicyEstimator
from preceptor_training.evaluation.importance_sampling import importance_sampling


@dataclass(frozen=True)
class Tabular:
    """Every episode starts in state 0. A policy is a table of probabilities, [states, actions]."""

    transitions: np.ndarray  # [states, actions, states]
    rewards: np.ndarray  # [states, actions]
    horizon: int
    noise: float = 0.5
    delayed: bool = False  # the log shows only the sum of the rewards, at the end
    hidden: bool = False  # the log does not show the state

    @classmethod
    def random(cls, rng: np.random.Generator, states: int, actions: int, horizon: int) -> "Tabular":
        transitions = rng.dirichlet(np.full(states, 0.3), (states, actions))
        return cls(transitions, rng.normal(size=(states, actions)), horizon)

    def value(self, policy: np.ndarray) -> float:
        values = np.zeros(len(policy))
        for _ in range(self.horizon):
            values = (policy * (self.rewards + self.transitions @ values)).sum(axis=1)
        return float(values[0])

    def play(self, policy: np.ndarray, students: int, rng: np.random.Generator) -> pd.DataFrame:
        """A log with students interleaved."""
        state, total, turns = np.zeros(students, dtype=int), np.zeros(students), []
        for turn in range(self.horizon):
            action = sample(policy[state], rng)
            reward = self.rewards[state, action] + self.noise * rng.normal(size=students)
            total += reward
            if self.delayed:
                reward = total * (turn == self.horizon - 1)
            row = {"state": state, "action": action, "probability": policy[state, action], "reward": reward}
            turns.append(pd.DataFrame({"student": np.arange(students), **row}))
            state = sample(self.transitions[state, action], rng)
        return pd.concat(turns, ignore_index=True).astype({"student": str, "action": str})

    def dataset(self, log: pd.DataFrame) -> Dataset:
        states, actions = self.rewards.shape
        tutor = Tutor(
            name="tabular",
            features=tuple(f"in{state}" for state in range(states)),
            actions={str(action): () for action in range(actions)},
        )
        # `problem` carries the state to the policies under test, and no model of the reward reads it.
        shown = np.eye(states)[log["state"]] * (not self.hidden)
        return make_dataset(tutor, log.assign(problem=log["state"].astype(str)), shown)


def choices(estimator: OffPolicyEstimator, policy: np.ndarray) -> np.ndarray:
    return policy[estimator.log.dataset.table["problem"].astype(int)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--students", default="1000,20000")
    parser.add_argument("--seed", type=int, default=1000)
    options = parser.parse_args()
    families = {
        "3 turns": (3, {}),
        "5 turns, reward at the end": (5, {"delayed": True}),
        "5 turns, state hidden": (5, {"hidden": True}),
        "20 turns": (20, {}),
        "20 turns, reward at the end": (20, {"delayed": True}),
        "20 turns, log explores 10%": (20, {"exploration": 0.1}),
        "12 turns, 10 actions": (12, {"actions": 10}),
    }
    print(f"{'world':28} students coverage  wrong verdict  right verdict  RMSE (SD)  WIS RMSE")
    for students in map(int, options.students.split(",")):
        for name, (horizon, traits) in families.items():
            if students * horizon > 100_000:
                continue
            runs = []
            for seed in range(options.seed, options.seed + options.runs):
                rng = np.random.default_rng(seed)
                rest = dict(traits)
                actions, exploration = rest.pop("actions", 2 + seed % 2), rest.pop("exploration", 1)
                world = replace(Tabular.random(rng, 4, actions, horizon), **rest)
                target, habit = np.eye(actions)[rng.integers(actions, size=(2, 4))]
                logging = exploration / actions + (1 - exploration) * habit
                estimator = OffPolicyEstimator(world.dataset(world.play(logging, students, rng)))
                found, reward = estimator.compare(choices(estimator, target)), estimator.outcomes.reward
                check = importance_sampling(estimator.log, reward, choices(estimator, target)).value
                truth = world.value(target) - world.value(logging)
                right = "better" if truth > 0 else "worse"
                errors = np.array([found.gain.estimate, 0 if check is None else check - reward.mean]) - truth
                verdicts = found.verdict not in (right, "inconclusive"), found.verdict == right
                runs.append(
                    [found.gain.low <= truth <= found.gain.high, *verdicts, *(errors / reward.unit) ** 2]
                )
            covered, wrong, correct, ours, theirs = np.mean(runs, axis=0)
            print(
                f"{name:28} {students:8} {covered:8.0%} {wrong:14.0%} {correct:14.0%} "
                f"{ours**0.5:10.3f} {theirs**0.5:9.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
