"""Comparing the imitation learners, and describing the strategies that EM-EDM found."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import pandas as pd

from preceptor.api import global_state
from preceptor.api.policies import as_dataset, check_count, check_seed, load_policy
from preceptor.core.bundle import Bundle
from preceptor.core.errors import InvalidInput
from preceptor.core.options import option
from preceptor_training.algorithms.imitation.demonstrations import SelectionRule
from preceptor_training.comparison.parallel import Backend, workers
from preceptor_training.data.dataset import Dataset
from preceptor_training.reports.report import Report, Table


@dataclass(frozen=True, eq=False, repr=False)
class _Reported:
    report: Report

    @property
    def summary(self) -> str:
        """The finding, in a sentence or two."""
        return self.report.lead

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The report's tables by name."""
        parts = (part for section in self.report.sections for part in section.parts)
        return {part.name: part.frame for part in parts if isinstance(part, Table)}

    def save(self, path: str | Path) -> Path:
        """Write a folder with the HTML report and each table as CSV, and return the page's path."""
        return self.report.write(path)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.summary}>"

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


@dataclass(frozen=True, eq=False, repr=False)
class MethodComparison(_Reported):
    """How well each method predicts held-out students' choices."""

    scores: pd.DataFrame  # a row for each task, split, method and level
    notes: list[str]  # what was left out, and why


class StrategyDescription(_Reported):
    """The strategies of an EM-EDM policy, as a dataset's students follow them."""

    @property
    def students(self) -> pd.DataFrame:
        """Each episode's `student`, `cluster`, and `weight` on that cluster."""
        return self.tables["students"]


@global_state.preserved()
def compare(
    data: Dataset | str | Path,
    methods: Sequence[str] | None = None,
    *,
    rl_dataset: Dataset | str | Path | None = None,
    folds: int = 5,
    cohorts: Sequence[str] = (),
    demonstrations: SelectionRule = "auto",
    backend: Backend = "local",
    jobs: int | None = None,
    seed: int = 0,
) -> MethodComparison:
    """Run the EM-EDM paper's protocol, which asks what method best predicts held-out students' choices.

    Args:
        data: A dataset or its folder.
        methods: Some of "em-edm", "edm", "bc-history", "bc", "gail", "airl", "cql", "cql-t"; by default all.
        rl_dataset: A second, larger dataset for cql and cql-t to train on.
        folds: The number of folds of students in Task 1.
        cohorts: Task 2's cohorts, earliest first. By default they follow the dates, or else the rows.
        demonstrations: Which episodes to imitate: "auto", "qlg", "return" or "all".
        backend: "local" uses this machine. "ray" joins the cluster at RAY_ADDRESS, or starts a private one.
        jobs: How many trainings run at once; by default one for each core.
        seed: It fixes the folds and the training.
    """
    from preceptor_training.comparison import experiment  # these load torch
    from preceptor_training.comparison.comparison_report import comparison_report

    check_seed(seed)
    check_count("folds", folds, 2)
    check_count("jobs", 1 if jobs is None else jobs, 1)
    for name, value, kind in (
        ("demonstrations", demonstrations, SelectionRule),
        ("backend", backend, Backend),
    ):
        if value not in get_args(kind):
            raise InvalidInput(f"{option(name, value)} is not one of {', '.join(get_args(kind))}")
    dataset, second = as_dataset(data), None if rl_dataset is None else as_dataset(rl_dataset)
    methods = [methods] if isinstance(methods, str) else methods or experiment.METHODS
    with workers(backend, jobs):
        runs = experiment.compare(
            dataset, methods, second, folds, list(map(str, cohorts)), demonstrations, seed
        )
    return MethodComparison(comparison_report(runs), runs.scores, runs.notes)


@global_state.preserved()
def strategies(
    policy: Bundle | str | Path, data: Dataset | str | Path, *, seeds: int = 2
) -> StrategyDescription:
    """Describe an EM-EDM policy's strategies: who follows each, what it does, and how its students fared.

    Args:
        policy: A policy from `train("em-edm", ...)`, or its folder.
        data: A dataset or its folder, which may be the training data or another class.
        seeds: How many times to train again, to see whether the clusters are stable.
    """
    from preceptor_training.comparison.strategy_report import strategy_report  # it loads torch

    check_count("seeds", seeds, 0)
    bundle = load_policy(policy) if isinstance(policy, str | Path) else policy
    if not isinstance(bundle, Bundle):
        raise InvalidInput(f"only a trained em-edm policy has strategies, not a {type(policy).__name__}")
    return StrategyDescription(strategy_report(bundle, as_dataset(data), seeds))
