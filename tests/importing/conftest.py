import shlex
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from preceptor.cli import cli
from preceptor.core.errors import InvalidInput
from preceptor_training.data.folder import read_dataset


@pytest.fixture
def log():
    """Thirty students on six problems, with a coin flip for the action."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "student": np.repeat([f"s{number}" for number in range(30)], 6),
            "problem": [f"p{number}" for number in range(6)] * 30,
            "action": rng.choice(["PS", "WE"], 180),
            "mastery": rng.random(180).round(2),
            "hints": rng.integers(0, 5, 180),
        }
    )


@pytest.fixture
def run_import(tmp_path):
    """Import a table or a file in this process, and give the dataset and the summary."""
    numbers = count()

    def run(source, *options):
        out = tmp_path / f"dataset{next(numbers)}"
        if isinstance(source, pd.DataFrame):
            source.to_csv(tmp_path / "log.csv", index=False)
            source = tmp_path / "log.csv"
        named = [] if "--tutor" in options else ["--name", "logic"]
        result = CliRunner().invoke(cli, list(map(str, ["import", source, "--out", out, *named, *options])))
        if result.exception:
            assert not out.exists()
            raise result.exception
        return read_dataset(out), result.stdout

    return run


@pytest.fixture
def refusal(run_import):
    """Give the message of an import that must be refused, and a function that pastes one of its commands."""

    def refuse(source, *options):
        with pytest.raises(InvalidInput) as raised:
            run_import(source, *options)
        lines = raised.value.message.splitlines()
        offered = [shlex.split(line)[1:] for line in lines if line.startswith("  preceptor import ")]

        def paste(number=0):
            words = offered[number]
            CliRunner().invoke(cli, words, catch_exceptions=False)
            return read_dataset(Path(words[words.index("--out") + 1]))

        return raised.value.message, paste

    return refuse
