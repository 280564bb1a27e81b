"""Time and memory of the real commands.

python -m benchmarks.imitation.timing deep-thought|train|compare [--keep FOLDER]
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.imitation.planted import TUTOR, World
from benchmarks.imitation.real import import_log
from preceptor_training.data.folder import write_dataset


def write_planted(folder: Path) -> None:
    """The paper's two cohorts. Rewards and times are noise, there only so that cql and cql-t can run."""
    tables, rng = [], np.random.default_rng(0)
    for draw, students in enumerate((24, 29)):
        dataset = World("linear", 101).students(students, 400, draw).dataset
        reward, minutes = rng.normal(size=students) / 400, rng.uniform(90, 150, students)
        table = dataset.table.assign(reward=reward.repeat(400), training_minutes=minutes.repeat(400))
        tables.append(table.join(pd.DataFrame(dataset.decisions.features, columns=TUTOR.features)))
    write_dataset(TUTOR, pd.concat(tables), folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["deep-thought", "train", "compare"])
    parser.add_argument("--keep", type=Path, help="a folder for the dataset and the output")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        logs, out = (Path(options.keep or scratch, name) for name in ("logs", options.part))
        if options.part == "deep-thought":
            import_log("deep_thought", logs)
            command = ["train", "em-edm", logs]
        else:
            write_planted(logs)
            train = ["train", "em-edm", logs, "--set", "demonstrations=all"]
            command = train if options.part == "train" else ["compare", logs, "--demonstrations", "all"]
        start = time.perf_counter()
        child = subprocess.Popen([sys.executable, "-m", "preceptor", *command, "--out", out])
        _, status, used = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    print(
        f"{options.part}: {time.perf_counter() - start:.0f} s, {used.ru_utime + used.ru_stime:.0f} CPU-s, "
        f"{used.ru_maxrss / 2**20:.2f} GB in the largest process"
    )
    sys.exit(child.returncode)


if __name__ == "__main__":
    main()
