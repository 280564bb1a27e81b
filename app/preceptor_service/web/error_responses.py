"""Turns errors into responses, which all have one JSON shape."""

from http import HTTPStatus
from typing import Any

import orjson
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import Response

from preceptor.core.errors import InvalidInput, PreceptorError, Unauthorized
from preceptor_service import metrics

LONGEST_MESSAGE = 2000  # a message may quote a name that the client sent, which can be as long as the body


class Problem(BaseModel):
    code: str
    message: str
    field: str | None
    retryable: bool


def describe(error: PreceptorError) -> dict[str, Any]:
    """Return the fields of an error's `Problem`."""
    return {
        "code": error.code,
        "message": error.message[:LONGEST_MESSAGE],
        "field": error.field and error.field[:LONGEST_MESSAGE],
        "retryable": error.retry_after is not None,
    }


def error_response(error: PreceptorError, scheme: str = "Bearer") -> Response:
    """Count an error in the metrics, and make its response."""
    metrics.ERRORS.labels(error.code).inc()
    headers = {} if error.retry_after is None else {"Retry-After": str(error.retry_after)}
    if isinstance(error, Unauthorized):
        headers["WWW-Authenticate"] = f'{scheme} realm="Preceptor"'
    return Response(orjson.dumps({"error": describe(error)}), error.status, headers, "application/json")


async def on_invalid(_: Request, error: Any) -> Response:
    """Handle FastAPI's `RequestValidationError`."""
    return error_response(InvalidInput.from_validation(error, skip=1))


async def on_unrouted(_: Request, error: Any) -> Response:
    """Handle Starlette's `HTTPException`, which it raises for an unknown path or method."""
    problem = PreceptorError(str(error.detail))
    problem.status, problem.code = error.status_code, HTTPStatus(error.status_code).name.lower()
    response = error_response(problem)
    response.headers.update(error.headers or {})
    return response


# The schema is spelled out, since FastAPI would give errors the media type of the route's success.
ERROR_SCHEMA = {
    "type": "object",
    "required": ["error"],
    "properties": {"error": {"$ref": "#/components/schemas/Problem"}},
}
ERRORS: dict[int | str, dict[str, Any]] = {
    status: {"content": {"application/json": {"schema": ERROR_SCHEMA}}, "description": description}
    for status, description in {
        400: "The request cannot be read",
        401: "The key or token is missing, wrong or expired",
        403: "The credential may not do this",
        404: "There is no such tutor, policy, key or study",
        408: "The request stalled while it was arriving",
        409: "It contradicts what is already recorded",
        410: "The student was erased",
        413: "Past a limit of size",
        422: "A field is wrong; `field` names it",
        429: "Past the credential's rate limit or its share; retry after `Retry-After` seconds",
        503: "The database is down or the service is overloaded; retry, or fall back",
    }.items()
}
