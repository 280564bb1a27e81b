"""The command that retrains a tutor's policy from the service's log."""

from pathlib import Path
from typing import Annotated

import typer

from preceptor.commands.learning import Assignments, Seed, parse_assignments

commands = typer.Typer()


@commands.command()
def retrain(
    tutors: list[str],
    earlier: Annotated[
        list[Path] | None, typer.Option("--with", help="A dataset of earlier classes.")
    ] = None,
    algorithm: Annotated[
        str | None, typer.Option(help="By default the live policy's, or mtl-bim after a rule.")
    ] = None,
    assignments: Assignments = None,
    seed: Seed = 0,
    min_students: Annotated[
        int | None, typer.Option(min=4, help="New finishers needed for an attempt.")
    ] = None,
) -> None:
    """Train on the log, and promote the result only if unseen students show it to be better."""
    from preceptor_training.data.folder import read_dataset
    from preceptor_training.retraining import retraining

    recipe = retraining.Recipe(algorithm, parse_assignments(assignments), seed)
    for outcome in retraining.retrain(
        tutors, [read_dataset(path) for path in earlier or []], recipe, min_students
    ):
        print(f"{outcome.tutor}: {outcome.message}")
