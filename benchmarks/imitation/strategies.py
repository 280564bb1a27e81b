"""EM-EDM on simulated students with planted strategies, through the exported bundle.

python -m benchmarks.imitation.strategies [--cases paper small ...] [--families linear ...] [--seeds 100 ...]
"""

import argparse
import time
from typing import NamedTuple

import numpy as np
from sklearn.metrics import adjusted_rand_score, log_loss, roc_auc_score

from benchmarks.imitation.planted import FAMILIES, World
from preceptor_training.algorithms.bundling import train
from preceptor_training.prediction import predict

TEST_ROWS = 24_000
RIVALS = {"edm": ("edm", {}), "bc": ("bc", {}), "bc-history": ("bc", {"history": True})}


class Case(NamedTuple):
    students: int = 53
    choices: int = 400
    strategies: int = 4
    switching: float = 0.0
    rivals: tuple[str, ...] = ()


CASES = {
    "paper": Case(rivals=("edm",)),
    "small": Case(students=24),
    "large": Case(students=530),
    "single": Case(strategies=1, rivals=tuple(RIVALS)),
    "short": Case(choices=12, rivals=tuple(RIVALS)),
    "switching": Case(switching=0.02),
}


def measure(case: Case, family: str, seed: int, rivals: list[str]) -> str:
    world = World(family, seed, case.strategies, case.switching)
    training = world.students(case.students, case.choices)
    test = world.students(TEST_ROWS // case.choices, case.choices, draw=1)
    action = test.dataset.decisions.action

    def scores(probabilities: np.ndarray) -> str:
        auc = roc_auc_score(action, probabilities, multi_class="ovr")
        return f"{log_loss(action, probabilities):.4f}/{auc:.3f}"

    start = time.process_time()
    bundle = train("em-edm", [training.dataset], seed=seed).bundle
    seconds, found = time.process_time() - start, bundle.manifest.results["planted"]
    ours = predict(bundle, test.dataset).probabilities
    parts = [f"K={found['clusters']}{' sticky' if found['switching'] else ''}", f"{seconds:.0f} s"]
    if case.strategies > 1:
        state_only, ideal = log_loss(action, test.state_only), log_loss(action, test.ideal)
        closed = [
            (state_only - log_loss(action, p)) / (state_only - ideal) for p in (ours, test.from_features)
        ]
        parts.append(
            "gap {:.3f} closed {:.1%} (true policies on features {:.1%})".format(state_only - ideal, *closed)
        )
    if case.strategies > 1 and not case.switching:
        last = predict(bundle, training.dataset).clusters[case.choices - 1 :: case.choices].argmax(axis=1)
        parts.append(f"ARI {adjusted_rand_score(training.strategy[:, -1], last):.2f}")
    parts += [f"ideal {scores(test.ideal)}", f"em-edm {scores(ours)}"]
    for name in rivals:
        algorithm, settings = RIVALS[name]
        rival = train(algorithm, [training.dataset], settings, seed).bundle
        parts.append(f"{name} {scores(predict(rival, test.dataset).probabilities)}")
    return " | ".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[100, 101])
    parser.add_argument(
        "--rivals", nargs="*", choices=RIVALS, help="by default, those that the case calls for"
    )
    options = parser.parse_args()
    print("Simulated. Scores are log loss/AUC on new students; seconds are CPU time for training and export.")
    for name in options.cases:
        rivals = CASES[name].rivals if options.rivals is None else options.rivals
        for family in options.families:
            for seed in options.seeds:
                print(f"{name} {family} {seed} | {measure(CASES[name], family, seed, rivals)}", flush=True)


if __name__ == "__main__":
    main()
