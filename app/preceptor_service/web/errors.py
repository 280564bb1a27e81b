"""The one shape that every error has over HTTP."""

from typing import Any

import orjson
from pydantic import BaseModel
from starlette.responses import Response

from preceptor.core.errors import PreceptorError, Unauthorized

LONGEST_MESSAGE = 2000  # one may quote a name that the client sent, which can be as long as the body


class Problem(BaseModel):
    code: str
    message: str
    field: str | None
    retryable: bool


def describe(error: PreceptorError) -> dict[str, Any]:
    return {
        "code": error.code,
        "message": error.message[:LONGEST_MESSAGE],
        "field": error.field and error.field[:LONGEST_MESSAGE],
        "retryable": error.retry_after is not None,
    }


def error_response(error: PreceptorError, scheme: str = "Bearer") -> Response:
    headers = {} if error.retry_after is None else {"Retry-After": str(error.retry_after)}
    if isinstance(error, Unauthorized):
        headers["WWW-Authenticate"] = f'{scheme} realm="Preceptor"'
    return Response(orjson.dumps({"error": describe(error)}), error.status, headers, "application/json")


# Spelled out, since FastAPI would give errors the media type of the route's success.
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
