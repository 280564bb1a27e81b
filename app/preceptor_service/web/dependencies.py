"""FastAPI dependencies: the worker's shared resources, and a caller who has the right role."""

from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from preceptor_service.settings import Settings
from preceptor_service.storage.database import Database
from preceptor_service.web.callers import Caller

FRONTEND_ROLES = ("tutor", "student")
# The middleware has already checked the credential. This only puts it in the OpenAPI schema.
BEARER = HTTPBearer(auto_error=False, description="A key, or a student's token")


def from_state(name: str) -> Any:
    """Depend on the resource that the application's lifespan yields under this name."""

    async def get(request: Request) -> Any:
        return getattr(request.state, name)

    return Depends(get)


def _with_role(*roles: str, every_tutor: bool = False) -> Any:
    """Depend on a caller who is an admin or has one of these roles."""

    async def check(request: Request, _: Annotated[object, Depends(BEARER)]) -> Caller:
        caller: Caller = request.scope["caller"]
        caller.require(*roles)
        if every_tutor:
            caller.require_tutor(None)
        return caller

    return Depends(check)


SettingsDep = Annotated[Settings, from_state("settings")]
DatabaseDep = Annotated[Database, from_state("database")]

Frontend = Annotated[Caller, _with_role(*FRONTEND_ROLES)]
Backend = Annotated[Caller, _with_role("tutor")]
Researcher = Annotated[Caller, _with_role("researcher")]
Monitor = Annotated[Caller, _with_role("monitor", "researcher")]
Scraper = Annotated[Caller, _with_role("monitor", "researcher", "tutor", every_tutor=True)]
Admin = Annotated[Caller, _with_role()]
DeploymentAdmin = Annotated[Caller, _with_role(every_tutor=True)]
