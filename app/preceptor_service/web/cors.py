"""CORS middleware that logs the origins it refuses, since a page cannot tell a refusal from an outage."""

from math import inf
from time import monotonic

import structlog
from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp, Scope

from preceptor_service import metrics

QUIET_SECONDS = 60  # anyone can send such a request, so it must not be able to fill the log


def reply_headers(scope: Scope, origins: list[str]) -> list[tuple[bytes, bytes]]:
    """Return the CORS headers for a reply on the fast path, which does not pass through the middleware."""
    for name, origin in scope["headers"]:
        if name == b"origin" and origin.decode("latin-1") in origins:
            exposed = (b"access-control-expose-headers", b"Retry-After")
            return [(b"access-control-allow-origin", origin), exposed, (b"vary", b"Origin")]
    return []


class LoggingCORSMiddleware(CORSMiddleware):
    def __init__(self, app: ASGIApp, origins: list[str]) -> None:
        headers = ["Authorization", "Content-Type"]
        super().__init__(app, origins, ["POST"], headers, expose_headers=["Retry-After"], max_age=7200)
        self._logged_at = -inf

    def preflight_response(self, request_headers: Headers) -> Response:
        if not self.is_allowed_origin(origin := request_headers["origin"]):
            metrics.ERRORS.labels("unlisted_origin").inc()
            if monotonic() - self._logged_at > QUIET_SECONDS:
                self._logged_at = monotonic()
                message = "a page was refused, since PRECEPTOR_CORS_ORIGINS does not list its origin"
                structlog.get_logger().warning(message, origin=origin[:200])
        return super().preflight_response(request_headers)
