"""Training policies, loading them, and reading their probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd

from preceptor.api import global_state
from preceptor.core.bundle import Bundle
from preceptor.core.errors import InvalidInput
from preceptor.core.options import option
from preceptor.core.tutor import Tutor
from preceptor_training.algorithms import bundling
from preceptor_training.algorithms.registry import RULES
from preceptor_training.data.checking import empty_dataset
from preceptor_training.data.dataset import Dataset
from preceptor_training.data.folder import read_dataset
from preceptor_training.prediction import PolicyLike, prediction_table

DataLike = Dataset | Tutor | str | Path


@dataclass(frozen=True, repr=False)
class TrainedPolicy(Bundle):
    """A policy that the service can serve. Its `version` names it by content."""

    summary: tuple[str, ...] = ()  # what training reported; `manifest.results` has the figures

    def save(self, path: str | Path) -> None:
        """Write a bundle folder at `path`. It may replace an earlier bundle, and nothing else."""
        self.write(Path(path))

    def predict(self, data: Dataset | str | Path) -> pd.DataFrame:
        """Return the action probabilities on each row of `data`, as `preceptor.predict` does."""
        return predict(self, data)

    def __repr__(self) -> str:
        return f"<TrainedPolicy {self.version}, for {', '.join(tutor.name for tutor in self.tutors)}>"

    def _repr_html_(self) -> str:
        from preceptor_training.reports.report import Report, Section, Table

        manifest = self.manifest
        tutors = pd.DataFrame(
            [
                (entry.definition.name, entry.definition.describe_actions(), len(entry.episodes))
                for entry in manifest.tutors
            ],
            columns=["tutor", "actions", "training episodes"],
        )
        values = {"seed": manifest.seed} | manifest.settings
        settings = pd.DataFrame({"setting": list(values), "value": list(map(str, values.values()))})
        sections = [
            Section("Training", [Table("tutors", tutors), *self.summary]),
            Section("Settings", [Table("settings", settings)]),
        ]
        lead = "Training does not show whether a policy helps students. Evaluate it on other students."
        return Report(f"Policy {self.version}", lead, sections)._repr_html_()


def train(
    algorithm: str, data: DataLike | Sequence[DataLike], seed: int = 0, **settings: Any
) -> TrainedPolicy:
    """Learn a policy from logs, or make a fixed rule.

    Args:
        algorithm: Its name, such as "mtl-bim", "em-edm", "linear" or "random".
        data: A dataset or its folder, or a list of them; the policy serves each tutor among them. The fixed
            rules (random, constant and expert) need only a `Tutor` or its TOML file.
        seed: The same data, settings and seed give the same policy.
        **settings: The algorithm's settings, such as `exploration=0.1`.
    """
    if not isinstance(algorithm, str):
        raise InvalidInput('the algorithm\'s name comes first, as in train("linear", data)')
    check_seed(seed)
    datasets = [as_dataset(part) for part in (data if isinstance(data, list | tuple) else [data])]
    if not datasets:
        raise InvalidInput("there is no dataset to train on: the list is empty")
    with global_state.preserved():  # training imports torch and its exporter
        bundle, summary = bundling.train(algorithm, datasets, settings, int(seed))
    return TrainedPolicy(bundle.files, f"policy {bundle.version}", tuple(summary))


def load_policy(path: str | Path) -> TrainedPolicy:
    """Read the bundle folder at `path`. No pickle is involved, so it runs no one's Python."""
    return TrainedPolicy.read(Path(path))


def predict(policy: PolicyLike | str | Path, data: Dataset | str | Path) -> pd.DataFrame:
    """Return a policy's action probabilities on each row, from that row's features and earlier rows alone.

    Args:
        policy: A trained policy, a bundle's folder, or a function. A function gets a DataFrame of what was
            known before each decision: the features, `pretest`, `level`, `problem`, `position`,
            `previous_action`, `problem_action`, and `allowed_ACTION` for each action. It returns an action
            for each row, or a DataFrame of probabilities with a column for each action. Where it names no
            allowed action, the draw is uniform. It is called many times, never with two rows of one student.
        data: A dataset or its folder.

    Returns:
        A row for each of the dataset's, with its `student` and logged `action`, `p_ACTION` for each action,
        and the likeliest `cluster`.
    """
    return prediction_table(read_policy(policy), as_dataset(data))


def read_policy(policy: PolicyLike | str | Path) -> PolicyLike:
    if isinstance(policy, Dataset):
        raise InvalidInput("the policy comes first, and then the dataset")
    if isinstance(policy, str) and policy in RULES and not Path(policy).exists():
        raise InvalidInput(f"there is no bundle folder {policy}; train the algorithm {policy} to make one")
    return load_policy(policy) if isinstance(policy, str | Path) else policy


def as_dataset(data: object) -> Dataset:
    if isinstance(data, Dataset):
        return data
    if isinstance(data, Tutor):
        return empty_dataset(data)
    if isinstance(data, str | Path):
        return read_dataset(Path(data))
    raise InvalidInput(
        f"a dataset or its folder is needed, not a {type(data).__name__}; "
        "`preceptor.from_frame` makes one from a DataFrame"
    )


def check_seed(seed: int) -> None:
    if not isinstance(seed, Integral) or not 0 <= seed < 2**32:
        raise InvalidInput(f"{option('seed', seed)} is not a whole number from 0 to {2**32 - 1}")


def check_count(name: str, value: int, least: int) -> None:
    if not isinstance(value, Integral) or value < least:
        raise InvalidInput(f"{option(name, value)} is not a whole number of at least {least}")
