"""How often the verdict is withheld on honest logs, and on logs whose probabilities are false.

python -m benchmarks.evaluation.checks [--runs N] [--students N] [--turns N]
"""

import argparse
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from preceptor.core.fold import sample
from preceptor.core.tutor import Tutor
from preceptor_training.data.checking import make_dataset
from preceptor_training.data.dataset import Dataset
from preceptor_training.evaluation.estimator import OffPolicyEstimator

FEATURES = 6
Chances = Callable[[np.ndarray], np.ndarray]  # from the features to each action's probability


def two(first: np.ndarray) -> np.ndarray:
    return np.column_stack([first, 1 - first])


def even(x: np.ndarray) -> np.ndarray:
    return np.full((len(x), 2), 0.5)


def adaptive(x: np.ndarray) -> np.ndarray:
    return 0.05 / 3 + 0.95 * softmax(x[:, :3], axis=1)


# For each log: the chances that it was drawn with, and those that it states if they are others.
LOGS: dict[str, tuple[Chances, Chances | None]] = {
    "even draws": (even, None),
    "5% exploration": (lambda x: two(np.where(x[:, 0] > 0, 0.975, 0.025)), None),
    "adaptive, three actions": (adaptive, None),
    "60:40, logged as even": (lambda x: two(np.full(len(x), 0.6)), even),
    "by one feature, logged as even": (lambda x: two(expit(x[:, 0] / 2)), even),
    "by an interaction, logged as even": (lambda x: two(np.where(x[:, 0] * x[:, 1] > 0, 0.75, 0.25)), even),
    "adaptive, logged as even": (adaptive, lambda x: np.full((len(x), 3), 1 / 3)),
}


def without_effect(
    students: int, true: Chances, stated: Chances | None, seed: int, turns: int = 4
) -> Dataset:
    """No action has any effect, but the first is likelier where the reward is."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(students * turns, FEATURES))
    chances = true(x)
    action = sample(chances, rng)
    table = pd.DataFrame(
        {
            "student": np.repeat(np.arange(students), turns),
            "action": action.astype(str),
            "probability": (stated or true)(x)[np.arange(len(x)), action].round(3),
            "reward": (rng.random(len(x)) < 0.2 + 0.6 * chances[:, 0]).astype(float),
        }
    )
    actions = {str(number): () for number in range(chances.shape[1])}
    tutor = Tutor(name="checks", features=tuple(f"x{n}" for n in range(FEATURES)), actions=actions)
    return make_dataset(tutor, table, x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--students", type=int, default=300)
    parser.add_argument("--turns", type=int, default=4)
    parser.add_argument("--seed", type=int, default=1000, help="Those below 1000 were used for tuning.")
    options = parser.parse_args()
    print(f"{'log':36} wrong_probabilities  estimators_disagree  interval above 0  called better")
    for name, (true, stated) in LOGS.items():
        counts = np.zeros(4, dtype=int)
        for seed in range(options.seed, options.seed + options.runs):
            estimator = OffPolicyEstimator(
                without_effect(options.students, true, stated, seed, options.turns)
            )
            found = estimator.compare(np.eye(estimator.log.logging.shape[1])[[0] * len(estimator.log.rows)])
            withheld = [reason in found.withheld for reason in ("wrong_probabilities", "estimators_disagree")]
            counts += [*withheld, found.gain.low > 0, found.verdict == "better"]
        print(f"{name:36}", *(f"{count:17}" for count in counts), flush=True)


if __name__ == "__main__":
    main()
