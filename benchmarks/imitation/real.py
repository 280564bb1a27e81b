"""Imitation on real logs: Deep Thought against a tuned logistic regression, and CartPole in gymnasium.

python -m benchmarks.imitation.real [--parts free unforced cartpole] [--seeds 100 101 ...]
"""

import argparse
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium
import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, StandardScaler

from preceptor.core.columns import POLICY, PROBLEM
from preceptor.core.fold import advance, initial_states, policy_inputs, sample
from preceptor.core.runtime import BundlePolicy
from preceptor_training.algorithms.bundling import train
from preceptor_training.algorithms.imitation.demonstrations import select_demonstrations
from preceptor_training.data.dataset import Dataset
from preceptor_training.data.folder import read_dataset
from preceptor_training.prediction import predict

IMPORTS = {
    "deep_thought": "--student student --action priorTutorAction --reward reward --problem currProb "
    "--cohort course --ignore session --state after",
    "cartpole_expert": "--student episode --action action --reward reward --state before",
}


def import_log(name: str, folder: Path) -> None:
    source = Path(os.environ["PRECEPTOR_REAL_DATA"], f"{name}.csv")
    command = [sys.executable, "-m", "preceptor", "import", source, "--name", name, "--out", folder]
    subprocess.run([*command, *IMPORTS[name].split()], check=True, stdout=subprocess.DEVNULL)


def imported(name: str) -> Dataset:
    with TemporaryDirectory() as folder:
        import_log(name, Path(folder))
        return read_dataset(Path(folder))


def tuned_regression(training: Dataset, test: Dataset) -> float:
    """Its scaling (standard or by rank) and its penalty are chosen by cross-validation over students."""
    rows, held = training.decisions[training.free], test.decisions[test.free]
    best = (np.inf, np.inf)
    for scaler in (StandardScaler(), QuantileTransformer(n_quantiles=100)):
        prepare = make_pipeline(scaler, SimpleImputer(), StandardScaler())
        inputs, held_inputs = prepare.fit_transform(rows.features), prepare.transform(held.features)
        for strength in np.logspace(-4, 1, 11):
            model, chances = LogisticRegression(C=strength, max_iter=2000), np.empty(len(rows))
            for fitted, judged in GroupKFold(5).split(inputs, groups=rows.episode):
                chances[judged] = model.fit(inputs[fitted], rows.action[fitted]).predict_proba(
                    inputs[judged]
                )[:, 1]
            tested = model.fit(inputs, rows.action).predict_proba(held_inputs)[:, 1]
            best = min(best, (log_loss(rows.action, chances), log_loss(held.action, tested)))
    return best[1]


def deep_thought(dataset: Dataset, seed: int, demonstrations: str) -> tuple[float, float, int]:
    """A quarter of the students are held out. Both learners get the same rows."""
    held = dataset.folds(4, seed) == 0
    training, test = dataset.select(~held), dataset.select(held)
    bundle = train("em-edm", [training], {"demonstrations": demonstrations}, seed).bundle
    ours = log_loss(test.decisions.action[test.free], predict(bundle, test).probabilities[test.free])
    rival = tuned_regression(select_demonstrations(training, demonstrations).dataset, test)
    return ours, rival, bundle.manifest.results[dataset.tutor.name]["clusters"]


def cartpole(dataset: Dataset, seed: int, episodes: int = 200) -> float:
    """The mean return, with actions drawn from the served probabilities."""
    policy = BundlePolicy(train("edm", [dataset], seed=seed).bundle, dataset.tutor)
    worlds = gymnasium.make_vec("CartPole-v1", episodes, vectorization_mode="vector_entry_point")
    features, states, rng = (
        worlds.reset(seed=seed)[0],
        initial_states(policy, episodes),
        np.random.default_rng(seed),
    )
    standing, returns = np.ones(episodes, dtype=bool), np.zeros(episodes)
    while standing.any():
        inputs = policy_inputs(features, np.nan)
        outlook = policy.step(states, inputs, np.full(episodes, PROBLEM), np.ones((episodes, 2), bool))
        action = sample(outlook.probabilities, rng)
        states = advance(states, outlook, action, np.full(episodes, POLICY))
        features, reward, fell, ended, _ = worlds.step(action)
        returns += reward * standing
        standing &= ~(fell | ended)
    return float(returns.mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["free", "unforced", "cartpole"])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(100, 104))
    parser.add_argument("--demonstrations", default="auto", choices=["auto", "all"])
    options = parser.parse_args()
    for part in options.parts:
        dataset = imported("cartpole_expert" if part == "cartpole" else "deep_thought")
        if part == "cartpole":
            for seed in options.seeds:
                print(f"cartpole seed {seed}: mean return {cartpole(dataset, seed):.1f}", flush=True)
            continue
        if part == "unforced":
            dataset = replace(
                dataset, decisions=replace(dataset.decisions, allowed=np.ones((len(dataset), 2), bool))
            )
        losses = []
        for seed in options.seeds:
            *pair, clusters = deep_thought(dataset, seed, options.demonstrations)
            losses.append(pair)
            print(
                f"{part} seed {seed}: em-edm {pair[0]:.4f} (K={clusters}), regression {pair[1]:.4f}",
                flush=True,
            )
        print("{} mean: em-edm {:.4f}, regression {:.4f}".format(part, *np.mean(losses, axis=0)), flush=True)


if __name__ == "__main__":
    main()
