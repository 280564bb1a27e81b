"""Checks that the log can be written, by writing to it: a full or read-only database still answers reads."""

import asyncio
import os
import time

import structlog
from cachetools import TTLCache
from sqlalchemy import Connection, delete, insert

from preceptor_service.storage.database import Database
from preceptor_service.storage.schema import events

PAUSE = 0.1  # seconds between probes, since anyone may ask for one
# After a failure the probe fills several pages, since one small row may still fit on a full disk.
LARGE_PROBE = 24, 1500  # rows, and bytes of features in each


class Outages:
    """Logs each cause of a database failure, at most once a minute."""

    def __init__(self) -> None:
        self.suspected = False  # there was a failure, and no probe has passed since
        self._logged: TTLCache[str, bool] = TTLCache(100, 60)

    def record(self, cause: str) -> None:
        self.suspected = True
        if cause not in self._logged:
            self._logged[cause] = True
            structlog.get_logger().error("the database failed", cause=cause)


class Readiness:
    def __init__(self, database: Database, outages: Outages) -> None:
        self._database, self._outages = database, outages
        self._probing: asyncio.Task[None] | None = None
        self._next_probe = 0.0

    async def check(self) -> None:
        """Raise `Unavailable` unless a write commits. Callers at the same moment share one probe."""
        if self._probing is None or self._probing.done():
            self._probing = asyncio.create_task(self._probe())
        await asyncio.shield(self._probing)

    async def _probe(self) -> None:
        await asyncio.sleep(max(0, self._next_probe - time.monotonic()))
        suspected = self._outages.suspected
        count, size = LARGE_PROBE if suspected else (1, 0)
        try:
            await self._database.with_timeout(_insert_and_delete, count, size, atomic=True)
        finally:
            self._next_probe = time.monotonic() + PAUSE
        if suspected:
            self._outages.suspected = False
            structlog.get_logger().info("the database takes writes again")


def _insert_and_delete(connection: Connection, count: int, size: int) -> None:
    """Insert rows and delete them. No other transaction sees them, but the commit has to reach the disk."""
    student = f"probe-{os.urandom(8).hex()}"
    shared = {"tutor": "", "student": student, "episode": "", "kind": "probe", "at": 0, "received_at": 0}
    rows = [
        {**shared, "sequence": number, "mark": number, "features": os.urandom(size), "detail": ""}
        for number in range(count)
    ]
    connection.execute(insert(events), rows)
    connection.execute(delete(events).where(events.c.tutor == "", events.c.student == student))
