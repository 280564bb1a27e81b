"""Commands that make a bundle and run it."""

from pathlib import Path
from typing import Annotated, Any

import typer

from preceptor_training.algorithms.registry import ALGORITHMS, RULES

commands = typer.Typer()

NO_EVIDENCE = (
    "Training does not show whether this policy helps students. "
    "To find out, run `preceptor evaluate` on a log of other students."
)

Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="One seed gives one result.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change one of the algorithm's settings."),
]


def parse_assignments(assignments: list[str] | None, option: str = "--set") -> dict[str, str]:
    if malformed := [text for text in assignments or [] if "=" not in text]:
        raise typer.BadParameter(f"{malformed[0]} is not KEY=VALUE", param_hint=option)
    pairs = dict(text.split("=", 1) for text in assignments or [])
    if len(pairs) < len(assignments or []):
        raise typer.BadParameter("a name is given twice", param_hint=option)
    return pairs


@commands.command()
def train(
    algorithm: Annotated[str, typer.Argument(help=", ".join(ALGORITHMS))],
    datasets: Annotated[
        list[Path], typer.Argument(help="Dataset folders; for a fixed rule, a tutor's TOML file.")
    ],
    out: Annotated[Path, typer.Option(help="The bundle folder to write.")],
    seed: Seed = 0,
    assignments: Assignments = None,
) -> None:
    """Learn a policy from datasets, and write it as a bundle."""
    from preceptor.api import policies
    from preceptor.core.bundle import BUNDLE_FILES
    from preceptor.core.outputs import check_replaceable
    from preceptor_training.algorithms.bundling import read_settings

    check_replaceable(out, BUNDLE_FILES)
    settings: dict[str, Any] = parse_assignments(assignments)
    read_settings(algorithm, settings)  # so that `--set seed=1` is refused as an unknown setting
    policy = policies.train(algorithm, datasets, seed, **settings)
    policy.save(out)
    caution = [] if algorithm in RULES else [NO_EVIDENCE]
    print(*policy.summary, *caution, f"Wrote {policy.version} to {out}", sep="\n")


@commands.command()
def predict(
    bundle: Path, dataset: Path, out: Annotated[Path, typer.Option(help="The CSV file to write.")]
) -> None:
    """Give a bundle's probabilities for each row of a dataset, as the service would."""
    from preceptor.api import policies
    from preceptor.core.tables.writing import write_csv

    table = policies.predict(bundle, dataset)
    write_csv(table, out)
    print(f"Wrote {len(table):,} rows to {out}")
