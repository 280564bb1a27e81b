"""Connections to a SQLite file."""

from pathlib import Path
from typing import Any

from sqlalchemy import Connection, event
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

# Without fullfsync, macOS reports a commit while it is still in the drive's cache. Other systems ignore it.
PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "fullfsync=ON", "foreign_keys=ON", "secure_delete=ON")


def create_engine(url: str, lock_seconds: float) -> AsyncEngine:
    path = Path(url.removeprefix("sqlite:///"))
    if not path.exists():
        path.touch(mode=0o600)
    engine = create_async_engine(
        f"sqlite+aiosqlite:///{path}", connect_args={"timeout": lock_seconds}, hide_parameters=True
    )

    @event.listens_for(engine.sync_engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        cursor = connection.cursor()
        for pragma in PRAGMAS:
            cursor.execute(f"PRAGMA {pragma}")
        cursor.close()

    return engine


def empty_write_ahead_log(connection: Connection) -> bool:
    """Move the write-ahead log into the database and truncate it. False if a reader still needs it."""
    usual = connection.exec_driver_sql("PRAGMA busy_timeout").scalar_one()
    # Every writer is held up for as long as this waits for readers.
    connection.exec_driver_sql("PRAGMA busy_timeout=50")
    try:
        return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one().busy
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout={usual}")
