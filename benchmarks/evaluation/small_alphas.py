"""False verdicts at the small error rates that repeated retraining spends, on logs that strain the interval.

python -m benchmarks.evaluation.small_alphas [--runs N]
"""

import argparse

import numpy as np

from benchmarks.evaluation.tabular import Tabular, choices
from preceptor_training.evaluation.estimator import OffPolicyEstimator

ALPHAS = (0.05, 0.005, 0.0005)
STUDENTS, TURNS = 100, 6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    runs = parser.parse_args().runs
    print(
        f"Runs of {runs} called better at alpha {ALPHAS}; nominal: {[runs * alpha / 2 for alpha in ALPHAS]}"
    )
    for name, chance in {"even draws": 0.5, "5% exploration": 0.025}.items():
        wrong = np.zeros(len(ALPHAS), dtype=int)
        for seed in range(runs):
            rng = np.random.default_rng(seed)
            world = Tabular.random(rng, 2, 2, TURNS)
            log = world.play(np.tile([1 - chance, chance], (2, 1)), STUDENTS, rng)
            # Whatever is chosen, a few students do very badly; a rare action can easily miss them all.
            log["reward"] = np.where(log.index >= len(log) - STUDENTS, -rng.lognormal(size=len(log)), 0)
            estimator = OffPolicyEstimator(world.dataset(log))
            target = choices(estimator, np.eye(2))
            for number, alpha in enumerate(ALPHAS):
                if estimator.compare(target, alpha=alpha).verdict != "better":
                    break
                wrong[number] += 1
        print(f"{name:16}", *wrong, flush=True)


if __name__ == "__main__":
    main()
