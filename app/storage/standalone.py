"""The configured database, for commands that run outside the service."""

import asyncio
import getpass
from collections.abc import Awaitable, Callable
from typing import Concatenate

from sqlalchemy import Connection

from app.errors import Unavailable
from app.settings import Settings
from app.storage.database import Arguments, Database, DatabaseFailed, Result
from app.storage.migrating import migrate

PATIENCE = 60


def with_database(work: Callable[[Database], Awaitable[Result]]) -> Result:
    """Open the database, migrated if it is new or old, for the length of `work`."""

    async def run() -> Result:
        database = Database(Settings.load().database_url, PATIENCE)
        try:
            await database.transact(migrate)
            return await work(database)
        except DatabaseFailed as error:
            raise Unavailable(f"the database in PRECEPTOR_DATABASE_URL failed: {error.cause}") from None
        finally:
            await database.close()

    return asyncio.run(run())


def transact(
    work: Callable[Concatenate[Connection, Arguments], Result],
    *args: Arguments.args,
    **kwargs: Arguments.kwargs,
) -> Result:
    return with_database(lambda database: database.transact(work, *args, **kwargs))


def create_database() -> None:
    """Make the database if there is none. Only the commands that set up a deployment call this."""
    transact(lambda _: None)


def operator() -> str:
    """Who the audit trail names for a command."""
    try:
        return f"cli:{getpass.getuser()}"
    except (KeyError, OSError):  # a container's user may have no name
        return "cli"
