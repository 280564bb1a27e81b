"""The admin API for studies and consent."""

import asyncio
from typing import Annotated

from pydantic import FailFast, Field

from preceptor.core.strict import Strict
from preceptor.core.tutor import Label, TutorName
from preceptor_service.enrolment import store
from preceptor_service.enrolment.consent import require_matched_refusals, submit_consent
from preceptor_service.enrolment.design import Design
from preceptor_service.episodes.messages import Flag
from preceptor_service.studies import opening
from preceptor_service.studies.progress import Progress, all_progress, progress
from preceptor_service.studies.rosters import LONGEST_ROSTER, Placement, Roster, assign_roster
from preceptor_service.web.dependencies import Admin, DatabaseDep, DeploymentAdmin, Researcher
from preceptor_service.web.parsing import JsonRouter

router = JsonRouter(prefix="/admin", tags=["Studies"])


class Named(Strict):
    study: TutorName


class Consents(Strict):
    students: Annotated[dict[Label, Flag], FailFast()] = Field(
        max_length=LONGEST_ROSTER, description="Whether each consents"
    )
    force: Flag = Field(False, description="Accept a refusal for an id that matches nobody yet")


@router.get("/studies")
async def list_studies(caller: Researcher, database: DatabaseDep) -> list[Progress]:
    return await database.transact(all_progress, caller.tutor)


@router.post("/studies")
async def open_study(design: Design, caller: Admin, database: DatabaseDep) -> Progress:
    """From now on, a student is assigned a condition at their first decision, unless a roster did so."""
    caller.require_tutor(design.tutor)
    await database.transact(opening.open_study, caller.actor, design)
    await asyncio.sleep(opening.NOTICE_SECONDS)
    return await database.transact(progress, design.name)


@router.post("/studies/assign")
async def assign(roster: Roster, caller: Admin, database: DatabaseDep) -> list[Placement]:
    caller.require_tutor((await database.with_timeout(store.read_study, roster.study)).tutor)
    if any(row.consent is not None for row in roster.students):
        caller.require_tutor(None)  # a student's consent holds for every tutor
    return await database.transact(assign_roster, caller.actor, roster)


@router.post("/studies/close")
async def close_study(request: Named, caller: Admin, database: DatabaseDep) -> Progress:
    caller.require_tutor((await database.with_timeout(store.read_study, request.study)).tutor)
    await database.transact(opening.close_study, caller.actor, request.study)
    return await database.transact(progress, request.study)


@router.post("/consents", status_code=204)
async def consents(request: Consents, caller: DeploymentAdmin, database: DatabaseDep) -> None:
    """A student who refuses is still served, and is left out of exports and retraining.

    A refusal for an id in no log or roster gets 404, though every answer is recorded.
    """
    unknown = await database.transact(submit_consent, caller.actor, request.students)
    if not request.force:
        require_matched_refusals(request.students, unknown)
