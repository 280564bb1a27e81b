"""Connections to Postgres. libpq reads the URL, so its parameters mean what Postgres's manual says.

A pooler such as PgBouncer may give each transaction to another session, and share that session with other
programs. So settings and prepared statements outlive a transaction only on a direct connection.
"""

import asyncio
import os
import socket
import ssl
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import event, exc
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

CONNECT_SECONDS = 5
Result = pq.abc.PGresult
# For each type's name, its OID and its binary form.
CODECS: dict[str, tuple[int, Callable[[Any], bytes]]] = {
    "boolean": (16, struct.Struct("?").pack),
    "large_binary": (17, bytes),
    "big_integer": (20, struct.Struct("!q").pack),
    "integer": (23, struct.Struct("!i").pack),
    "text": (25, str.encode),
    "double": (701, struct.Struct("!d").pack),
}
# A foreign key's check is planned once a session, and a plan made while the log was tiny would scan it all.
PLANNER = {"enable_seqscan": "off", "jit": "off", "cursor_tuple_fraction": "1"}


class Statement(NamedTuple):
    sql: bytes  # or the name of a prepared statement
    parameters: Sequence[bytes] = ()  # in Postgres's binary format
    is_prepared: bool = False


class Cursor(psycopg.AsyncCursor[Any]):
    @property
    def description(self) -> Any:
        """Describe only names and types, since psycopg's full description is a large part of a short read."""
        if (result := self.pgresult) is None or not result.nfields:
            return None
        return [((result.fname(n) or b"").decode(), result.ftype(n)) for n in range(result.nfields)]


class PostgresConnection(psycopg.AsyncConnection[Any]):
    is_direct: bool  # false behind a pooler
    preamble: list[Statement]  # what each transaction must start with


async def connect(url: str, settings: dict[str, str]) -> PostgresConnection:
    """Open a connection. The URL and libpq's environment variables overrule the defaults here."""
    given = conninfo_to_dict(url)
    defaults = {"fallback_application_name": "preceptor", "tcp_user_timeout": "15000"}
    if "PGCONNECT_TIMEOUT" not in os.environ:
        defaults["connect_timeout"] = str(CONNECT_SECONDS)
    if "," in str(given.get("host", "")) and "PGTARGETSESSIONATTRS" not in os.environ:
        defaults["target_session_attrs"] = "read-write"
    if given.get("sslrootcert", os.environ.get("PGSSLROOTCERT")) == "system":
        _use_system_certificates()
    options: dict[str, Any] = defaults | given | {"client_encoding": "UTF8"}
    connection = await PostgresConnection.connect(
        autocommit=True, prepare_threshold=None, cursor_factory=Cursor, **options
    )
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            await _configure(connection, PLANNER | settings)
    except BaseException as error:
        await connection.close()
        if isinstance(error, TimeoutError):
            raise psycopg.errors.ConnectionTimeout("it accepts connections, but does not answer") from None
        raise
    return connection


async def _configure(connection: PostgresConnection, settings: dict[str, str]) -> None:
    # A pooler greets its clients with a made-up process id, since it must route their cancellations.
    (session,) = await pipeline(connection, Statement(b"SELECT pg_backend_pid()"))
    connection.is_direct = session.get_value(0, 0) == b"%d" % connection.info.backend_pid
    calls = (
        f"set_config('{name}', '{value}', {not connection.is_direct})" for name, value in settings.items()
    )
    connection.preamble = [Statement(f"SELECT {', '.join(calls)}".encode())]
    if connection.is_direct:
        await pipeline(connection, connection.preamble.pop())
        connection.prepare_threshold = 1


def _use_system_certificates() -> None:
    """Tell the OpenSSL in psycopg's wheel where the system's certificates are, which only Python's knows."""
    paths = ssl.get_default_verify_paths()
    for variable, path in (("SSL_CERT_FILE", paths.cafile), ("SSL_CERT_DIR", paths.capath)):
        if path:
            os.environ.setdefault(variable, path)


