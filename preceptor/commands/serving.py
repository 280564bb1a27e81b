"""Commands that run the service and read its log."""

from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()


@commands.command()
def serve(
    host: str = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    workers: Annotated[int, typer.Option(min=1, max=64)] = 1,
) -> None:
    """Run the service. Its API is described at /docs."""
    from preceptor_service import server

    server.serve(host, port, workers)


@commands.command()
def migrate() -> None:
    """Create or upgrade the database."""
    from preceptor_service.storage import migrating
    from preceptor_service.storage.standalone import create_database, transact

    create_database()
    print(f"The database is at schema {transact(migrating.migrate)}")


@commands.command()
def carry_over(
    replaced: Annotated[
        str, typer.Argument(help="A SQLite file, or a database on the same Postgres server.")
    ],
) -> None:
    """After a restore, take the erasures, consents, keys, policies and studies from the replaced database."""
    from preceptor_service import recovery
    from preceptor_service.storage.standalone import operator, with_database

    counts = with_database(lambda database: recovery.carry_over(database, operator(), replaced))
    if counts is None:
        print(f"{replaced} belongs to another deployment, so it has nothing to carry over")
    else:
        listed = ", ".join(f"{table} {count:,}" for table, count in counts.items())
        print(f"Rows carried over: {listed or 'none'}")


@commands.command()
def export(
    tutor: str,
    out: Annotated[Path, typer.Option(help="The dataset folder to write.")],
    since: Annotated[str | None, typer.Option(help="Episodes that began at this time or later.")] = None,
    until: Annotated[str | None, typer.Option(help="Episodes that began before this time.")] = None,
    cohort: str | None = None,
    policy: Annotated[
        str | None, typer.Option(help="Episodes in which this version made a decision.")
    ] = None,
    study: str | None = None,
    finished: Annotated[bool | None, typer.Option("--finished/--unfinished")] = None,
    as_of: Annotated[str | None, typer.Option(help="Only what had been received by this time.")] = None,
) -> None:
    """Write a tutor's log as a dataset. Times are ISO 8601, in UTC unless they name a zone."""
    from preceptor_service.storage.standalone import operator, transact
    from preceptor_service.trajectories.exports import export_dataset
    from preceptor_service.trajectories.selection import Selection, begin_export, withheld_notice

    filters = {"since": since, "until": until, "cohort": cohort, "policy": policy, "study": study}
    selection = Selection.model_validate({"tutor": tutor, "finished": finished, "as_of": as_of, **filters})
    selection = transact(begin_export, operator(), selection)
    typer.echo(transact(withheld_notice, tutor), err=True, nl=False)
    rows = transact(export_dataset, selection, out)
    print(f"Wrote {rows:,} decisions to {out}, as of {selection.as_of:%Y-%m-%dT%H:%M:%S.%fZ}")
