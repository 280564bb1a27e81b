"""Serialises administrative changes, announces them to the workers, and keeps their audit trail."""

from typing import Any

from pydantic import BaseModel
from sqlalchemy import Connection, insert, select, update

from preceptor_service import clock
from preceptor_service.storage.schema import audit, deployment

POLL_SECONDS = 0.5  # how often a worker looks for changes


class AuditRecord(BaseModel):
    id: int
    at: clock.StoredTime
    actor: str
    action: str
    detail: dict[str, Any]


def begin_change(connection: Connection) -> None:
    """Raise the revision that workers poll. The row's lock holds other changes back until the commit."""
    connection.execute(update(deployment).values(revision=deployment.c.revision + 1))


def record(connection: Connection, actor: str, action: str, **detail: Any) -> None:
    connection.execute(insert(audit).values(at=clock.now(), actor=actor, action=action, detail=detail))


def read_audit(connection: Connection, limit: int) -> list[AuditRecord]:
    """Return the latest records, oldest first."""
    rows = connection.execute(select(audit).order_by(audit.c.id.desc()).limit(limit)).mappings()
    return [AuditRecord(**row) for row in rows][::-1]
