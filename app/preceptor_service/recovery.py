"""After a restore, copies the administrative changes made since the backup from the replaced database.

Only the log goes back in time. Nothing that either database has is lost, so a second run changes nothing.
"""

from collections.abc import Callable
from heapq import merge
from math import inf
from operator import itemgetter
from pathlib import Path
from typing import Any

from psycopg.conninfo import make_conninfo
from sqlalchemy import Connection, Select, Table, delete, insert, select, update
from sqlalchemy.exc import ProgrammingError

from preceptor.core.errors import InvalidInput, NotFound
from preceptor_service.storage import audit, schema
from preceptor_service.storage.database import Database, DatabaseFailed
from preceptor_service.students.erasure import delete_student, purge_deleted_rows

Record = dict[str, Any]
CARRIED = [
    table for table in schema.metadata.sorted_tables if table not in (schema.events, schema.deployment)
]
APPEND_ONLY = (schema.releases, schema.audit)  # each database numbers these rows by itself
# The tables whose rows change. Of two versions of a row, the one that ranks higher is the later.
RECENCY: dict[Table, Callable[[Record], Any]] = {
    schema.keys: lambda key: (key["revoked"], -(key["expires_at"] or inf)),
    schema.consents: itemgetter("at"),
    schema.studies: lambda study: study["closed_at"] is not None,
    schema.tutors: lambda tutor: (len(tutor["definition"]["features"]), tutor["changed_at"]),
    schema.assignments: lambda one: (one["cohort"] is not None) + (one["pretest"] is not None),
}


async def carry_over(database: Database, actor: str, name: str) -> dict[str, int] | None:
    """Return how many rows each table gained or changed, or None if `name` is another deployment's."""
    secret, versions = await database.transact(_identity)
    replaced = Database(_sibling_url(database, name), database.timeout)
    try:
        if (await replaced.transact(_identity))[0] != secret:
            return None
        tables = await replaced.transact(_read, versions)
    except (DatabaseFailed, ProgrammingError) as error:
        cause = error.cause if isinstance(error, DatabaseFailed) else error.orig
        raise InvalidInput(f"{name} cannot be read, so nothing was carried over: {cause}") from None
    finally:
        await replaced.close()
    counts = await database.transact(_merge_tables, actor, tables)
    await purge_deleted_rows(database)
    return counts


def _sibling_url(database: Database, name: str) -> str:
    if database.is_postgres:
        return make_conninfo(database.url, dbname=name)
    if not Path(name).is_file():
        raise NotFound(f"there is no file {name}")
    return f"sqlite:///{name}"


def _identity(connection: Connection) -> tuple[bytes | None, list[str]]:
    secret = connection.scalar(select(schema.deployment.c.secret))
    return secret, list(connection.scalars(select(schema.policies.c.version)))


def _read(connection: Connection, known_versions: list[str]) -> dict[Table, list[Record]]:
    queries = {table: select(table).order_by(*table.primary_key) for table in CARRIED}
    files = schema.policy_files
    queries[files] = queries[files].where(files.c.version.not_in(known_versions))
    return {table: _records(connection, query) for table, query in queries.items()}


def _records(connection: Connection, query: Select[Any]) -> list[Record]:
    return list(map(dict, connection.execute(query).mappings()))


def _merge_tables(connection: Connection, actor: str, tables: dict[Table, list[Record]]) -> dict[str, int]:
    audit.begin_change(connection)
    counts = {
        table.name: (_merge_by_time if table in APPEND_ONLY else _merge_by_key)(connection, table, records)
        for table, records in tables.items()
    }
    for student in connection.scalars(select(schema.erasures.c.student)).all():
        delete_student(connection, student)
    counts = {name: count for name, count in counts.items() if count}
    audit.record(connection, actor, "carry-over", **counts)
    return counts


def _merge_by_key(connection: Connection, table: Table, theirs: list[Record]) -> int:
    """Add the rows that are missing here, and update those of which they have a later version."""
    key, rank = itemgetter(*table.primary_key.columns.keys()), RECENCY.get(table)
    query = select(table) if rank else select(*table.primary_key)
    ours = {key(one): one for one in _records(connection, query)}
    if new := [one for one in theirs if key(one) not in ours]:
        connection.execute(insert(table), new)
    changed = [one for one in theirs if rank and rank(one) > rank(ours.get(key(one), one))]
    for one in changed:
        same = (column == one[column.name] for column in table.primary_key)
        connection.execute(update(table).where(*same).values(one))
    return len(new) + len(changed)


def _merge_by_time(connection: Connection, table: Table, theirs: list[Record]) -> int:
    """Interleave their rows with ours by time, so that a rollback made since the restore stays last."""

    def content(one: Record) -> Record:
        return {name: value for name, value in one.items() if name != "id"}

    ours = _records(connection, select(table).order_by(table.c.id))
    known = {repr(content(one)) for one in ours}
    if new := [one for one in theirs if repr(content(one)) not in known]:
        later = [one for one in ours if one["id"] >= new[0]["id"]]
        connection.execute(delete(table).where(table.c.id >= new[0]["id"]))
        connection.execute(insert(table), list(map(content, merge(new, later, key=itemgetter("at")))))
    return len(new)
