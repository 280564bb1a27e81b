"""Runs transactions on Postgres or SQLite. SQL is written once, as plain functions of a connection."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from typing import Any, Concatenate, ParamSpec, TypeVar

import psycopg
from sqlalchemy import Connection, Executable, exc
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from preceptor.core.errors import Unavailable
from preceptor_service.storage import postgres, sqlite

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

LOCK_SECONDS = 60  # how long work that has no timeout waits for a lock
NO_ANSWER = "it did not answer in time"


class DatabaseFailed(Unavailable):
    """An outage. Callers over HTTP are not told its cause, which may name hosts and accounts."""

    def __init__(self, cause: str) -> None:
        super().__init__("the database is unavailable")
        self.cause = cause


class Database:
    """Runs functions of a connection as transactions, and turns an outage into `DatabaseFailed`."""

    def __init__(self, url: str, timeout: float, on_failure: Callable[[str], None] = lambda _: None) -> None:
        self.url, self.timeout, self._on_failure = url, timeout, on_failure
        self.is_postgres = not url.startswith("sqlite")
        # The database gives up before its caller does, so that it says why and no statement is left running.
        self.time_limits = postgres.time_limits(0.8 * timeout, 0.9 * timeout)
        # There are two pools, so that long work cannot take the connections that decisions need.
        if self.is_postgres:
            self._long_pool = postgres.create_engine(url, postgres.time_limits(LOCK_SECONDS))
            self._short_pool = postgres.create_engine(url, self.time_limits)
        else:
            self._long_pool = sqlite.create_engine(url, LOCK_SECONDS)
            self._short_pool = sqlite.create_engine(url, 0.8 * timeout)
        self._running: set[asyncio.Task[Any]] = set()

    async def transact(
        self,
        work: Callable[Concatenate[Connection, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Run `work` as one transaction, however long it takes."""
        async with self._transaction(self._long_pool, atomic=True) as connection:
            return await connection.run_sync(work, *args, **kwargs)

    async def with_timeout(self, work: Callable[..., Result], *args: Any, atomic: bool = False) -> Result:
        """Run `work` or fail within the timeout. Unless `atomic`, it may write in one statement only."""
        deadline = asyncio.get_running_loop().time() + self.timeout

        async def run() -> Result:
            async with self._transaction(self._short_pool, atomic, deadline) as connection:
                return await connection.run_sync(work, *args)

        # A late task is left to end by itself, so a connection that was slow to open serves the next caller.
        self._running.add(task := asyncio.create_task(run()))
        task.add_done_callback(self._forget)
        await asyncio.wait([task], timeout=self.timeout)
        if not task.done():
            raise self.failure(TimeoutError())
        return task.result()

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._running.remove(task)
        if not task.cancelled():
            task.exception()  # or asyncio would log the failure of a task that nobody waits for

    @asynccontextmanager
    async def _transaction(
        self, engine: AsyncEngine, atomic: bool, deadline: float | None = None
    ) -> AsyncIterator[AsyncConnection]:
        loop, abort_timer = asyncio.get_running_loop(), None

        def is_late() -> bool:
            return deadline is not None and loop.time() >= deadline

        try:
            async with engine.connect() as connection:
                if is_late():
                    raise exc.TimeoutError
                driver: Any = connection.sync_connection.connection.driver_connection  # type: ignore[union-attr]
                if deadline and self.is_postgres:
                    abort_timer = loop.call_at(deadline, postgres.abort, driver)
                try:
                    # Postgres commits a lone statement as one transaction, which saves two round trips.
                    if self.is_postgres and (atomic or driver.preamble):
                        await postgres.pipeline(driver, postgres.Statement(b"BEGIN"), *driver.preamble)
                        await connection.begin()
                    yield connection
                    if is_late():
                        raise exc.TimeoutError
                    await connection.commit()
                except BaseException as error:
                    # After a failover, the next connection may find a server that works.
                    if is_outage(error) or not isinstance(error, Exception):
                        await connection.invalidate()
                    raise
                finally:
                    if abort_timer:
                        abort_timer.cancel()
        except Exception as error:
            if not is_outage(error):
                raise
            raise self.failure(TimeoutError() if abort_timer and is_late() else error) from None

    def failure(self, error: Exception) -> DatabaseFailed:
        """Report an outage's cause, and make the error to raise for it."""
        error = getattr(error, "orig", None) or error
        # Postgres's full text may quote a row.
        summary = error.diag.message_primary if isinstance(error, psycopg.Error) else None
        cause = summary or " ".join(str(error).split())
        if isinstance(error, TimeoutError | exc.TimeoutError):
            cause = NO_ANSWER
        self._on_failure(cause)
        return DatabaseFailed(cause)

    async def close(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
        await self._long_pool.dispose()
        await self._short_pool.dispose()


def is_outage(error: BaseException) -> bool:
    """Whether the database is at fault, and not the statement or the work's own code."""
    if isinstance(getattr(error, "orig", error), psycopg.errors.InsufficientPrivilege):
        return True
    faulty_statement = (
        *(exc.IntegrityError, exc.DataError, exc.ProgrammingError),
        *(psycopg.IntegrityError, psycopg.DataError, psycopg.ProgrammingError),
    )
    from_database = (exc.DBAPIError, exc.TimeoutError, psycopg.Error)
    return isinstance(error, from_database) and not isinstance(error, faulty_statement)


def in_pages(connection: Connection, query: Executable, size: int = 250) -> Iterator[Any]:
    """Yield a query's rows a page at a time, so that the event loop serves other requests in between."""
    for page in connection.execute(query.execution_options(yield_per=size)).partitions():
        yield from page
