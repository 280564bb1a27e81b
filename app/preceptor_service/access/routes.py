"""Students' tokens, and the admin API for keys, erasure and the audit trail."""

from datetime import datetime
from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, Field

from preceptor.core.strict import Strict
from preceptor.core.tutor import Label, TutorName
from preceptor_service import clock
from preceptor_service.access import keys
from preceptor_service.access.callers import Caller, issue_token
from preceptor_service.access.erasure import erase
from preceptor_service.episodes.messages import Flag, Id
from preceptor_service.storage.audit import AuditRecord, read_audit
from preceptor_service.studies.spellings import refuse_rounded
from preceptor_service.tutors.store import read_tutor
from preceptor_service.web.dependencies import Backend, DeploymentAdmin, ThisWorker, change
from preceptor_service.web.parsing import JsonRouter

router = JsonRouter(tags=["Access"])


class TokenRequest(Strict):
    tutor: TutorName
    student: Id
    episode: Id | None = Field(None, description="Makes the token good for this episode alone")
    cohort: Id | None = Field(
        None, description="The student's class, which a browser cannot be trusted to name"
    )
    seconds: int = Field(900, strict=True, ge=1, le=4 * 3600)


class Token(BaseModel):
    token: str
    expires_at: datetime


class KeyRequest(Strict):
    role: keys.Role
    tutor: TutorName | None = None
    label: Label | None = None


class KeyEnding(Strict):
    id: Label
    grace_minutes: float = Field(
        0, strict=True, ge=0, le=keys.LONGEST_GRACE, description="The old key lasts so long"
    )


class ErasureRequest(Strict):
    student: Id
    force: Flag = Field(False, description="Bar the id even if nothing is stored of it")


class Erasure(BaseModel):
    rows: int


@router.post("/tokens")
async def create_token(request: TokenRequest, caller: Backend, worker: ThisWorker) -> Token:
    """For a browser: good for one student of one tutor, and not for test scores."""
    caller.require_tutor(request.tutor)
    if request.tutor not in worker.catalog.tutors:
        await worker.database.promptly(read_tutor, request.tutor)
    pseudonyms, expires = (
        worker.catalog.pseudonyms,
        (clock.now() // clock.SECOND + request.seconds) * clock.SECOND,
    )
    student, episode = (
        pseudonyms.student(request.student),
        pseudonyms.episode(request.student, request.episode),
    )
    holder = Caller(caller.key_id, "student", request.tutor, expires, student, episode, request.cohort)
    return Token(token=issue_token(pseudonyms.token_secret, holder), expires_at=clock.to_datetime(expires))


@router.get("/admin/keys")
async def list_keys(_: DeploymentAdmin, worker: ThisWorker) -> list[keys.Key]:
    return await worker.database.promptly(keys.list_keys)


@router.post("/admin/keys")
async def create_key(request: KeyRequest, caller: DeploymentAdmin, worker: ThisWorker) -> keys.NewKey:
    """The key is shown this once."""
    return await change(worker, keys.create_key, caller.actor, request.role, request.tutor, request.label)


@router.post("/admin/keys/rotate")
async def rotate_key(request: KeyEnding, caller: DeploymentAdmin, worker: ThisWorker) -> keys.NewKey:
    return await change(worker, keys.rotate_key, caller.actor, request.id, request.grace_minutes)


@router.post("/admin/keys/revoke")
async def revoke_key(request: KeyEnding, caller: DeploymentAdmin, worker: ThisWorker) -> keys.Key:
    return await change(worker, keys.revoke_key, caller.actor, request.id, request.grace_minutes)


@router.post("/admin/erasures")
async def erase_student(request: ErasureRequest, caller: DeploymentAdmin, worker: ThisWorker) -> Erasure:
    """Delete a student from every tutor, for good. Their later requests get 410."""
    refuse_rounded([request.student])
    await worker.catalog.refresh()
    pseudonym = worker.catalog.pseudonyms.student(request.student)
    return Erasure(
        rows=await erase(worker.database, worker.settings, caller.actor, pseudonym, force=request.force)
    )


@router.get("/admin/audit")
async def audit_trail(
    _: DeploymentAdmin, worker: ThisWorker, limit: Annotated[int, Query(ge=1, le=10_000)] = 100
) -> list[AuditRecord]:
    return await worker.database.promptly(read_audit, limit)
