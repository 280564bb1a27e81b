"""Commands for keys, students' rights and the audit trail."""

import json
from typing import Annotated, Literal

import typer

from preceptor.commands.listing import print_records

commands = typer.Typer()
commands.add_typer(
    keys := typer.Typer(no_args_is_help=True), name="key", help="Create, rotate and revoke API keys."
)
commands.add_typer(
    students := typer.Typer(no_args_is_help=True), name="student", help="Consent, erasure and pseudonyms."
)

KeyId = Annotated[str, typer.Argument(metavar="ID", help="As `key list` shows it.")]
Grace = Annotated[int, typer.Option(min=0, max=43_200, help="How long the old key keeps working.")]


@keys.command()
def create(
    role: Annotated[Literal["tutor", "researcher", "monitor", "admin"], typer.Option()],
    tutor: Annotated[str | None, typer.Option(help="Limit the key to this tutor.")] = None,
    label: Annotated[str | None, typer.Option(help="A note of who holds it.")] = None,
) -> None:
    """Print a new key. It cannot be shown again."""
    from preceptor_service.access.keys import create_key
    from preceptor_service.storage.standalone import create_database, operator, transact

    if tutor is None:  # a key for one tutor needs the database that holds that tutor
        create_database()
    print(transact(create_key, operator(), role, tutor, label).key)


@keys.command("list")
def list_keys() -> None:
    """List the keys' ids and rights."""
    from preceptor_service.access.keys import list_keys
    from preceptor_service.storage.standalone import transact

    print_records([key.model_dump() for key in transact(list_keys)], "No keys yet")


@keys.command()
def rotate(key_id: KeyId, grace_minutes: Grace = 0) -> None:
    """Print a new key with the same rights, and revoke the old one."""
    from preceptor_service.access.keys import rotate_key
    from preceptor_service.storage.standalone import operator, transact

    print(transact(rotate_key, operator(), key_id, grace_minutes).key)


@keys.command()
def revoke(key_id: KeyId, grace_minutes: Grace = 0) -> None:
    """End a key, and the students' tokens that were made with it."""
    from preceptor_service.access.keys import revoke_key
    from preceptor_service.storage.standalone import operator, transact

    key = transact(revoke_key, operator(), key_id, grace_minutes)
    print(f"Key {key.id} ends at {key.expires_at:%Y-%m-%dT%H:%M:%SZ}")


@students.command()
def erase(
    student: str,
    pseudonym: Annotated[
        bool, typer.Option("--pseudonym", help="STUDENT is as exports and the audit name them.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Bar the id even if nothing is stored of it.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Delete a student from every tutor, for good, and refuse their later events."""
    from preceptor_service.access.pseudonyms import Pseudonyms
    from preceptor_service.enrolment.student_ids import refuse_rounded
    from preceptor_service.settings import Settings
    from preceptor_service.storage.standalone import operator, transact, with_database
    from preceptor_service.students import erasure

    refuse_rounded([student])
    if not yes:
        typer.confirm(f"Erase {student}? This cannot be undone", abort=True, err=True)
    name = student if pseudonym else transact(Pseudonyms.read).student(student)
    rows = with_database(
        lambda database: erasure.erase(database, Settings.load(), operator(), name, force=force)
    )
    print(f"Deleted {rows:,} rows of the log")


@students.command()
def consent(
    students: list[str],
    given: Annotated[bool, typer.Option("--given/--refused")],
    force: Annotated[
        bool, typer.Option("--force", help="Accept a refusal for an id that matches nobody yet.")
    ] = False,
) -> None:
    """Record consent. A student who refuses is still served, and is left out of exports and retraining."""
    from preceptor_service.enrolment.consent import require_matched_refusals, submit_consent
    from preceptor_service.enrolment.student_ids import with_suggestion
    from preceptor_service.storage.standalone import operator, transact

    answers = dict.fromkeys(students, given)
    unknown = transact(submit_consent, operator(), answers)
    if not force:
        require_matched_refusals(answers, unknown)
    print(f"Recorded for {len(answers)} students")
    if unknown:
        names = ", ".join(with_suggestion(name, known) for name, known in unknown.items())
        print(f"In no log or roster yet, so check their spelling and letter case: {names}")


@students.command()
def pseudonym(students: list[str]) -> None:
    """Show the names that these students have in exports."""
    from preceptor_service.access.pseudonyms import Pseudonyms
    from preceptor_service.enrolment.student_ids import refuse_rounded
    from preceptor_service.storage.standalone import transact

    refuse_rounded(students)
    pseudonyms = transact(Pseudonyms.read)
    print_records([{"student": name, "pseudonym": pseudonyms.student(name)} for name in students], "")


@commands.command()
def audit(last: Annotated[int, typer.Option(min=1, max=10**9)] = 50) -> None:
    """Show the latest administrative actions and exports."""
    from preceptor_service.storage.audit import read_audit
    from preceptor_service.storage.standalone import transact

    records = [
        record.model_dump() | {"detail": json.dumps(record.detail)} for record in transact(read_audit, last)
    ]
    print_records(records, "Nothing yet")
