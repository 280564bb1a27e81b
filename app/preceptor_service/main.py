"""Puts the service together."""

import gc
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import structlog
from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.errors import ServerErrorMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp

from preceptor.core.errors import InvalidInput, PreceptorError
from preceptor_service import metrics
from preceptor_service.access import routes as access
from preceptor_service.config.dependencies import sync_config
from preceptor_service.episodes import routes as episodes
from preceptor_service.monitoring import routes as monitoring
from preceptor_service.policies import routes as policies
from preceptor_service.settings import Settings
from preceptor_service.status import routes as status
from preceptor_service.students import routes as students
from preceptor_service.studies import routes as studies
from preceptor_service.trajectories import routes as trajectories
from preceptor_service.web import docs
from preceptor_service.web.cors import LoggingCORSMiddleware
from preceptor_service.web.errors import ERRORS, error_response
from preceptor_service.web.middleware import AdmissionMiddleware
from preceptor_service.worker import Worker

DESCRIPTION = "Decides what a tutoring system shows a student next. A 200 means that the log has it."


class Api(FastAPI):
    def build_middleware_stack(self) -> ASGIApp:
        """Without Starlette's own last resort: the front gives every failure the one error shape."""
        stack = super().build_middleware_stack()
        return stack.app if isinstance(stack, ServerErrorMiddleware) else stack


def create_app() -> ASGIApp:
    _log_as_json()
    worker = Worker(Settings.load())

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
        async with worker.running():
            # What is alive now lives as long as the worker, and a batch's many small objects hold no cycles.
            gc.freeze()
            gc.set_threshold(20_000)
            yield vars(worker)

    api = Api(
        title="Preceptor",
        version=version("preceptor"),
        description=DESCRIPTION,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for feature in (episodes, trajectories, students, monitoring, status, docs):
        api.include_router(feature.router, responses=ERRORS)
    for feature in (access, policies, studies):
        api.include_router(
            feature.router, responses=ERRORS, dependencies=[Depends(sync_config, scope="function")]
        )
    api.add_exception_handler(RequestValidationError, _invalid)
    api.add_exception_handler(HTTPException, _unrouted)
    admission = AdmissionMiddleware(api, worker.config.authenticate, worker.limits)
    return LoggingCORSMiddleware(admission, worker.settings.cors_origins)


async def _invalid(_: Request, error: Any) -> Response:
    if (first := error.errors()[0])["type"] == "json_invalid":
        raise InvalidInput(f"the body is not JSON: {first['ctx']['error']}, at character {first['loc'][-1]}")
    raise InvalidInput.from_validation(error, skip=1)


async def _unrouted(_: Request, error: Any) -> Response:
    problem = PreceptorError(str(error.detail))
    problem.status, problem.code = error.status_code, HTTPStatus(error.status_code).name.lower()
    metrics.ERRORS.labels(problem.code).inc()
    response = error_response(problem)
    response.headers.update(error.headers or {})
    return response


def _log_as_json() -> None:
    """Tracebacks are logged without local variables, which would hold keys and student ids."""
    processors = structlog.processors
    structlog.configure(
        [
            processors.add_log_level,
            processors.TimeStamper("iso"),
            processors.format_exc_info,
            processors.JSONRenderer(),
        ],
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
