"""Trains a learner, and scores it: the share of the gap from the logging policy to the reference."""

import time
from argparse import ArgumentParser
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from statsmodels.stats.weightstats import DescrStatsW

from benchmarks.reinforcement.world import Logging
from preceptor.core.bundle import Bundle
from preceptor_training.algorithms.bundling import fit, read_settings
from preceptor_training.algorithms.exporting import TorchPolicy
from preceptor_training.data.dataset import Dataset
from preceptor_training.simulation import choosers
from preceptor_training.simulation.playing import simulate, true_values
from preceptor_training.simulation.tutors import ITS1, ITS2
from preceptor_training.simulation.world import World

CLASSES = ((ITS1, 786), (ITS2, 1148))
SEEDS = [101, 102, 103, 104, 105]  # tuning used seeds below 10
FRESH = 10_000  # added to a seed, for the students on whom its policies are scored


def learn(algorithm: str, datasets: Sequence[Dataset], seed: int, **settings: Any) -> dict[str, TorchPolicy]:
    """Train without exporting, which saves seconds, and return each tutor's policy."""
    checked = read_settings(algorithm, settings)
    modules = fit(algorithm, datasets, checked, seed).modules
    return {name: TorchPolicy(module, checked.exploration) for name, module in modules.items()}


@cache
def full_classes(seed: int) -> list[Dataset]:
    return [simulate(world, students, seed) for world, students in CLASSES]


class Scores:
    """Shares by policy, world and seed. Every policy of a seed meets the same students with the same luck."""

    def __init__(self, students: int) -> None:
        self.students, self._ends, self._started = students, {}, time.process_time()
        self.shares: dict[str, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))

    def add(self, policy: str, world: World, seed: int, chooser: choosers.Chooser | Bundle | str) -> None:
        def value(chooser: choosers.Chooser | Bundle | str) -> float:
            return true_values(world, chooser, self.students, FRESH + seed).value.mean()

        name = world.tutor.name
        if (name, seed) not in self._ends:
            self._ends[name, seed] = value(Logging()), value("reference")
        low, high = self._ends[name, seed]
        share = self.shares[policy][name][seed] = (value(chooser) - low) / (high - low)
        print(
            f"{time.process_time() - self._started:5.0f} s  {name}, seed {seed}, {policy}: {share:.1%}",
            flush=True,
        )

    def print_table(self, against: str | None = None) -> None:
        """Means over seeds with 95% t intervals; beside them, how far `against` leads on the same seeds."""
        print(f"| World | Policy | Share of gap, % | Worst seed | Lead of {against} |\n|---|---|---|---|---|")
        for name in dict.fromkeys(name for worlds in self.shares.values() for name in worlds):
            ours = self.shares.get(against, {}).get(name, {})
            for policy, worlds in self.shares.items():
                if shares := worlds.get(name):
                    leads = [
                        ours[seed] - shares[seed] for seed in shares if seed in ours and policy != against
                    ]
                    cells = (
                        interval(list(shares.values())),
                        f"{100 * min(shares.values()):.0f}",
                        interval(leads),
                    )
                    print(f"| {' | '.join([name, policy, *cells])} |")


def interval(shares: Sequence[float]) -> str:
    if len(shares) < 2:
        return "".join(f"{100 * share:.1f}" for share in shares)
    low, high = DescrStatsW(100 * np.array(shares)).tconfint_mean()
    return f"{(low + high) / 2:.1f} ({low:.1f} to {high:.1f})"


def parser(description: str | None, students: int = 1000) -> ArgumentParser:
    options = ArgumentParser(description=description)
    options.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    options.add_argument("--scored", type=int, default=students, help="fresh students for each true value")
    return options
