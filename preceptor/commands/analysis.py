"""The command that analyses a classroom study."""

from pathlib import Path
from typing import Annotated

import typer

from preceptor.commands.evaluation import AsJson, ReportFolder
from preceptor.commands.studies import MaxScore
from preceptor.commands.tables import Decimal, Delimiter, Encoding, Sheet

commands = typer.Typer()


@commands.command()
def analyze(
    context: typer.Context,
    file: Annotated[
        Path, typer.Argument(help="A table; or a study's dataset folder, which needs no options.")
    ],
    group: Annotated[str | None, typer.Option(metavar="COL", help="The condition.")] = None,
    outcome: Annotated[
        str | None,
        typer.Option(metavar="COL", help="What to compare; by default, all that the tests and times yield."),
    ] = None,
    covariate: Annotated[
        str | None, typer.Option(metavar="COL", help="A baseline to adjust for, such as the pretest.")
    ] = None,
    classes: Annotated[
        str | None, typer.Option("--class", metavar="COL", help="The class, if whole classes were assigned.")
    ] = None,
    student: Annotated[
        str | None,
        typer.Option(metavar="COL", help="The student's id; or several columns, with commas."),
    ] = None,
    row_per_student: Annotated[
        bool, typer.Option("--row-per-student", help="Every row is a different student.")
    ] = False,
    ignore_classes: Annotated[
        bool,
        typer.Option(
            "--ignore-classes", help="Students were assigned singly, though each class lies in one group."
        ),
    ] = False,
    max_score: MaxScore = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
    out: ReportFolder = None,
) -> None:
    """Compare groups: balance, attrition, ANOVA or ANCOVA, corrected contrasts and effect sizes."""
    from preceptor.api import analysis
    from preceptor_training.progress import say

    options = {key: value for key, value in context.params.items() if key not in ("file", "as_json", "out")}
    result = analysis.analyze(file, **options)
    if out:
        say(f"Wrote {result.save(out)}")
    print(result.model_dump_json(indent=1) if as_json else result.report(brief=True).text())
