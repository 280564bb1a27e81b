"""Brings a database, new or old, up to this release's schema."""

from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Connection, inspect, text

from preceptor.core.errors import Conflict

if TYPE_CHECKING:
    from alembic.config import Config

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the migrations inside the package; a checkout keeps them beside it.
MIGRATIONS = (
    PACKAGE / "migrations" if (PACKAGE / "migrations").is_dir() else PACKAGE.parents[1] / "migrations"
)
LOCKS = {
    # Another process may be in the middle of a long migration.
    "postgresql": "SET LOCAL lock_timeout = 0; SELECT pg_advisory_xact_lock(7072656365)",
    "sqlite": "BEGIN IMMEDIATE",
}


def alembic_config(connection: Connection) -> "Config":
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    return config


def migrate(connection: Connection) -> str:
    """Upgrade the schema and return its revision. Several processes may do so at once."""
    # A migration's file starts with its revision, so Alembic is loaded only when there is work for it.
    known = sorted(script.name[:4] for script in MIGRATIONS.glob("versions/*.py"))
    current = None
    if inspect(connection).has_table("alembic_version"):
        current = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if current not in (None, *known):
        raise Conflict(f"the database has schema {current}, from a later release; upgrade Preceptor")
    if current != known[-1]:
        from alembic import command

        connection.exec_driver_sql(LOCKS[connection.dialect.name])
        command.upgrade(alembic_config(connection), "head")
    return known[-1]
