"""The command that turns a user's log into a dataset."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from preceptor.commands.tables import Decimal, Delimiter, Encoding, Sheet

commands = typer.Typer()


def column(meaning: str) -> Any:
    return typer.Option(metavar="COL", help=meaning)


def names(meaning: str) -> Any:
    return typer.Option(metavar="A,B", help=meaning)


@commands.command("import")
def import_log(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="CSV, TSV, Excel, Parquet or JSON Lines.")],
    out: Annotated[Path, typer.Option(help="The dataset folder to write.")],
    name: Annotated[str | None, typer.Option(help="The tutor's name, unless --tutor gives it.")] = None,
    tutor: Annotated[Path | None, typer.Option(help="A TOML file that fixes actions and features.")] = None,
    student: Annotated[str | None, column("The student's id.")] = None,
    action: Annotated[str | None, column("What the student was shown.")] = None,
    state: Annotated[
        Literal["before", "after"] | None,
        typer.Option(help="Whether a row's features were recorded before or after its action."),
    ] = None,
    features: Annotated[
        list[str] | None,
        names("The columns known before each decision: names, or patterns such as 'Prior*'."),
    ] = None,
    ignore: Annotated[list[str] | None, names("Columns to leave out: names or patterns.")] = None,
    keep: Annotated[
        list[str] | None, names("Features that you vouch for, though they look like ids or outcomes.")
    ] = None,
    level: Annotated[str | None, column("problem or step, in a two-level log.")] = None,
    problem: Annotated[str | None, column("The problem's id; forced problems are found by it.")] = None,
    episode: Annotated[str | None, column("Which pass through the tutor.")] = None,
    cohort: Annotated[str | None, column("The semester or class.")] = None,
    condition: Annotated[str | None, column("The study condition.")] = None,
    at: Annotated[str | None, column("When; each student's rows are ordered by it.")] = None,
    order: Annotated[str | None, column("A counter that orders each student's rows, or breaks ties.")] = None,
    repeats: Annotated[
        Literal["drop", "keep"] | None, typer.Option(help="What to do with rows that repeat an earlier one.")
    ] = None,
    chosen_by: Annotated[str | None, column("policy, student or tutor.")] = None,
    allowed: Annotated[str | None, column("The actions that were allowed, joined by |.")] = None,
    probability: Annotated[str | None, column("The chance that the chooser had of this action.")] = None,
    policy: Annotated[str | None, column("The version of the policy that chose.")] = None,
    reward: Annotated[str | None, column("The reward that followed the decision.")] = None,
    result_correct: Annotated[str | None, column("Whether the student then answered correctly.")] = None,
    result_seconds: Annotated[str | None, column("How long the student then took.")] = None,
    pretest: Annotated[str | None, column("The score before training.")] = None,
    posttest: Annotated[str | None, column("The score after training.")] = None,
    named_posttest: Annotated[
        list[str] | None, typer.Option(metavar="NAME=COL", help="A further posttest, such as isomorphic=iso.")
    ] = None,
    training_minutes: Annotated[str | None, column("The student's whole time in training.")] = None,
    finished: Annotated[str | None, column("Whether the student finished.")] = None,
    max_score: Annotated[float | None, typer.Option(help="The tests' full marks, if not 1.")] = None,
    reward_kind: Annotated[
        Literal["nlg", "learning_efficiency", "logged"] | None,
        typer.Option(help="By default nlg where both tests are given, or else the logged reward."),
    ] = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    steps: Annotated[
        bool,
        typer.Option(
            "--steps",
            help="The rows are raw steps, and --action is elicit or tell. Each flag below implies it.",
        ),
    ] = False,
    problem_action: Annotated[str | None, column("The action of the step's problem, such as PS.")] = None,
    problem_chosen_by: Annotated[str | None, column("Who chose that action.")] = None,
    problem_probability: Annotated[str | None, column("The chance of that action.")] = None,
    skills: Annotated[str | None, column("The step's skills, joined by | or ~~.")] = None,
    skill_separator: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="What joins a step's skills; '' if a cell is one skill."),
    ] = None,
    correct: Annotated[str | None, column("Whether the first attempt at the step was right.")] = None,
    hints: Annotated[str | None, column("How many hints the step took.")] = None,
    seconds: Annotated[str | None, column("How long the step took.")] = None,
) -> None:
    """Turn a tutor's log into a dataset. A column that has a flag's own name needs no flag."""
    from preceptor.api.datasets import from_file
    from preceptor.core.columns import DATASET_FILES
    from preceptor.core.outputs import check_replaceable
    from preceptor_training.importing.request import Ambiguous

    check_replaceable(out, DATASET_FILES)
    options = {key: value for key, value in context.params.items() if key not in ("file", "out")}
    tests = (assignment.partition("=") for assignment in named_posttest or [])
    options |= {"features": features, "named_posttest": {test: source or test for test, _, source in tests}}
    try:
        dataset = from_file(file, **options)
    except Ambiguous as error:
        raise Ambiguous(error.question, error.choices, lambda how: _command(context.params | how)) from None
    dataset.save(out)
    print(dataset.summary(), f"Wrote {out}", sep="\n")


def _command(options: dict[str, Any]) -> str:
    """Return the command that has these options, quoted for a POSIX shell."""
    file = str(options.pop("file"))
    words = ["preceptor", "import", f"./{file}" if file.startswith("-") else file]
    for name, value in options.items():
        if isinstance(value, list):
            # A name with a comma in it is told from a list by having a flag to itself.
            apart = [one for one in value if "," in one]
            together = ",".join(one for one in value if one not in apart)
            value = (together, *apart) if together or not apart else tuple(apart)
        flag = "--" + name.replace("_", "-")
        for one in value if isinstance(value, tuple) else [value]:
            if one is not None and one is not False:
                words += [flag] if one is True else [flag, str(one)]
    return shlex.join(words)
