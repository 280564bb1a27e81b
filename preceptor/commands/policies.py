"""Commands that register tutors and put policies live."""

from pathlib import Path
from typing import Annotated

import typer

from preceptor.commands.listing import print_records

commands = typer.Typer()
commands.add_typer(
    tutors := typer.Typer(no_args_is_help=True), name="tutor", help="Register and list tutors."
)
commands.add_typer(
    policies := typer.Typer(no_args_is_help=True),
    name="policy",
    help="Store, promote and roll back policies.",
)


@tutors.command("add")
def add_tutor(file: Path) -> None:
    """Register a tutor from its TOML file, or add features to one."""
    from preceptor.core.tutor import Tutor
    from preceptor_service.storage.standalone import create_database, operator, transact
    from preceptor_service.tutors import store

    tutor = Tutor.read(file)
    create_database()
    print(transact(store.add_tutor, operator(), tutor))


@tutors.command("list")
def list_tutors() -> None:
    """List the registered tutors."""
    from preceptor_service.storage.standalone import transact
    from preceptor_service.tutors.store import read_tutors

    definitions = [tutor.definition for tutor in transact(read_tutors).values()]
    records = [
        {
            "tutor": tutor.name,
            "reward": tutor.reward,
            "features": len(tutor.features),
            "actions": tutor.describe_actions(),
        }
        for tutor in definitions
    ]
    print_records(records, "No tutors yet")


@policies.command("add")
def add_policy(
    bundle: Path, live: Annotated[bool, typer.Option("--live", help="Also promote it.")] = False
) -> None:
    """Check a bundle and store it, registering its tutors if they are new. Prints its version."""
    from preceptor.core.bundle import Bundle
    from preceptor_service.policies import store
    from preceptor_service.storage.standalone import create_database, operator, transact

    policy = Bundle.read(bundle)
    create_database()
    print(transact(store.add_policy, operator(), policy, live=live))


@policies.command("list")
def list_policies(tutor: Annotated[str | None, typer.Argument()] = None) -> None:
    """List the stored versions."""
    from preceptor_service.policies import store
    from preceptor_service.storage.standalone import transact

    print_records(
        [listing.model_dump() for listing in transact(store.list_policies, tutor)], "No policies yet"
    )


@policies.command()
def promote(tutor: str, version: str) -> None:
    """Make a stored version live for new episodes."""
    from preceptor_service.policies import store
    from preceptor_service.storage.standalone import operator, transact

    print(f"{transact(store.promote, operator(), tutor, version)} is live for {tutor}")


@policies.command()
def rollback(
    tutor: str, version: Annotated[str | None, typer.Argument(help="By default, the live one.")] = None
) -> None:
    """Withdraw a version, from episodes under way too."""
    from preceptor_service.policies import store
    from preceptor_service.storage.standalone import operator, transact

    print(f"{transact(store.roll_back, operator(), tutor, version)} is live for {tutor}")


@policies.command()
def get(version: str, out: Annotated[Path, typer.Option(help="The bundle folder to write.")]) -> None:
    """Write a stored version as a bundle."""
    from preceptor_service.policies import store
    from preceptor_service.storage.standalone import transact

    transact(store.read_bundle, version).write(out)
    print(f"Wrote {version} to {out}")
