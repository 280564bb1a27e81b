"""The command that analyses a classroom study."""

from pathlib import Path
from typing import Annotated

import typer

from preceptor.commands.evaluation import AsJson, ReportFolder
from preceptor.commands.studies import MaxScore

commands = typer.Typer()


@commands.command()
def analyze(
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
    max_score: MaxScore = 1,
    as_json: AsJson = False,
    out: ReportFolder = None,
) -> None:
    """Compare groups: balance, attrition, ANOVA or ANCOVA, corrected contrasts and effect sizes."""
    from training.analysis import analysis
    from training.analysis.report import analysis_report, brief
    from training.progress import say

    design = analysis.read_design(file, group, outcome, covariate, classes, max_score)
    result = analysis.analyze(design)
    report = analysis_report(result, design)
    if out:
        say(f"Wrote {report.write(out)}")
    print(result.model_dump_json(indent=1) if as_json else brief(report, result).text())