def create_engine(url: str, settings: dict[str, str]) -> AsyncEngine:
    """Create a pool whose connections are in autocommit mode until BEGIN is sent."""
    # A join that was planned once, on a tiny log, would read all of an index later.
    settings = settings | {"plan_cache_mode": "force_custom_plan"}
    engine = create_async_engine(
        "postgresql+psycopg://",
        async_creator=lambda: connect(url, settings),
        isolation_level="AUTOCOMMIT",
        hide_parameters=True,
        use_native_hstore=False,
    )

    @event.listens_for(engine.sync_engine, "checkout")
    def replace_if_closed(connection: Any, *_: Any) -> None:
        if is_closed(connection.driver_connection):
            raise exc.DisconnectionError

    return engine


def time_limits(lock_seconds: float, statement_seconds: float = 0) -> dict[str, str]:
    """Return Postgres's settings for these limits. Zero seconds means no limit."""
    limits = {
        "lock_timeout": lock_seconds,
        "statement_timeout": statement_seconds,
        # A worker that hangs or loses its network must not keep its locks.
        "idle_in_transaction_session_timeout": statement_seconds and statement_seconds + 5,
    }
    return {name: f"{seconds * 1000:.0f}" for name, seconds in limits.items()}


def encode_array(type_name: str, values: Sequence[Any]) -> bytes:
    """Encode a one-dimensional array in Postgres's binary format."""
    oid, encode = CODECS[type_name]
    # Half of a batch's columns hold one value throughout, which is then encoded once.
    repeats = len(values) if values and values[0] == values[-1] and len(set(values)) == 1 else 1
    items = [
        b"\xff" * 4 if value is None else len(item := encode(value)).to_bytes(4) + item
        for value in values[::repeats]
    ]
    return struct.pack("!5i", 1, 1, oid, len(values), 1) + b"".join(items) * repeats


def is_closed(connection: PostgresConnection) -> bool:
    """Whether the server has ended this idle connection. It takes no round trip."""
    with suppress(psycopg.OperationalError):
        connection.pgconn.consume_input()  # the server's last message
        connection.pgconn.consume_input()  # the end of the stream
    return connection.closed


def abort(connection: PostgresConnection) -> None:
    """Fail whatever waits on the connection. Cancelling would need an answer from a server that may hang."""
    with (
        suppress(OSError, psycopg.OperationalError),
        socket.socket(fileno=os.dup(connection.fileno())) as own,
    ):
        own.shutdown(socket.SHUT_RDWR)


async def pipeline(connection: PostgresConnection, *statements: Statement) -> list[Result]:
    """Run the statements in one round trip, as one transaction, which commits unless they include BEGIN.

    This calls libpq directly, since psycopg's own pipeline takes more CPU time than a decision.
    """
    loop, libpq = asyncio.get_running_loop(), connection.pgconn
    libpq.enter_pipeline_mode()
    for sql, parameters, is_prepared in statements:
        binary = [pq.Format.BINARY] * len(parameters)
        if is_prepared:
            libpq.send_query_prepared(sql, parameters, binary)
        else:
            libpq.send_query_params(sql, parameters, param_formats=binary)
    libpq.pipeline_sync()
    while libpq.flush():
        await _until_ready(libpq.socket, loop.add_writer, loop.remove_writer)
    results: list[Result] = []
    while not (results and results[-1].status == pq.ExecStatus.PIPELINE_SYNC):
        if libpq.is_busy():
            await _until_ready(libpq.socket, loop.add_reader, loop.remove_reader)
            libpq.consume_input()
        elif (result := libpq.get_result()) is not None:
            results.append(result)
        elif connection.closed:
            raise psycopg.OperationalError("the connection was lost")
    libpq.exit_pipeline_mode()
    for result in results:
        if result.status == pq.ExecStatus.FATAL_ERROR:
            raise psycopg.errors.error_from_result(result)
    return results[:-1]


async def _until_ready(
    descriptor: int, watch: Callable[..., object], unwatch: Callable[[int], object]
) -> None:
    ready = asyncio.Event()
    watch(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        unwatch(descriptor)
