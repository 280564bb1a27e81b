"""The routes about one student: a token for their browser, and their erasure."""

from datetime import datetime

from pydantic import BaseModel, Field

from preceptor.core.strict import Strict
from preceptor.core.tutor import TutorName
from preceptor_service import clock
from preceptor_service.access.tokens import issue_token
from preceptor_service.config.dependencies import ConfigDep
from preceptor_service.enrolment.student_ids import refuse_rounded
from preceptor_service.episodes.messages import Flag, Id
from preceptor_service.students.erasure import erase
from preceptor_service.tutors.store import read_tutor
from preceptor_service.web.callers import Caller
from preceptor_service.web.dependencies import Backend, DatabaseDep, DeploymentAdmin, SettingsDep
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


class ErasureRequest(Strict):
    student: Id
    force: Flag = Field(False, description="Bar the id even if nothing is stored of it")


class Erasure(BaseModel):
    rows: int


@router.post("/tokens")
async def create_token(
    request: TokenRequest, caller: Backend, config: ConfigDep, database: DatabaseDep
) -> Token:
    """Issue a token for a browser. It is good for one student of one tutor, and not for test scores."""
    caller.require_tutor(request.tutor)
    if request.tutor not in config.tutors:
        await database.with_timeout(read_tutor, request.tutor)
    pseudonyms = config.pseudonyms
    student = pseudonyms.student(request.student)
    episode = pseudonyms.episode(request.student, request.episode)
    expires = (clock.now() // clock.SECOND + request.seconds) * clock.SECOND
    holder = Caller(caller.key_id, "student", request.tutor, expires, student, episode, request.cohort)
    return Token(token=issue_token(pseudonyms.token_secret, holder), expires_at=clock.to_datetime(expires))


@router.post("/admin/erasures")
async def erase_student(
    request: ErasureRequest,
    caller: DeploymentAdmin,
    config: ConfigDep,
    database: DatabaseDep,
    settings: SettingsDep,
) -> Erasure:
    """Delete a student from every tutor, for good. Their later requests get 410."""
    refuse_rounded([request.student])
    await config.refresh()
    pseudonym = config.pseudonyms.student(request.student)
    return Erasure(rows=await erase(database, settings, caller.actor, pseudonym, force=request.force))
