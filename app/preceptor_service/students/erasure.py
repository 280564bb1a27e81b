"""Erases a student. Only the pseudonym stays, as a tombstone, so that a late event cannot bring them back."""

import asyncio

from sqlalchemy import Connection, delete, insert, select

from preceptor.core.errors import Conflict, NotFound
from preceptor.core.options import option
from preceptor_service import clock
from preceptor_service.enrolment.student_ids import stored_pseudonyms
from preceptor_service.episodes.appending import wait_for_appends
from preceptor_service.episodes.log import EpisodeKey
from preceptor_service.episodes.state_cache import cache_key
from preceptor_service.settings import Settings
from preceptor_service.storage import audit, schema, sqlite
from preceptor_service.storage.database import Database
from preceptor_service.storage.redis import OptionalRedis

PURGE_ATTEMPTS = 40


async def erase(
    database: Database, settings: Settings, actor: str, pseudonym: str, *, force: bool = False
) -> int:
    """Delete a student from the database and the cache, and return how many rows the log lost."""
    if not force and not await database.transact(stored_pseudonyms, [pseudonym]):
        advice = f"check the id, or add {option('force', True)} to bar it all the same"
        raise NotFound(f"nothing is stored of that student; {advice}", "student")
    await database.transact(_add_tombstone, actor, pseudonym)
    # A batch that checked for the tombstone just before it was written may still commit rows.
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
    """Empty SQLite's write-ahead log, which keeps the pages of deleted rows."""
    for _ in range(PURGE_ATTEMPTS):
        if database.is_postgres or await database.transact(sqlite.empty_write_ahead_log):
            return
        await asyncio.sleep(0.5)
    raise Conflict(
        "the erased rows are deleted, but a long read, such as an export or a backup, keeps them in "
        "the database's files; repeat this when it has finished"
    )


def _add_tombstone(connection: Connection, actor: str, pseudonym: str) -> None:
    audit.begin_change(connection)
    if not connection.scalar(select(schema.erasures.c.student).where(schema.erasures.c.student == pseudonym)):
        connection.execute(insert(schema.erasures).values(student=pseudonym, at=clock.now()))
    audit.record(connection, actor, "student erase", student=pseudonym)


def delete_student(connection: Connection, pseudonym: str) -> list[EpisodeKey]:
    """Delete a student's rows from every table, and return the episode of each deleted row of the log."""
    for table in (schema.assignments, schema.consents, schema.spent_students):
        connection.execute(delete(table).where(table.c.student == pseudonym))
    events = schema.events
    deleted = delete(events).where(events.c.student == pseudonym).returning(events.c.tutor, events.c.episode)
    return [EpisodeKey(tutor, pseudonym, episode) for tutor, episode in connection.execute(deleted)]
