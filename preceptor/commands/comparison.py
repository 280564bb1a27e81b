"""Commands that compare imitation learners, and describe the strategies that EM-EDM found."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import preceptor
from preceptor.commands.evaluation import check_report_folder
from preceptor.commands.learning import Seed

commands = typer.Typer()

ReportFolder = Annotated[Path, typer.Option(help="The folder for the HTML report and its CSV tables.")]


@commands.command()
def compare(
    dataset: Annotated[Path, typer.Argument(help="A dataset folder, with the choices to predict.")],
    out: ReportFolder = Path("comparison"),
    rl_dataset: Annotated[
        Path | None, typer.Option(help="A second, larger dataset for cql and cql-t.")
    ] = None,
    methods: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="Some of em-edm, edm, bc-history, bc, gail, airl, cql, cql-t."),
    ] = None,
    folds: Annotated[int, typer.Option(min=2, help="Task 1's folds of students.")] = 5,
    cohorts: Annotated[
        str | None, typer.Option(metavar="A,B", help="Task 2's cohorts, earliest first.")
    ] = None,
    demonstrations: Annotated[
        Literal["auto", "qlg", "return", "all"], typer.Option(help="Which episodes count as demonstrations.")
    ] = "auto",
    backend: Annotated[
        Literal["local", "ray"],
        typer.Option(help="ray joins the cluster at RAY_ADDRESS, or starts a private one."),
    ] = "local",
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Runs at once; by default one for each core.")
    ] = None,
    seed: Seed = 0,
) -> None:
    """Run the EM-EDM paper's protocol: which method best predicts held-out students' choices?"""
    check_report_folder(out)
    result = preceptor.compare(
        dataset,
        _names(methods),
        rl_dataset=rl_dataset,
        folds=folds,
        cohorts=_names(cohorts),
        demonstrations=demonstrations,
        backend=backend,
        jobs=jobs,
        seed=seed,
    )
    print(result.summary, *result.notes, f"Wrote {result.save(out)}", sep="\n")


@commands.command()
def strategies(
    bundle: Annotated[Path, typer.Argument(help="A bundle folder from `train em-edm`.")],
    dataset: Annotated[Path, typer.Argument(help="A dataset folder: the training data, or another class.")],
    out: ReportFolder = Path("strategies"),
    seeds: Annotated[
        int, typer.Option(min=0, help="Times to train again, to see if the clusters are stable.")
    ] = 2,
) -> None:
    """Describe the strategies in an em-edm bundle, as a dataset's students follow them."""
    check_report_folder(out)
    result = preceptor.strategies(bundle, dataset, seeds=seeds)
    print(result.summary, f"Wrote {result.save(out)}", sep="\n")


def _names(listed: str | None) -> list[str]:
    return [name.strip() for name in (listed or "").split(",") if name.strip()]
