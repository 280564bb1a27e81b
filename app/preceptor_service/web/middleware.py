"""The ASGI middleware that authenticates a request, applies its limits, and reports its errors."""

import asyncio
import binascii
from base64 import b64decode
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import perf_counter
from typing import Any

import orjson
import structlog
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from preceptor.core.errors import PreceptorError, TooLarge, Unauthorized, Unavailable
from preceptor.core.options import spelling
from preceptor_service import metrics
from preceptor_service.web.callers import Caller
from preceptor_service.web.error_responses import error_response
from preceptor_service.web.quotas import Quota, Ticket
from preceptor_service.web.rate_limits import REFUSAL_PAUSE, RateLimits

PUBLIC = ("/healthz", "/readyz", "/docs", "/openapi.json")
PAGES = ("/status",)  # opened in a browser, which can only send a key as a password
LARGEST_BODY = 1_000_000
LARGEST_BODIES = {"/events": 16_000_000}
SMALL_BODY = 32_000  # exempt from the quota of bytes, so that large uploads never crowd out small requests
BYTES_PER_REQUEST = 100_000  # a larger body counts as several requests against the rate limit
JSON = (b"content-type", b"application/json")


class AdmissionMiddleware:
    """Passes a request on with its caller in `scope["caller"]`, and its body already read."""

    def __init__(
        self, app: ASGIApp, authenticate: Callable[[bytes], Awaitable[Caller]], limits: RateLimits
    ) -> None:
        self._app, self._authenticate, self._limits = app, authenticate, limits
        # Parsed JSON takes several times its own size, so these bound a worker's memory under overload.
        self._requests = Quota("requests at once", total=2000, per_student=64)
        self._bytes = Quota("bytes of bodies at once", total=64_000_000, per_student=16_000_000)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, path, has_replied = perf_counter(), scope["path"], False
        spelling.set(_as_json_field)

        async def send_reply(message: Message) -> None:
            nonlocal has_replied
            has_replied = True
            await send(message)

        try:
            await (self._app if path in PUBLIC else self._admit)(scope, receive, send_reply)
        except ClientDisconnect:
            return
        except Exception as error:
            response = failure_response(error, _route(scope), "Basic" if path in PAGES else "Bearer")
            if has_replied:
                raise  # the connection is cut, so that a partial download cannot pass for a whole one
            await response(scope, receive, send)
        metrics.SECONDS.labels(_route(scope)).observe(perf_counter() - start)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["caller"] = caller = await self._authenticate(read_credential(scope))
        self._limits.check(caller)
        self._limits.count(caller)
        try:
            self._requests.grow(ticket := Ticket(caller), 1)
        except PreceptorError:
            await asyncio.sleep(REFUSAL_PAUSE)
            raise
        try:
            body = await self._read_body(Request(scope, receive), ticket)
            # Every body is JSON, whatever curl or a browser called it.
            scope["headers"] = [JSON, *(pair for pair in scope["headers"] if pair[0] != JSON[0])]
            await self._app(scope, _replaying(body, receive), send)
        finally:
            self._requests.release(ticket)
            self._bytes.release(ticket)

    async def _read_body(self, request: Request, ticket: Ticket) -> bytes:
        limit, body = LARGEST_BODIES.get(request.scope["path"], LARGEST_BODY), bytearray()
        try:
            async with asyncio.timeout(None) as ticket.upload:
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > limit:
                        raise TooLarge(f"the body is over the limit of {limit:,} bytes")
                    if len(body) > SMALL_BODY:
                        self._bytes.grow(ticket, len(body))
        except TimeoutError:
            raise Unavailable("the service is overloaded, and dropped this upload") from None
        finally:
            ticket.upload = None
        self._limits.count(ticket.caller, len(body) // BYTES_PER_REQUEST)
        return bytes(body)


def failure_response(error: Exception, route: str, scheme: str = "Bearer") -> Response:
    """Make any exception's response. An unexpected one is logged, and the client is told no more."""
    if not isinstance(error, PreceptorError) or error.status == 500:
        structlog.get_logger().error("request failed", route=route, exc_info=error)
        error = PreceptorError("an internal error was logged")
    return error_response(error, scheme)


def read_credential(scope: Scope) -> bytes:
    """Return the key or token in the Authorization header."""
    given = None
    for name, value in scope["headers"]:
        if name == b"authorization":
            if given is not None and given != value:
                raise Unauthorized("the request has Authorization headers that differ; send one")
            given = value
    scheme, _, credential = (given or b"").partition(b" ")
    if scheme.lower() == b"bearer":
        return credential.strip()
    if scheme.lower() == b"basic" and scope["path"] in PAGES:
        with suppress(binascii.Error):
            return b64decode(credential).partition(b":")[2].strip()
    raise Unauthorized("send the header Authorization: Bearer KEY")


def _route(scope: Scope) -> str:
    """Return the route's template as a metric's label. The path would hold whatever a client sent."""
    return "/decide" if scope["path"] == "/decide" else getattr(scope.get("route"), "path", "other")


def _replaying(body: bytes, receive: Receive) -> Receive:
    """Wrap `receive` so that it first delivers the body that was already read."""
    pending: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return pending.pop() if pending else await receive()

    return replay


def _as_json_field(name: str, value: Any) -> str:
    """Spell an option in an error's message as a field of the request's body."""
    return f'"{name}"' if value is None else f'"{name}": {orjson.dumps(value).decode()}'
