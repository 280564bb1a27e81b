"""The command that plays a simulated class."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from preceptor.commands.learning import Seed

commands = typer.Typer()


@commands.command()
def simulate(
    tutor: Annotated[Literal["its1", "its2"], typer.Argument(help="The shipped tutor to simulate.")],
    students: Annotated[int, typer.Option(min=1, help="How many start.")],
    seed: Seed = 0,
    out: Annotated[
        Path | None, typer.Option(help="The dataset folder to write; without it, only the value is reported.")
    ] = None,
    chooser: Annotated[
        str,
        typer.Option(
            "--chooser",
            "--policy",
            help="Who decides: random, students, reference, an action (PS, FWE/tell) or a bundle folder.",
        ),
    ] = "random",
    forced_steps: Annotated[
        bool, typer.Option(help="Also log the steps of PS and WE, which leave no choice.")
    ] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Play a simulated class, write its log, and report the true value of its choices."""
    from preceptor.api import simulation
    from preceptor.core.columns import DATASET_FILES
    from preceptor.core.outputs import check_replaceable
    from preceptor_training.progress import say

    if out is None:
        truth = simulation.true_value(tutor, students, chooser, seed)
    else:
        check_replaceable(out, DATASET_FILES)
        say(f"Simulating {students:,} students of {tutor}")
        log = simulation.simulate(tutor, students, chooser, seed, forced_steps=forced_steps)
        log.save(out)
        (say if as_json else print)(f"Wrote {len(log):,} decisions to {out}")
        truth = log.truth
    print(json.dumps(truth.to_dict()) if as_json else truth.summary())
