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
    import pandas as pd

    from preceptor.core.bundle import MANIFEST_FILE, Bundle
    from preceptor.core.columns import DATASET_FILES
    from preceptor.core.outputs import check_replaceable
    from preceptor_training.data.folder import write_dataset
    from preceptor_training.progress import say
    from preceptor_training.simulation.choosers import make_chooser, named
    from preceptor_training.simulation.playing import log_class, true_values
    from preceptor_training.simulation.tutors import WORLDS
    from preceptor_training.simulation.valuing import describe, summarise

    world, folder = WORLDS[tutor], Path(chooser)
    # A bundle called "random" is meant as a bundle, but a dataset called "students" is not.
    is_bundle = (folder / MANIFEST_FILE).exists() or (folder.exists() and chooser not in named(world.tutor))
    who = make_chooser(Bundle.read(folder) if is_bundle else chooser, world.tutor)
    if out is None:
        values = true_values(world, who, students, seed)
    else:
        check_replaceable(out, DATASET_FILES)
        say(f"Simulating {students:,} students of {tutor}")
        table, features, values = log_class(world, students, seed, who, forced_steps)
        columns = pd.DataFrame(features, columns=list(world.tutor.features), copy=False)
        write_dataset(world.tutor, pd.concat([table, columns], axis=1), out)
        (say if as_json else print)(f"Wrote {len(table):,} decisions to {out}")
    summary = summarise(world, values, seed)
    print(json.dumps(summary) if as_json else describe(summary, world.tutor.reward))
