"""What routes ask for: the worker, and a caller with the right role."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Concatenate

from fastapi import Depends, Request
from fastapi.security import HTTPBearer
from sqlalchemy import Connection

from preceptor_service.access.callers import Caller
from preceptor_service.storage.database import Arguments, Result
from preceptor_service.worker import Worker

FRONTEND_ROLES = ("tutor", "student")
# The front has already checked the credential; this puts it in the OpenAPI schema.
BEARER = HTTPBearer(auto_error=False, description="A key, or a student's token")


async def _worker(request: Request) -> Worker:
    return request.state.worker


def _caller(*roles: str, every_tutor: bool = False) -> Callable[..., Awaitable[Caller]]:
    async def check(request: Request, _: Annotated[object, Depends(BEARER)]) -> Caller:
        caller: Caller = request.scope["caller"]
        caller.require(*roles)
        if every_tutor:
            caller.require_tutor(None)
        return caller

    return check


ThisWorker = Annotated[Worker, Depends(_worker)]
Frontend = Annotated[Caller, Depends(_caller(*FRONTEND_ROLES))]
Backend = Annotated[Caller, Depends(_caller("tutor"))]
Researcher = Annotated[Caller, Depends(_caller("researcher"))]
Watcher = Annotated[Caller, Depends(_caller("monitor", "researcher"))]
Scraper = Annotated[Caller, Depends(_caller("monitor", "researcher", "tutor", every_tutor=True))]
Admin = Annotated[Caller, Depends(_caller())]
DeploymentAdmin = Annotated[Caller, Depends(_caller(every_tutor=True))]


async def change(
    worker: Worker,
    work: Callable[Concatenate[Connection, Arguments], Result],
    *args: Arguments.args,
    **kwargs: Arguments.kwargs,
) -> Result:
    """Commit an administrative change, and see it in this worker before replying."""
    await worker.catalog.refresh()  # a quick 503 if the database is down
    result = await worker.database.transact(work, *args, **kwargs)
    await worker.catalog.catch_up()
    return result
