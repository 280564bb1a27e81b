"""What each of EM-EDM's additions is worth: train once, then switch each off and score new students again.

PRECEPTOR_REAL_DATA=FOLDER python -m benchmarks.imitation.ablation [--cases long short ...]
"""

import argparse
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

import preceptor
from benchmarks.imitation.planted import World
from benchmarks.imitation.real import imported
from preceptor.core.columns import POLICY
from preceptor_training.algorithms import bundling
from preceptor_training.algorithms.exporting import TorchPolicy
from preceptor_training.algorithms.imitation import em_edm
from preceptor_training.algorithms.imitation.em_edm.habit import HabitModule
from preceptor_training.algorithms.imitation.ensemble import BlendedLogits
from preceptor_training.algorithms.policy_module import PolicyModule
from preceptor_training.data.checking import make_dataset
from preceptor_training.data.dataset import Dataset
from preceptor_training.prediction import predict

CASES = ("long", "short", "its2", "deep-thought", "pretest-53", "pretest-200")


def planted(family: str, seed: int, choices: int) -> tuple[int, Dataset, Dataset]:
    world = World(family, seed)
    return seed, world.students(53, choices).dataset, world.students(6000 // choices, choices, 1).dataset


def with_pretest(seed: int, students: int, draw: int) -> Dataset:
    """Return a class whose pretest follows its strategies. In no other case can a first state reveal them."""
    drawn = World("linear", seed).students(students, 100, draw)
    noise = np.random.default_rng([seed, draw]).normal(size=students)
    pretest = (0.2 + 0.2 * drawn.strategy[:, 0] + 0.1 * noise).clip(0, 1)
    table = drawn.dataset.table.assign(pretest=pretest.repeat(100))
    return make_dataset(drawn.dataset.tutor, table, drawn.dataset.decisions.features)


def runs(case: str) -> Iterator[tuple[int, Dataset, Dataset]]:
    """Yield each run's seed, training data and test data."""
    if case == "long":
        yield from (planted(family, 101, 400) for family in ("linear", "network", "sparse"))
    elif case == "short":
        for seed, family in product((103, 104), ("linear", "network", "sparse", "preference")):
            yield planted(family, seed, 12)
    elif case == "its2":
        for seed in (100, 101):
            training = preceptor.simulate("its2", 300, "students", seed, forced_steps=False)
            yield seed, training, preceptor.simulate("its2", 100, "students", seed + 1000, forced_steps=False)
    elif case == "deep-thought":
        dataset = imported("deep_thought")
        for seed in range(100, 104):
            held = dataset.folds(4, seed) == 0
            yield seed, dataset.select(~held), dataset.select(held)
    else:
        students = int(case.removeprefix("pretest-"))
        for seed in (100, 101, 102) if students < 100 else (100, 101):
            yield seed, with_pretest(seed, students, 0), with_pretest(seed, 60, 1)


def log_loss(module: PolicyModule, test: Dataset) -> float:
    probabilities = predict(TorchPolicy(module), test).probabilities
    return float(-np.log(probabilities[np.arange(len(test)), test.decisions.action])[test.free].mean())


def ablate(seed: int, training: Dataset, test: Dataset) -> dict[str, float]:
    """Return the full model's log loss, and how much it rises without each part."""
    full = bundling.fit("em-edm", [training.capped()], em_edm.Settings(), seed).modules[training.tutor.name]
    no_regression, no_network, no_gate = (deepcopy(full) for _ in range(3))
    for module, share in ((no_regression, 1.0), (no_network, 0.0)):
        for part in module.modules():
            if isinstance(part, BlendedLogits):
                part.network_share = share
    (no_gate.mixture if isinstance(full, HabitModule) else no_gate).gate = None
    no_habit = full.mixture if isinstance(full, HabitModule) else full
    variants = {"regression": no_regression, "network": no_network, "habit": no_habit, "gate": no_gate}
    loss = log_loss(full, test)
    rises = {name: log_loss(module, test) - loss for name, module in variants.items()}
    unseen = replace(test, decisions=replace(test.decisions, chooser=np.full(len(test), POLICY)))
    return {"log loss": loss, **rises, "gate, no choices": log_loss(no_gate, unseen) - log_loss(full, unseen)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    for case in parser.parse_args().cases:
        table = pd.DataFrame(ablate(*run) for run in runs(case))
        print(case, table.agg(["mean", "min", "max"]).round(4).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
