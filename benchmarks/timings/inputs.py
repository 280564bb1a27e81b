"""The files that one size's rows work on. Each is made when a row first names it, outside that row's time."""

import subprocess
import sys
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.csv
import pyarrow.parquet

from benchmarks.imitation.planted import World
from benchmarks.timings.measuring import Failed
from preceptor.core.columns import PARQUET_FILE
from preceptor.demo.ports import free_port
from preceptor_training.data.folder import write_dataset
from preceptor_training.simulation.tutors import ITS1

PRECEPTOR = (sys.executable, "-m", "preceptor")
COHORT = "class"
CAP = 600  # seconds for a cell by default, and for making one input


class Size(NamedTuple):
    its1: int  # students
    its2: int
    demonstrators: int
    choices: int  # for each demonstrator
    episode: int  # decisions of one student


SIZES = {
    "small": Size(50, 50, 12, 50, 40),
    "papers": Size(786, 1148, 53, 400, 400),
    "tenfold": Size(7860, 11_480, 530, 400, 4000),
}


class Inputs:
    """A row names what it needs as `{its1}` or `{bundle}`, and gets the attribute of that name."""

    def __init__(self, folder: Path, size: Size, seed: int) -> None:
        folder.mkdir()
        self.folder, self.size, self.seed = folder, size, seed
        self._numbers = count()

    def __getitem__(self, name: str) -> object:
        return getattr(self, name)

    @property
    def new(self) -> str:
        """A name that nothing has yet."""
        return f"new{next(self._numbers)}"

    @property
    def port(self) -> int:
        return free_port()

    @cached_property
    def its1(self) -> Path:
        return self._simulated("its1", self.size.its1, self.seed)

    @cached_property
    def its2(self) -> Path:
        return self._simulated("its2", self.size.its2, self.seed)

    @cached_property
    def choices(self) -> Path:
        dataset = World("linear", self.seed).students(self.size.demonstrators, self.size.choices).dataset
        features = pd.DataFrame(dataset.decisions.features, columns=list(dataset.tutor.features))
        write_dataset(dataset.tutor, pd.concat([dataset.table, features], axis=1), self.folder / "choices")
        return self.folder / "choices"

    @cached_property
    def its1_csv(self) -> Path:
        pyarrow.csv.write_csv(pyarrow.parquet.read_table(self.its1 / PARQUET_FILE), self.folder / "its1.csv")
        return self.folder / "its1.csv"

    @cached_property
    def its1_toml(self) -> Path:
        ITS1.tutor.write(self.folder / "its1.toml")
        return self.folder / "its1.toml"

    @cached_property
    def students(self) -> list[str]:
        return [f"{COHORT}-{number}" for number in range(self.size.its1)]

    @cached_property
    def sheet(self) -> Path:
        """A roster, a grade sheet and a study's results in one."""
        rng, students = np.random.default_rng(self.seed), len(self.students)
        scores = dict(zip(("pretest", "posttest"), rng.random((2, students)).round(2), strict=True))
        sheet = pd.DataFrame({"student": self.students, "group": rng.choice(list("ABC"), students), **scores})
        sheet.to_csv(self.folder / "sheet.csv", index=False)
        return self.folder / "sheet.csv"

    @cached_property
    def bundle(self) -> Path:
        """MTL-BIM for both tutors, from other students. Only its size matters, so it trains briefly."""
        classes = [self._simulated(tutor, SIZES["small"].its1, self.seed + 1) for tutor in ("its1", "its2")]
        return self._made("mtl-bim", "train", "mtl-bim", *classes, "--set", "preset=tiny")

    @cached_property
    def em_edm(self) -> Path:
        """The row that trains it leaves it here, if that row was run."""
        return self._made(f"{self.folder.name}/em-edm", "train", "em-edm", self.choices)

    def _simulated(self, tutor: str, students: int, seed: int) -> Path:
        options = ("--students", students, "--seed", seed, "--no-forced-steps")
        return self._made(f"{tutor}-{students}-{seed}", "simulate", tutor, *options)

    def _made(self, name: str, *arguments: object) -> Path:
        """What a command writes, in the folder that all sizes share."""
        out = self.folder.parent / name
        if not out.exists():
            command = [*PRECEPTOR, *map(str, arguments), "--out", str(out)]
            done = subprocess.run(command, capture_output=True, text=True, timeout=CAP)
            if done.returncode:
                raise Failed(done.stderr)
        return out
