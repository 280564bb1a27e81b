"""The admin API for studies and consent."""

import asyncio
from typing import Annotated

from pydantic import FailFast, Field

from preceptor.core.strict import Strict
from preceptor.core.tutor import Label, TutorName
from preceptor_service.episodes.messages import Flag
from preceptor_service.studies import opening, store
from preceptor_service.studies.consent import require_matched_refusals, take_answers
from preceptor_service.studies.design import Design
from preceptor_service.studies.progress import Progress, all_progress, progress
from preceptor_service.studies.rosters import LONGEST_ROSTER, Placement, Roster, assign_roster
from preceptor_service.web.dependencies import Admin, DeploymentAdmin, Researcher, ThisWorker, change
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
async def list_studies(caller: Researcher, worker: ThisWorker) -> list[Progress]:
    await worker.catalog.refresh()
    return await worker.database.transact(all_progress, caller.tutor)


@router.post("/studies")
async def open_study(design: Design, caller: Admin, worker: ThisWorker) -> Progress:
    """From now on, a student is assigned a condition at their first decision, unless a roster did so."""
    caller.require_tutor(design.tutor)
    await change(worker, opening.open_study, caller.actor, design)
    await asyncio.sleep(opening.NOTICE_SECONDS)
    return await worker.database.transact(progress, design.name)


@router.post("/studies/assign")
async def assign(roster: Roster, caller: Admin, worker: ThisWorker) -> list[Placement]:
    caller.require_tutor((await worker.database.promptly(store.read_study, roster.study)).tutor)
    if any(row.consent is not None for row in roster.students):
        caller.require_tutor(None)  # a student's consent holds for every tutor
    return await change(worker, assign_roster, caller.actor, roster)


@router.post("/studies/close")
async def close_study(request: Named, caller: Admin, worker: ThisWorker) -> Progress:
    caller.require_tutor((await worker.database.promptly(store.read_study, request.study)).tutor)
    await change(worker, opening.close_study, caller.actor, request.study)
    return await worker.database.transact(progress, request.study)


@router.post("/consents", status_code=204)
async def consents(request: Consents, caller: DeploymentAdmin, worker: ThisWorker) -> None:
    """A student who refuses is still served, and is left out of exports and retraining.

    A refusal for an id in no log or roster gets 404, though every answer is recorded.
    """
    unknown = await change(worker, take_answers, caller.actor, request.students)
    if not request.force:
        require_matched_refusals(request.students, unknown)
