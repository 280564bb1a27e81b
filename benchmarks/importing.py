"""Time and memory on large synthetic files: `python -m benchmarks.importing [steps] [wide]`."""

import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.csv

from preceptor.cli import cli
from preceptor_training.data.folder import read_dataset


def write_wide(folder: Path) -> None:
    """500,000 decisions with 150 features, half of them counts."""
    rng, row = np.random.default_rng(0), np.arange(500_000)
    columns = {"student": row // 50, "action": rng.choice(["PS", "WE"], len(row))}
    for number in range(150):
        columns[f"f{number}"] = rng.uniform(0, 500, len(row)).round(4 * (number % 2))
    pyarrow.csv.write_csv(pa.table(columns), folder / "log.csv")


def write_steps(folder: Path) -> None:
    """A million steps: 5,000 students on 20 problems of 10 steps."""
    rng, row = np.random.default_rng(0), np.arange(1_000_000)
    mode = rng.choice(["PS", "WE", "FWE"], len(row) // 10).repeat(10)
    elicit = np.where(mode == "FWE", rng.random(len(row)) < 0.5, mode == "PS")
    columns = {
        "student": row // 200,
        "at": np.datetime64("2024-01-01T00:00:00") + 30 * row,
        "problem": row // 10 % 20,
        "problem_action": mode,
        "action": np.where(elicit, "elicit", "tell"),
        "skills": rng.choice([f"k{one}|k{other}" for one in range(10) for other in range(one)], len(row)),
        "correct": pa.array(rng.random(len(row)) < 0.6, mask=~elicit),
        "hints": rng.poisson(0.3, len(row)),
        "seconds": rng.exponential(20, len(row)).round(1),
    }
    pyarrow.csv.write_csv(pa.table(columns), folder / "log.csv")


def import_log(folder: Path) -> None:
    state = ["--state", "before"] if "f0" in pyarrow.csv.open_csv(folder / "log.csv").schema.names else []
    with redirect_stdout(None):
        cli(
            ["import", f"{folder}/log.csv", "--name", "large", "--out", f"{folder}/logs", *state],
            standalone_mode=False,
        )


def read_logs(folder: Path) -> None:
    read_dataset(folder / "logs")


def measured(stage: Callable[[Path], None], folder: Path) -> tuple[float, float]:
    stage(folder)
    return time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def main() -> None:
    jobs = {"steps": write_steps, "wide": write_wide}
    print(f"{'file':8}{'stage':12}{'wall s':>8}{'CPU s':>8}{'peak GB':>9}")
    for name in sys.argv[1:] or jobs:
        with TemporaryDirectory() as folder:
            for stage in (jobs[name], import_log, read_logs):
                started = time.perf_counter()
                # A process for each stage, so that its peak memory is its own.
                with ProcessPoolExecutor(1, get_context("spawn")) as process:
                    cpu, peak = process.submit(measured, stage, Path(folder)).result()
                wall = time.perf_counter() - started
                print(f"{name:8}{stage.__name__:12}{wall:8.1f}{cpu:8.1f}{peak:9.2f}", flush=True)


if __name__ == "__main__":
    main()
