"""Connects to Postgres or SQLite. SQL is written once, as plain functions of a connection."""

import asyncio
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import asyncpg
from sqlalchemy import Connection, Executable, event, exc
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from app.errors import Unavailable

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# asyncpg raises the last between a server's word that it is shutting down and the connection's end.
ASYNCPG_FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
FAILURES = (OSError, exc.DBAPIError, exc.TimeoutError, *ASYNCPG_FAILURES)


class Database:
    def __init__(self, url: str, timeout: float) -> None:
        self.url, self.timeout = url, timeout
        self.is_postgres = not url.startswith("sqlite")
        self.engine = self._postgres() if self.is_postgres else _sqlite(Path(url.removeprefix("sqlite:///")))
        # Postgres commits a lone statement as one transaction, which saves two round trips.
        self._prompt = self._postgres(isolation_level="AUTOCOMMIT") if self.is_postgres else self.engine

    async def transact(
        self,
        work: Callable[Concatenate[Connection, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Run `work` as one transaction, however long it takes."""
        return await _run(self.engine, work, *args, **kwargs)

    async def promptly(self, work: Callable[..., Result], *args: Any, atomic: bool = False) -> Result:
        """Run `work` or fail within the timeout. Unless `atomic`, it may write in one statement only."""
        task = asyncio.ensure_future(_run(self.engine if atomic else self._prompt, work, *args))
        # Cancelling waits on the server, which may be hung, so the task is left to end by itself.
        await asyncio.wait([task], timeout=self.timeout)
        if task.done():
            return task.result()
        task.cancel()
        task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
        raise Unavailable("the database did not answer in time")

    async def connect(self) -> Any:
        """A bare connection to Postgres. asyncpg reads the URL, so sslmode and the like work."""
        connection = await asyncpg.connect(self.url, timeout=5)
        # A plan is cached for the connection's life, and one made while the log was tiny would scan it all.
        await connection.execute("SET enable_seqscan = off; SET jit = off")
        return connection

    async def _connect_pooled(self) -> Any:
        connection = await self.connect()
        # A join that was planned once, on a tiny log, would read all of an index instead.
        await connection.execute("SET plan_cache_mode = force_custom_plan")
        return connection

    def _postgres(self, **options: Any) -> AsyncEngine:
        return create_async_engine(
            "postgresql+asyncpg://", async_creator=self._connect_pooled, hide_parameters=True, **options
        )

    async def close(self) -> None:
        await self.engine.dispose()
        await self._prompt.dispose()


def in_pages(connection: Connection, query: Executable, size: int = 250) -> Iterator[Any]:
    """A query's rows. Work on a connection runs on the event loop, and gives way to others between pages."""
    for page in connection.execute(query.execution_options(yield_per=size)).partitions():
        yield from page


class DatabaseFailed(Unavailable):
    """Callers over HTTP are not told the cause, which may name hosts and accounts."""

    def __init__(self, cause: Exception) -> None:
        super().__init__("the database is unavailable")
        self.cause = str(getattr(cause, "orig", None) or cause) or type(cause).__name__


async def _run(engine: AsyncEngine, work: Callable[..., Result], *args: Any, **kwargs: Any) -> Result:
    try:
        async with engine.begin() as connection:
            return await connection.run_sync(work, *args, **kwargs)
    except (exc.IntegrityError, exc.DataError, exc.ProgrammingError):
        raise
    except FAILURES as error:
        if isinstance(error, OSError) and (error.filename or isinstance(error, BrokenPipeError)):
            raise  # the work's own file, not the database
        raise DatabaseFailed(error) from None


def _sqlite(path: Path) -> AsyncEngine:
    if not path.exists():
        path.touch(mode=0o600)
    engine = create_async_engine(
        f"sqlite+aiosqlite:///{path}", connect_args={"timeout": 30}, hide_parameters=True
    )

    @event.listens_for(engine.sync_engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        cursor = connection.cursor()
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
            cursor.execute(f"PRAGMA {pragma}")
        cursor.close()

    return engine
