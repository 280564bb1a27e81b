"""The admin API for keys and the audit trail."""

from typing import Annotated

from fastapi import Query
from pydantic import Field

from preceptor.core.strict import Strict
from preceptor.core.tutor import Label, TutorName
from preceptor_service.access import keys
from preceptor_service.storage.audit import AuditRecord, read_audit
from preceptor_service.web.dependencies import DatabaseDep, DeploymentAdmin
from preceptor_service.web.parsing import JsonRouter

router = JsonRouter(tags=["Access"])


class KeyRequest(Strict):
    role: keys.Role
    tutor: TutorName | None = None
    label: Label | None = None


class KeyEnding(Strict):
    id: Label
    grace_minutes: float = Field(
        0, strict=True, ge=0, le=keys.LONGEST_GRACE, description="The old key lasts so long"
    )


@router.get("/admin/keys")
async def list_keys(_: DeploymentAdmin, database: DatabaseDep) -> list[keys.Key]:
    return await database.with_timeout(keys.list_keys)


@router.post("/admin/keys")
async def create_key(request: KeyRequest, caller: DeploymentAdmin, database: DatabaseDep) -> keys.NewKey:
    """Create a key. It is shown only in this reply."""
    return await database.transact(keys.create_key, caller.actor, request.role, request.tutor, request.label)


@router.post("/admin/keys/rotate")
async def rotate_key(request: KeyEnding, caller: DeploymentAdmin, database: DatabaseDep) -> keys.NewKey:
    return await database.transact(keys.rotate_key, caller.actor, request.id, request.grace_minutes)


@router.post("/admin/keys/revoke")
async def revoke_key(request: KeyEnding, caller: DeploymentAdmin, database: DatabaseDep) -> keys.Key:
    return await database.transact(keys.revoke_key, caller.actor, request.id, request.grace_minutes)


@router.get("/admin/audit")
async def audit_trail(
    _: DeploymentAdmin, database: DatabaseDep, limit: Annotated[int, Query(ge=1, le=10_000)] = 100
) -> list[AuditRecord]:
    return await database.with_timeout(read_audit, limit)
