"""Coverage, false verdicts, power and error against the simulated tutors' true values.

python -m benchmarks.evaluation.simulated [--tutors its1,its2] [--logs random,shuffled] [--runs N]
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.evaluation.policies import Oracle, Rule, choices, policies, reward_sd, true_value
from preceptor.core.columns import PROBLEM
from preceptor_training.data.dataset import Dataset
from preceptor_training.evaluation.estimator import OffPolicyEstimator
from preceptor_training.evaluation.importance_sampling import importance_sampling
from preceptor_training.evaluation.turns import TurnLog
from preceptor_training.simulation.playing import simulate
from preceptor_training.simulation.tutors import WORLDS

RUNS = {"its1": 100, "its2": 20}
SCORES = ["pretest", "posttest", "training_minutes"]
# The policies whose true gain over the random tutor is nearest to zero.
NEUTRAL = {"its1": "alternating", "its2": "FWE only"}


def shuffled(dataset: Dataset, rng: np.random.Generator) -> Dataset:
    """Finishers swap their scores and times, so that no policy has any gain."""
    scores = dataset.episodes[SCORES].to_numpy(copy=True)
    finished = dataset.episodes["finished"].to_numpy()
    scores[finished] = rng.permutation(scores[finished])
    columns = dict(zip(SCORES, scores[dataset.decisions.episode].T, strict=True))
    return replace(dataset, table=dataset.table.assign(**columns))


def driven_away(dataset: Dataset, rng: np.random.Generator) -> Dataset:
    """The more a student met the neutral policy's choices, the likelier that a bad result goes unrecorded."""
    log = TurnLog(dataset)
    ratios = log.ratios(choices(policies(dataset.tutor.name)[NEUTRAL[dataset.tutor.name]], log))
    exposure = np.bincount(log.rows.episode, (ratios - 1) * (log.rows.level == PROBLEM))
    reward = dataset.episodes["reward"]
    leaves = (reward < reward.quantile(0.3)) & (
        rng.random(len(reward)) < expit(exposure / exposure.std() - 1)
    )
    posttest = dataset.table["posttest"].mask(leaves.to_numpy()[dataset.decisions.episode])
    return replace(dataset, table=dataset.table.assign(posttest=posttest))


def unlogged(dataset: Dataset, _: np.random.Generator) -> Dataset:
    return replace(dataset, table=dataset.table.assign(probability=np.nan))


class Scenario(NamedTuple):
    sizes: tuple[int, ...]
    alter: Callable[[Dataset, np.random.Generator], Dataset] = lambda dataset, _: dataset
    exploration: float = 1  # below 1, the log comes from the taught policy, which adapts to the student
    only: tuple[str, ...] = ()
    share: float = 1  # of the usual number of runs


SCENARIOS = {
    "random": Scenario((1000, 300)),
    "shuffled": Scenario((300,), shuffled, only=("half an SD", "linear", "PS only")),
    "drop-out": Scenario((1000,), driven_away, only=tuple(NEUTRAL.values())),
    "estimated": Scenario((1000,), unlogged, 0.6, ("linear", "fading", *NEUTRAL.values())),
    "power": Scenario((100, 2000), only=("half an SD", "linear, large class", "linear", "taught"), share=0.5),
    "near-fixed": Scenario((1000,), exploration=0.05, only=("linear", "PS only"), share=0.3),
    "fixed": Scenario((300,), unlogged, 0, ("linear", "PS only"), share=0.3),
}


def run(tutor: str, name: str, students: int, seeds: range) -> pd.DataFrame:
    scenario, spread = SCENARIOS[name], reward_sd(tutor)
    witness = Oracle(exploration=1)  # draws as the random tutor does
    logger: Rule | str = "random"
    if scenario.exploration < 1:
        logger = replace(policies(tutor)["taught"], exploration=scenario.exploration)
    records = []
    for seed in seeds:
        chooser = witness if (tutor, logger) == ("its1", "random") else logger
        dataset = scenario.alter(
            simulate(WORLDS[tutor], students, seed, chooser), np.random.default_rng(seed)
        )
        estimator = OffPolicyEstimator(dataset)
        for label, policy in policies(tutor).items():
            if scenario.only and label not in scenario.only:
                continue
            chosen, reward = choices(policy, estimator.log, witness), estimator.outcomes.reward
            found = estimator.compare(chosen)
            check = importance_sampling(estimator.log, reward, chosen).value
            truth = 0 if name == "shuffled" else true_value(tutor, policy) - true_value(tutor, logger)
            records.append(
                {
                    "policy": label,
                    "true gain": truth / spread,
                    "estimate": found.gain.estimate / spread,
                    "width": (found.gain.high - found.gain.low) / spread,
                    "coverage": found.gain.low <= truth <= found.gain.high,
                    "better": found.verdict == "better",
                    "worse": found.verdict == "worse",
                    "RMSE": ((found.gain.estimate - truth) / spread) ** 2,
                    # It has no answer where the policy would have produced none of the logged episodes.
                    "WIS answers": check is not None,
                    "WIS RMSE": np.nan if check is None else ((check - reward.mean - truth) / spread) ** 2,
                }
            )
    table = pd.DataFrame(records)
    table = pd.concat([table, table.assign(policy="all")]).groupby("policy", sort=False).mean()
    table["spread"] = pd.DataFrame(records).groupby("policy")["estimate"].std()
    table[["RMSE", "WIS RMSE"]] **= 0.5
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tutors", default="its1,its2")
    parser.add_argument("--logs", default=",".join(SCENARIOS))
    parser.add_argument("--runs", type=int)
    parser.add_argument(
        "--seed", type=int, default=4000, help="The first; those below 4000 were used for tuning."
    )
    options = parser.parse_args()
    for tutor in options.tutors.split(","):
        for name in options.logs.split(","):
            seeds = range(
                options.seed, options.seed + (options.runs or round(RUNS[tutor] * SCENARIOS[name].share))
            )
            for students in SCENARIOS[name].sizes:
                table = run(tutor, name, students, seeds).to_string(float_format="{:.3f}".format)
                print(
                    f"\n{tutor}, {name} log, {students} students, {len(seeds)} runs; in SD\n{table}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
