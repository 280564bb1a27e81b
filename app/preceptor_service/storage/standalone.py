"""Opens the configured database for commands that run outside the service."""

import asyncio
import getpass
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Concatenate

from sqlalchemy import Connection, inspect

from preceptor.core.errors import NotFound, Unavailable
from preceptor_service.settings import Settings
from preceptor_service.storage.database import Arguments, Database, DatabaseFailed, Result
from preceptor_service.storage.migrating import migrate
from preceptor_service.storage.schema import deployment

TIMEOUT_SECONDS = 60


def with_database(work: Callable[[Database], Awaitable[Result]], *, create: bool = False) -> Result:
    """Open the database, migrated if it is old, for the length of `work`. It must exist, unless `create`."""
    url = Settings.load().database_url
    file = Path(url.removeprefix("sqlite:///")).absolute() if url.startswith("sqlite") else None
    place = f"at {file}" if file else "in PRECEPTOR_DATABASE_URL"
    missing = NotFound(
        f"there is no Preceptor database {place}. Run this where the service runs, or set "
        "PRECEPTOR_DATABASE_URL to its database; `preceptor migrate` makes a new one"
    )
    if file and not (create or file.exists()):  # connecting would make the file
        raise missing

    async def run() -> Result:
        database = Database(url, TIMEOUT_SECONDS)
        try:
            is_new = not await database.transact(_is_set_up)
            if is_new and not create:
                raise missing
            await database.transact(migrate)
            if is_new:
                print(f"Created a new database {place}", file=sys.stderr)
            return await work(database)
        except DatabaseFailed as error:
            raise Unavailable(f"the database in PRECEPTOR_DATABASE_URL failed: {error.cause}") from None
        finally:
            await database.close()

    return asyncio.run(run())


def _is_set_up(connection: Connection) -> bool:
    return inspect(connection).has_table(deployment.name)


def transact(
    work: Callable[Concatenate[Connection, Arguments], Result],
    *args: Arguments.args,
    **kwargs: Arguments.kwargs,
) -> Result:
    """Run `work` as one transaction on the configured database."""
    return with_database(lambda database: database.transact(work, *args, **kwargs))


def create_database() -> None:
    """Make the database if there is none. Only the commands that set up a deployment call this."""
    with_database(lambda _: asyncio.sleep(0), create=True)


def operator() -> str:
    """Return the name that the audit trail gives to the user who runs a command."""
    try:
        return f"cli:{getpass.getuser()}"
    except (KeyError, OSError):  # a container's user may have no name
        return "cli"
