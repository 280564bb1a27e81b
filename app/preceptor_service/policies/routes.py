"""The admin API for policies."""

from pydantic import Field

from preceptor.core.strict import Strict
from preceptor.core.tutor import Label, TutorName
from preceptor_service.policies import store
from preceptor_service.web.dependencies import Admin, DatabaseDep
from preceptor_service.web.parsing import JsonRouter

router = JsonRouter(prefix="/admin/policies", tags=["Policies"])


class Live(Strict):
    tutor: TutorName
    version: Label


class Rollback(Strict):
    tutor: TutorName
    version: Label | None = Field(None, description="The version to withdraw; by default, the live one")


@router.get("")
async def list_policies(caller: Admin, database: DatabaseDep) -> list[store.PolicyListing]:
    return await database.with_timeout(store.list_policies, caller.tutor)


@router.post("/promote")
async def promote(request: Live, caller: Admin, database: DatabaseDep) -> Live:
    """Make a stored version live for new episodes."""
    caller.require_tutor(request.tutor)
    await database.transact(store.promote, caller.actor, request.tutor, request.version)
    return request


@router.post("/rollback")
async def roll_back(request: Rollback, caller: Admin, database: DatabaseDep) -> Live:
    """Withdraw a version. Its open episodes move to the version in the reply."""
    caller.require_tutor(request.tutor)
    live = await database.transact(store.roll_back, caller.actor, request.tutor, request.version)
    return Live(tutor=request.tutor, version=live)
