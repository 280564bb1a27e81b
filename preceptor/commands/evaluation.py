"""The command that evaluates a policy before it meets a student."""

from pathlib import Path
from typing import Annotated, Literal

import typer

commands = typer.Typer()

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
ReportFolder = Annotated[Path | None, typer.Option(help="A folder for an HTML report and CSV tables.")]


def check_report_folder(out: Path) -> None:
    """Refuse a folder that the report could not replace, before any time is spent on the work."""
    from preceptor.core.outputs import check_replaceable
    from preceptor_training.reports.report import REPORT_FILES

    check_replaceable(out, REPORT_FILES)


@commands.command()
def evaluate(
    bundle: Path,
    dataset: Path,
    against: Annotated[
        Path | None, typer.Option(help="The bundle to beat; by default, whatever made the log.")
    ] = None,
    ids: Annotated[
        Literal["auto", "same", "different"],
        typer.Option(help="Whether an id that training had too is the same student."),
    ] = "auto",
    as_json: AsJson = False,
    out: ReportFolder = None,
) -> None:
    """Estimate from a log whether a policy is better, on students whom it has not seen."""
    import preceptor
    from preceptor_training.progress import say

    if out:
        check_report_folder(out)
    result = preceptor.evaluate(bundle, dataset, against, ids=ids)
    if out:
        say(f"Wrote {result.save(out)}")
    print(result.model_dump_json(indent=1) if as_json else result)
