"""The whole loop over HTTP on simulated ITS1: random classes, retraining, a study against PS, analysis."""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from preceptor.client import Client
from preceptor.demo.classes import Lessons
from preceptor_service.policies.store import read_bundle, read_releases
from preceptor_training.simulation.playing import true_values
from preceptor_training.simulation.tutors import ITS1
from tests.support.deployments import Deployment

VALUED_ON = 4000  # students who take no part in the loop


def run(deployment: Deployment, options: argparse.Namespace) -> None:
    def preceptor(*arguments: str) -> str:
        command, env = [sys.executable, "-m", "preceptor", *arguments], os.environ | deployment.env
        return subprocess.check_output(command, cwd=deployment.folder, env=env, text=True).strip()

    def teach(students: int, number: int) -> None:
        with Client(
            service.url, deployment.admin, "its1", ITS1.tutor.actions, timeout=60, trust_env=False
        ) as client:
            Lessons(ITS1, client, students, options.seed + number, f"class{number}").play()

    ITS1.tutor.write(deployment.folder / "its1.toml")
    preceptor("train", "random", "its1.toml", "--out", "random")
    preceptor("train", "constant", "its1.toml", "--set", "action=PS", "--out", "ps")
    control, first = preceptor("policy", "add", "ps"), preceptor("policy", "add", "random", "--live")
    service = deployment.serve()
    for number in range(1, options.rounds + 1):
        teach(options.students, number)
        print(
            f"After {number * options.students:,} students:",
            preceptor("retrain", "its1"),
            sep="\n",
            flush=True,
        )
        if (live := deployment.call(read_releases)["its1"].live) != first:
            break
    else:
        sys.exit("Nothing was promoted")

    conditions = ("--condition", f"PS only={control}", "--condition", f"Promoted={live}")
    preceptor("study", "open", "trial", "--tutor", "its1", *conditions, "--consent", "assumed")
    teach(options.study, 0)
    preceptor("export", "its1", "--study", "trial", "--out", "trial")
    print(preceptor("analyze", "trial"), flush=True)

    values = {
        v: true_values(ITS1, deployment.call(read_bundle, v), VALUED_ON, options.seed - 1).value
        for v in (live, first, control)
    }
    for version, value in values.items():
        behind = values[live] - value
        margin = 1.96 * behind.std() / np.sqrt(VALUED_ON)
        print(f"True value of {version}: {value.mean():.3f}, behind by {behind.mean():.3f} ± {margin:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--students", type=int, default=3000, help="in each round under the random policy")
    parser.add_argument("--rounds", type=int, default=3, help="at most")
    parser.add_argument("--study", type=int, default=200, help="students in the study")
    parser.add_argument("--seed", type=int, default=7100)
    options = parser.parse_args()
    with TemporaryDirectory() as folder, Deployment(Path(folder)) as deployment:
        run(deployment, options)


if __name__ == "__main__":
    main()
