"""Commands that run a classroom study."""

import re
import time
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

import typer

from preceptor.commands.learning import parse_assignments
from preceptor.commands.listing import print_records
from preceptor.commands.tables import Decimal, Delimiter, Encoding, Sheet

commands = typer.Typer()
commands.add_typer(studies := typer.Typer(no_args_is_help=True), name="study", help="Run a randomised study.")

Column = Annotated[str | None, typer.Option(metavar="COL")]
MaxScore = Annotated[
    float | None, typer.Option(help="What the marks are out of; by default what the file says, or 1.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would happen, and store nothing.")]


@studies.command("open")
def open_study(
    name: str,
    tutor: Annotated[str, typer.Option()],
    condition: Annotated[list[str], typer.Option(metavar="NAME=VERSION", help="Give it twice or more.")],
    unit: Annotated[Literal["student", "class"], typer.Option(help="A class is a cohort.")] = "student",
    consent: Annotated[
        Literal["required", "assumed"],
        typer.Option(help="If required, no answer keeps a student out of exports."),
    ] = "required",
    cut: Annotated[
        list[float] | None, typer.Option(help="Between pretest strata; by default 0.4, 0.6, 0.8.")
    ] = None,
) -> None:
    """Start assigning students to conditions, at their first decision or from a roster."""
    from preceptor_service.enrolment.design import Design
    from preceptor_service.storage.standalone import operator, transact
    from preceptor_service.studies import opening

    conditions = parse_assignments(condition, "--condition")
    design = {"name": name, "tutor": tutor, "conditions": conditions, "unit": unit, "consent": consent}
    transact(opening.open_study, operator(), Design.model_validate(design | ({"cuts": cut} if cut else {})))
    time.sleep(opening.NOTICE_SECONDS)
    print(f"Study {name} is open")
    if consent == "required":
        print(
            "Its students are left out of exports until a roster or `student consent` records their consent"
        )


@studies.command()
def assign(
    name: str,
    roster: Path,
    student: Column = None,
    cohort: Column = None,
    pretest: Column = None,
    consent: Annotated[str | None, typer.Option(metavar="COL", help="Give '' if no column holds it.")] = None,
    max_score: MaxScore = None,
    dry_run: DryRun = False,
    force: Annotated[
        bool,
        typer.Option("--force", help="Take the ids and answers as written, though the records cast doubt."),
    ] = False,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
) -> None:
    """Assign a roster. Columns called student, cohort, pretest and consent need no option."""
    from preceptor.core.tables.read_options import ReadOptions
    from preceptor_service.storage.standalone import operator, transact
    from preceptor_service.studies.rosters import Roster, assign_roster
    from preceptor_service.studies.sheets import read_roster

    named = {"student": student, "cohort": cohort, "pretest": pretest, "consent": consent}
    students = read_roster(roster, named, max_score, ReadOptions(encoding, delimiter, decimal, sheet))
    placements = transact(
        assign_roster, operator(), Roster(study=name, students=students, dry_run=dry_run, force=force)
    )
    print_records(
        [row.model_dump() | at.model_dump() for row, at in zip(students, placements, strict=True)], ""
    )
    for field in ("cohort", "pretest", "consent"):
        if all(getattr(row, field) is None for row in students):
            print(f"The roster gave no {field}; if it has such a column, name it with --{field}")
    counts = Counter(placement.condition or "unassigned" for placement in placements)
    print(
        "Would assign" if dry_run else "Assigned", ", ".join(f"{c}: {n}" for c, n in sorted(counts.items()))
    )


@studies.command("list")
def list_studies() -> None:
    """Show each study's counts and deviations."""
    from preceptor_service.storage.standalone import transact
    from preceptor_service.studies.progress import all_progress

    found = transact(all_progress)
    records = [
        {"study": study.name, "tutor": study.tutor, "state": "closed" if study.closed_at else "open"}
        | {"condition": condition, "policy": study.conditions[condition], **counts.model_dump()}
        for study in found
        for condition, counts in study.counts.items()
    ]
    print_records(records, "No studies yet")
    for study in found:
        for deviation in study.deviations:
            print(f"Deviation in {study.name}: {deviation}")


@studies.command()
def close(name: str) -> None:
    """Stop assigning. Episodes under way stay in their conditions."""
    from preceptor_service.storage.standalone import operator, transact
    from preceptor_service.studies.opening import close_study

    transact(close_study, operator(), name)
    print(f"Study {name} is closed")


@commands.command()
def scores(
    tutor: str,
    file: Path,
    student: Column = None,
    episode: Column = None,
    pretest: Column = None,
    posttest: Column = None,
    named: Annotated[list[str] | None, typer.Option(metavar="NAME=COL", help="A further posttest.")] = None,
    max_score: MaxScore = None,
    dry_run: DryRun = False,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
) -> None:
    """Load test scores that were graded offline. An empty cell or EX is no score, never zero."""
    from preceptor.core.columns import NAMED_POSTTEST
    from preceptor.core.errors import some
    from preceptor.core.tables.read_options import ReadOptions
    from preceptor_service.episodes.messages import TEST_NAME
    from preceptor_service.storage.standalone import operator, transact, with_database
    from preceptor_service.studies.scores import log_scores, match_scores
    from preceptor_service.studies.sheets import read_scores

    further = parse_assignments(named, "--named")
    if odd := [name for name in further if not re.match(TEST_NAME, name)]:
        raise typer.BadParameter(f"{odd[0]!r} may hold only letters, digits, _ and -", param_hint="--named")
    tests = {"pretest": pretest, "posttest": posttest} | {NAMED_POSTTEST + n: c for n, c in further.items()}
    options = ReadOptions(encoding, delimiter, decimal, sheet)
    graded = read_scores(
        file, student, episode, {test: c for test, c in tests.items() if c}, max_score, options
    )
    entries, unchanged, unmatched, ungraded, among_several = transact(match_scores, tutor, graded)
    for name, reason in unmatched:
        print(f"Unmatched: {name} ({reason})")
    if among_several:
        print(
            f"Browsers opened several episodes for {some(among_several, 20)}. "
            "Each score goes to the first, unless --episode names another"
        )
    print(f"Matched {len(graded) - len(unmatched)} of {len(graded)} rows")
    print(f"{ungraded} students in the log are not on the sheet")
    if not dry_run:
        with_database(lambda database: log_scores(database, operator(), entries))
    print(f"{'Would load' if dry_run else 'Loaded'} {len(entries)} scores; {unchanged} were there already")
