"""Erases a student. Only the pseudonym stays, so that a late event cannot bring them back."""

import asyncio

from sqlalchemy import Connection, delete, insert, select

from preceptor.core.errors import Conflict, NotFound
from preceptor_service import clock
from preceptor_service.access.pseudonyms import is_known
from preceptor_service.episodes.appending import wait_for_appends
from preceptor_service.episodes.cache import cache_key
from preceptor_service.episodes.entries import EpisodeKey
from preceptor_service.settings import Settings
from preceptor_service.storage import audit, schema, sqlite
from preceptor_service.storage.database import Database
from preceptor_service.storage.redis import OptionalRedis

PURGE_ATTEMPTS = 40


async def erase(
    database: Database, settings: Settings, actor: str, pseudonym: str, *, force: bool = False
) -> int:
    """Returns how many rows of the log were deleted."""
    if not (force or await database.transact(is_known, pseudonym)):
        raise NotFound(
            "nothing is stored of that student; check the id, or use force to bar it all the same", "student"
        )
    await database.transact(_bar, actor, pseudonym)
    # A batch that had already looked for the bar has a few database calls left, and then its rows are in.
    await asyncio.sleep(min(2 * settings.database_timeout, 5))
    await database.transact(wait_for_appends)
    rows = await database.transact(delete_student, pseudonym)
    redis = OptionalRedis(settings.redis_url)
    if rows:
        await redis.connect()
        await redis.call("DEL", *map(cache_key, set(rows)))
    await redis.close()
    await purge_deleted_rows(database)
    return len(rows)


async def purge_deleted_rows(database: Database) -> None:
    """SQLite overwrites deleted rows, but its write-ahead log keeps the earlier versions of their pages."""
    for _ in range(PURGE_ATTEMPTS):
        if database.is_postgres or await database.transact(sqlite.empty_write_ahead_log):
            return
        await asyncio.sleep(0.5)
    raise Conflict(
        "the erased rows are deleted, but a long read, such as an export or a backup, keeps them in "
        "the database's files; repeat this when it has finished"
    )


def _bar(connection: Connection, actor: str, pseudonym: str) -> None:
    audit.begin_change(connection)
    if not connection.scalar(select(schema.erasures.c.student).where(schema.erasures.c.student == pseudonym)):
        connection.execute(insert(schema.erasures).values(student=pseudonym, at=clock.now()))
    audit.record(connection, actor, "student erase", student=pseudonym)


def delete_student(connection: Connection, pseudonym: str) -> list[EpisodeKey]:
    for table in (schema.assignments, schema.consents, schema.spent_students):
        connection.execute(delete(table).where(table.c.student == pseudonym))
    events = schema.events
    deleted = delete(events).where(events.c.student == pseudonym).returning(events.c.tutor, events.c.episode)
    return [EpisodeKey(tutor, pseudonym, episode) for tutor, episode in connection.execute(deleted)]
