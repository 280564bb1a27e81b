"""Assembles the service. A request passes these in order:

1. `web/http_protocol.py` reads it from the socket, within the client's timeouts.
2. `web/cors.py` answers a browser's preflight.
3. `web/middleware.py` authenticates the caller, applies their limits, and reads the body.
4. A feature's `routes.py` checks the caller's role and the parsed body, and does the work.

`web/shortcut.py` hands a small `/decide` straight to `episodes/fast_path.py`, which makes the same checks.
From either route, a decision goes through the parts that `worker.py` connects.
"""

import gc
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

import structlog
from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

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
from preceptor_service.web.error_responses import ERRORS, on_invalid, on_unrouted
from preceptor_service.web.middleware import AdmissionMiddleware
from preceptor_service.worker import Worker


def create_app() -> FastAPI:
    """Build one worker process's application, from the environment's settings."""
    _log_as_json()
    worker = Worker(Settings.load())

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
        async with worker.running():
            # What is alive now lives as long as the worker, and a batch's many small objects hold no cycles.
            gc.freeze()
            gc.set_threshold(20_000)
            yield vars(worker)  # routes depend on the worker's parts by name, with `from_state`

    app = FastAPI(
        title="Preceptor",
        version=version("preceptor"),
        description="Decides what a tutoring system shows a student next. A 200 means that the log has it.",
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        responses=ERRORS,
        exception_handlers={RequestValidationError: on_invalid, HTTPException: on_unrouted},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    # The middleware that is added last runs first.
    app.add_middleware(AdmissionMiddleware, worker.config.authenticate, worker.limits)
    app.add_middleware(LoggingCORSMiddleware, worker.settings.cors_origins)
    for feature in (episodes, trajectories, students, monitoring, status, docs):
        app.include_router(feature.router)
    for feature in (access, policies, studies):
        app.include_router(feature.router, dependencies=[Depends(sync_config, scope="function")])
    return app


def _log_as_json() -> None:
    """Log one JSON object a line. Tracebacks leave out local variables, which hold keys and student ids."""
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
