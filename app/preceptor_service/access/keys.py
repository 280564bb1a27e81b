"""API keys. Only a key's hash is stored; it is random enough that a fast hash is safe."""

import secrets
from hashlib import sha256
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import Connection, insert, select, update

from preceptor.core.errors import Conflict, NotFound
from preceptor_service import clock
from preceptor_service.storage import audit
from preceptor_service.storage.schema import keys
from preceptor_service.tutors.store import read_tutor

Role = Literal["tutor", "researcher", "monitor", "admin"]
LONGEST_GRACE = 30 * 24 * 60  # minutes


class Key(BaseModel):
    id: str
    role: Role
    tutor: str | None
    label: str | None
    created_at: clock.StoredTime
    expires_at: clock.StoredTime | None


class NewKey(Key):
    key: str


def digest(key: bytes) -> bytes:
    return sha256(key).digest()


def create_key(
    connection: Connection, actor: str, role: Role, tutor: str | None = None, label: str | None = None
) -> NewKey:
    audit.begin_change(connection)
    if tutor is not None:
        read_tutor(connection, tutor)
    key_id = secrets.token_hex(5)
    key = f"pk_{key_id}_{secrets.token_hex(24)}"
    row = {"id": key_id, "role": role, "tutor": tutor, "label": label, "created_at": clock.now()}
    connection.execute(insert(keys).values(**row, digest=digest(key.encode())))
    audit.record(connection, actor, "key create", key=key_id, role=role, tutor=tutor)
    return NewKey.model_validate({**row, "expires_at": None, "key": key})


def revoke_key(connection: Connection, actor: str, key_id: str, grace_minutes: float = 0) -> Key:
    """End a key and the tokens that it issued, now or after a grace period."""
    audit.begin_change(connection)
    end = clock.now() + round(grace_minutes * 60 * clock.SECOND)
    later = keys.c.expires_at.is_(None) | (keys.c.expires_at > end)
    connection.execute(update(keys).where(keys.c.id == key_id, later).values(expires_at=end))
    if not grace_minutes:
        connection.execute(update(keys).where(keys.c.id == key_id).values(revoked=True))
    audit.record(connection, actor, "key revoke", key=key_id, grace_minutes=grace_minutes)
    return _read(connection, key_id)


def revoke_expired(connection: Connection, key_ids: list[str]) -> None:
    """Mark keys as revoked once their grace is over, so that a clock that is set back cannot revive them."""
    audit.begin_change(connection)
    connection.execute(update(keys).where(keys.c.id.in_(key_ids)).values(revoked=True))


def rotate_key(connection: Connection, actor: str, key_id: str, grace_minutes: float = 0) -> NewKey:
    """Revoke a key, and create another with the same rights."""
    audit.begin_change(connection)
    if (old := _read(connection, key_id)).expires_at:
        raise Conflict(f"key {key_id} was already revoked or rotated; create a new one")
    revoke_key(connection, actor, key_id, grace_minutes)
    return create_key(connection, actor, old.role, old.tutor, old.label)


def list_keys(connection: Connection) -> list[Key]:
    return [Key(**row) for row in connection.execute(select(keys).order_by(keys.c.created_at)).mappings()]


def _read(connection: Connection, key_id: str) -> Key:
    if row := connection.execute(select(keys).where(keys.c.id == key_id)).mappings().first():
        return Key(**row)
    # The argument is not echoed, in case it is a whole key.
    raise NotFound("there is no key with that id; `preceptor key list` shows them", "id")
