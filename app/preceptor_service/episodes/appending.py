"""Commits a batch's rows to the log atomically, and only within a deadline of their timestamps."""

import asyncio
import struct
import time

import psycopg
from sqlalchemy import Connection, insert, text
from sqlalchemy.dialects.postgresql import dialect
from sqlalchemy.exc import IntegrityError
from sqlalchemy.util import await_

from preceptor_service.episodes.log import COLUMNS, Row, as_columns
from preceptor_service.storage import postgres
from preceptor_service.storage.database import Database
from preceptor_service.storage.schema import events

# A batch that has not got the log's write lock within this time is not written, and is planned again.
FRESH_SECONDS = 0.75
# This long after its timestamp, a row has been committed, or its writer holds the write lock, or it will
# never be written. The extra half second covers the time between stamping a row and sending it.
SETTLING_SECONDS = FRESH_SECONDS + 0.5

NAMES = ", ".join(f'"{column.name}"' for column in COLUMNS)
TYPES = [column.type.__visit_name__ for column in COLUMNS]
# An array for each column makes one statement for a batch of any size.
ARRAYS = ", ".join(
    f"unnest(${number}::{type(column.type)().compile(dialect())}[])"
    for number, column in enumerate(COLUMNS, 2)
)
# The clock is read once, after the lock is granted, so every row is written or none. It is also returned.
APPEND = f"""
WITH clock AS MATERIALIZED (SELECT date_part('epoch', clock_timestamp()) AS seconds),
written AS (INSERT INTO events ({NAMES}) SELECT {ARRAYS} WHERE (SELECT seconds < $1::float8 FROM clock))
SELECT seconds FROM clock
""".encode()
WRITERS = text("""
SELECT virtualtransaction FROM pg_locks
WHERE relation = 'events'::regclass AND mode = 'RowExclusiveLock' AND granted AND pid <> pg_backend_pid()
AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
""")


class StaleBatch(Exception):
    """The rows waited too long to be written with the times that they carry."""


class Appender:
    """Appends batches, one at a time. It keeps its own connection, as a pool costs more than the insert."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._connection: postgres.PostgresConnection | None = None
        self._connecting: asyncio.Task[postgres.PostgresConnection] | None = None
        self._clock_offset = 0.0  # a lower bound on the server's clock minus our monotonic clock

    async def append(self, rows: list[Row]) -> bool:
        """Return False if the rows must be planned again, since a constraint refused them or time ran out."""
        fresh_until = time.monotonic() + FRESH_SECONDS
        try:
            if self._database.is_postgres:
                # Every writer inserts in the same order, which prevents deadlock.
                await self._send(sorted(rows), fresh_until)
            else:
                await self._database.with_timeout(_insert, rows, fresh_until)
        except (IntegrityError, psycopg.IntegrityError, StaleBatch):
            return False
        return True

    async def _send(self, rows: list[Row], fresh_until: float) -> None:
        arrays = list(map(postgres.encode_array, TYPES, zip(*rows, strict=True)))
        try:
            async with asyncio.timeout(self._database.timeout):
                if self._connection is None or postgres.is_closed(self._connection):
                    await self._connect()
                # The server checks the deadline, since a stalled server still runs the insert on resuming.
                deadline = fresh_until + self._clock_offset
                written_at = await self._write(deadline, arrays)
        except (psycopg.IntegrityError, psycopg.DataError):
            raise
        except (psycopg.Error, TimeoutError) as error:
            self._disconnect()
            raise self._database.failure(error) from None
        if written_at >= deadline:
            raise StaleBatch

    async def _connect(self) -> None:
        """Connect in a task that outlives the caller's timeout, or a second host would never be tried."""
        self._disconnect()
        if self._connecting is None or (self._connecting.done() and self._connecting.exception()):
            self._connecting = asyncio.create_task(
                postgres.connect(self._database.url, self._database.time_limits)
            )
        await asyncio.wait([self._connecting])
        connecting, self._connecting = self._connecting, None
        self._connection = connecting.result()
        if self._connection.is_direct:
            await postgres.pipeline(self._connection, postgres.Statement(b"PREPARE append AS " + APPEND))
        # An empty insert returns the server's time, which sets the clock offset.
        await self._write(0, [postgres.encode_array(name, []) for name in TYPES])

    async def _write(self, deadline: float, arrays: list[bytes]) -> float:
        """Insert the rows unless the server's clock is past the deadline. Returns what that clock said."""
        assert self._connection is not None
        is_direct, parameters = self._connection.is_direct, [struct.pack("!d", deadline), *arrays]
        append = postgres.Statement(b"append" if is_direct else APPEND, parameters, is_prepared=is_direct)
        *_, result = await postgres.pipeline(self._connection, *self._connection.preamble, append)
        server_time = float(result.get_value(0, 0) or 0)
        self._clock_offset = server_time - time.monotonic()
        return server_time

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.pgconn.finish()
            self._connection = None

    def close(self) -> None:
        self._disconnect()
        if self._connecting is not None:
            self._connecting.cancel()


def wait_for_appends(connection: Connection) -> None:
    """Wait for the transactions that now hold the log's write lock. Call it before writing anything."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        connection.exec_driver_sql("ROLLBACK")
        return
    writers = set(connection.scalars(WRITERS))
    while writers:
        await_(asyncio.sleep(0.02))
        writers &= set(connection.scalars(WRITERS))


def _insert(connection: Connection, rows: list[Row], fresh_until: float) -> None:
    connection.exec_driver_sql("BEGIN IMMEDIATE")
    if time.monotonic() >= fresh_until:
        raise StaleBatch
    connection.execute(insert(events), list(map(as_columns, rows)))
