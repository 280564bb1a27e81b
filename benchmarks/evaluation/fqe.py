"""Error against d3rlpy's fitted-Q evaluation, which is given the training length that proves best.

python -m benchmarks.evaluation.fqe [--tutors its1,its2] [--runs N]
"""

import argparse
from contextlib import redirect_stdout
from io import StringIO
from types import SimpleNamespace

import d3rlpy
import numpy as np
import pandas as pd
from sklearn.preprocessing import QuantileTransformer

from benchmarks.evaluation.policies import choices, policies, reward_sd, true_value
from preceptor.core.fold import sample
from preceptor_training.evaluation.estimator import OffPolicyEstimator
from preceptor_training.simulation.playing import simulate
from preceptor_training.simulation.tutors import WORLDS

STUDENTS = 1000
CHECKPOINTS, UPDATES = 5, 500
# Those of ITS2 leave the steps at random, which spares FQE a horizon of hundreds.
TARGETS = {
    "its1": ["linear", "linear, large class", "taught", "fading", "WE only"],
    "its2": ["taught", "fading", "FWE only", "PS only", "WE only"],
}


def fitted_q_gains(estimator: OffPolicyEstimator, chosen: np.ndarray, seed: int) -> list[float]:
    """The gain at each checkpoint. The last column of an observation tells FQE the policy's action."""
    log, reward = estimator.log, estimator.outcomes.reward
    kept = estimator.finished[log.episode]
    rows, position, episode = log.lead_rows[kept], log.position[kept], log.episode[kept]
    pretest = log.dataset.episodes["pretest"].to_numpy()[episode]
    raw = np.nan_to_num(np.column_stack([log.rows.features[rows], pretest, position]))
    scaled = 3 * (QuantileTransformer(n_quantiles=50, random_state=0).fit_transform(raw) - 0.5)
    wanted = sample(chosen[rows], np.random.default_rng(seed))
    observations = np.column_stack([scaled, wanted]).astype(np.float32)
    last = np.append(np.diff(episode) > 0, True)
    rewards = last * (reward.rewards[kept] - reward.mean) / reward.unit
    policy = SimpleNamespace(impl=SimpleNamespace(predict_best_action=lambda x: x[:, -1].long()))
    config = d3rlpy.ope.FQEConfig(
        gamma=1,
        learning_rate=3e-4,
        target_update_interval=50,
        encoder_factory=d3rlpy.models.VectorEncoderFactory([64, 64]),
    )
    d3rlpy.seed(seed)
    with redirect_stdout(StringIO()):
        data = d3rlpy.dataset.MDPDataset(observations, log.rows.action[rows], rewards, last)
        fqe = d3rlpy.ope.DiscreteFQE(policy, config)
        quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
        return [
            reward.unit * fqe.predict_value(observations[position == 0], wanted[position == 0]).mean()
            for _ in fqe.fitter(data, CHECKPOINTS * UPDATES, UPDATES, **quiet)
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tutors", default="its1,its2")
    parser.add_argument("--runs", type=int, default=10)
    options = parser.parse_args()
    columns = ["preceptor", *(f"FQE {UPDATES * (number + 1)}" for number in range(CHECKPOINTS))]
    for tutor in options.tutors.split(","):
        errors = []
        for seed in range(2000, 2000 + options.runs):
            name = TARGETS[tutor][seed % len(TARGETS[tutor])]
            policy, estimator = (
                policies(tutor)[name],
                OffPolicyEstimator(simulate(WORLDS[tutor], STUDENTS, seed)),
            )
            chosen = choices(policy, estimator.log)
            gains = [estimator.compare(chosen).gain.estimate, *fitted_q_gains(estimator, chosen, seed)]
            truth = true_value(tutor, policy) - true_value(tutor, "random")
            errors.append((np.array(gains) - truth) / reward_sd(tutor))
            print(f"{tutor} {name:20} errors in SD:", errors[-1].round(2), flush=True)
        table = (pd.DataFrame(errors, columns=columns) ** 2).mean() ** 0.5
        print(f"\n{tutor}, {options.runs} runs, RMSE in SD\n{table.round(3).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
