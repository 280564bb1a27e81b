"""How far a policy strays from an even draw when it is trained on a log in which nothing matters."""

import numpy as np
import pandas as pd

from benchmarks.reinforcement.scoring import learn, parser
from preceptor.core.fold import replay
from preceptor.core.tutor import Tutor
from preceptor_training.data.checking import make_dataset
from preceptor_training.data.dataset import Dataset

TUTOR = Tutor(name="noise", features=list("abcde"), actions={"PS": [], "WE": []})
STUDENTS = 300


def noise(seed: int) -> Dataset:
    """One decision for each student, whose action and reward are both coin flips."""
    rng = np.random.default_rng(seed)
    columns = {"action": rng.choice(TUTOR.action_names, STUDENTS), "reward": rng.integers(0, 2, STUDENTS)}
    table = pd.DataFrame({"student": range(STUDENTS), "probability": 0.5} | columns)
    return make_dataset(TUTOR, table, rng.random((STUDENTS, len(TUTOR.features))))


def largest_move(algorithm: str, seed: int) -> float:
    dataset = noise(seed)
    policy = learn(algorithm, [dataset], seed)[TUTOR.name]
    return np.abs(replay(policy, dataset.decisions, STUDENTS).probabilities - 0.5).max()


if __name__ == "__main__":
    options = parser(__doc__)
    options.set_defaults(seeds=range(101, 121))
    seeds = options.parse_args().seeds
    print("| Policy | Median | 90th percentile | Worst |\n|---|---|---|---|")
    for algorithm in ("mtl-bim", "linear"):
        moves = np.quantile([largest_move(algorithm, seed) for seed in seeds], [0.5, 0.9, 1])
        print(f"| `{algorithm}` | {' | '.join(f'{100 * move:.0f}' for move in moves)} |")
