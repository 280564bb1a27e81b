"""The policy and the requests that every server is measured on."""

import argparse
import os
import subprocess
import sys
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import orjson

from benchmarks.service.load import REQUEST, STUDENT
from preceptor.core.bundle import Bundle
from preceptor.core.tutor import Tutor
from preceptor_training.simulation.playing import simulate
from preceptor_training.simulation.tutors import ITS2

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "preceptor-benchmarks"
TUTOR = ITS2.tutor
SKILLS = [f"skill{number}" for number in range(10)]
TRACKED = Tutor.model_validate(TUTOR.model_dump() | {"skills": SKILLS})
BODIES = 251  # a prime, so that a student meets different ones


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--bundle", type=Path, help="a bundle for its2; by default, mtl-bim, trained now")
    parser.add_argument("--seconds", type=int, default=5, help="the length of each run")
    parser.add_argument("--repeats", type=int, default=3)


class Workload:
    def __init__(self, folder: Path | None) -> None:
        self.folder = (folder or _trained()).resolve()
        self.bundle = Bundle.read(self.folder)
        self.bundle.entry(TUTOR.name)

    @cached_property
    def features(self) -> np.ndarray:
        """States of simulated students, so that the numbers are as long as real ones, and some unknown."""
        return np.random.default_rng(0).permutation(simulate(ITS2, 10).decisions.features)[:BODIES]

    def named(self) -> list[bytes]:
        return [_decide(features=dict(zip(TUTOR.features, row, strict=True))) for row in self.features]

    def tracked(self) -> list[bytes]:
        """No features: the step just taken is piggybacked, and the service works out all 142."""
        rng, bodies = np.random.default_rng(0), []
        for number in range(BODIES):
            skills = rng.choice(SKILLS, 2, replace=False).tolist()
            step = {"type": "step", "request_id": f"{REQUEST}-s", "action": "elicit", "skills": skills}
            step |= {"problem": f"ex{number % 12}", "correct": rng.random() < 0.7, "hints": rng.integers(3)}
            step["seconds"] = round(rng.exponential(30), 1)
            bodies.append(_decide(problem=f"ex{(number + 1) % 12}", skills=skills, events=[step]))
        return bodies


def encode(body: object) -> bytes:
    return orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY)


def _decide(**fields: object) -> bytes:
    return encode({"tutor": TUTOR.name, "student": STUDENT, "request_id": REQUEST, **fields})


def _trained() -> Path:
    """A short training gives a graph of the usual size, and only its size matters here."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as scratch:
        for arguments in (
            ["simulate", "its2", "--students", "200", "--out", f"{scratch}/its2"],
            ["train", "mtl-bim", f"{scratch}/its2", "--set", "preset=tiny", "--out", f"{CACHE}/mtl-bim"],
        ):
            subprocess.run([sys.executable, "-m", "preceptor", *arguments], stdout=sys.stderr, check=True)
    return CACHE / "mtl-bim"
