"""What every request passes: the credential, the limits, the error shape and the metrics."""

import asyncio
import binascii
from base64 import b64decode
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from time import perf_counter

import structlog
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from preceptor.core.errors import PreceptorError, TooLarge, Unauthorized
from preceptor_service import metrics
from preceptor_service.web.callers import Caller
from preceptor_service.web.errors import error_response
from preceptor_service.web.rate_limits import REFUSAL_PAUSE, RateLimits, Shares

PUBLIC = ("/healthz", "/readyz", "/docs", "/openapi.json")
PAGES = ("/status",)  # opened in a browser, which can only send a key as a password
LARGEST_BODY = 1_000_000
LARGEST_BODIES = {"/events": 16_000_000}
SMALL_BODY = 32_000  # takes no share of the bytes, so that large uploads never crowd out small requests
BYTES_A_REQUEST = 100_000  # a larger body counts as several requests against the rate limit
JSON = (b"content-type", b"application/json")


class AdmissionMiddleware:
    def __init__(
        self, api: ASGIApp, authenticate: Callable[[bytes], Awaitable[Caller]], limits: RateLimits
    ) -> None:
        self._api, self._authenticate, self._limits = api, authenticate, limits
        # Parsed JSON takes several times its own size, so these bound a worker's memory under overload.
        self._requests = Shares("requests at once", total=2000, per_student=64)
        self._bytes = Shares("bytes of bodies at once", total=64_000_000, per_student=16_000_000)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._api(scope, receive, send)
        start, path, body = perf_counter(), scope["path"], b""
        try:
            with ExitStack() as held:
                if path not in PUBLIC:
                    scope["caller"] = caller = await self._authenticate(read_credential(scope))
                    await self._admit(caller, held)
                    body = await self._read(Request(scope, receive), caller, held)
                    # Every body is JSON, whatever curl or a browser called it.
                    scope["headers"] = [JSON, *(pair for pair in scope["headers"] if pair[0] != JSON[0])]
                await self._api(scope, _replaying(body, receive), _noting(scope, send))
        except ClientDisconnect:
            return
        except Exception as error:
            response = failure_response(error, _route(scope), "Basic" if path in PAGES else "Bearer")
            if "answered" in scope:
                raise  # the connection is cut, so that a partial download cannot pass for a whole one
            await response(scope, receive, send)
        metrics.SECONDS.labels(_route(scope)).observe(perf_counter() - start)

    async def _admit(self, caller: Caller, held: ExitStack) -> None:
        self._limits.check(caller)
        self._limits.count(caller)
        try:
            self._requests.take(caller, 1)
        except PreceptorError:
            await asyncio.sleep(REFUSAL_PAUSE)
            raise
        held.callback(self._requests.release, caller, 1)

    async def _read(self, request: Request, caller: Caller, held: ExitStack) -> bytes:
        limit, body, taken = LARGEST_BODIES.get(request.scope["path"], LARGEST_BODY), bytearray(), 0
        held.callback(lambda: self._bytes.release(caller, taken))
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise TooLarge(f"the body is over the limit of {limit:,} bytes")
            if len(body) > SMALL_BODY:
                self._bytes.take(caller, len(body) - taken)
                taken = len(body)
        self._limits.count(caller, len(body) // BYTES_A_REQUEST)
        return bytes(body)


def failure_response(error: Exception, route: str, scheme: str = "Bearer") -> Response:
    if not isinstance(error, PreceptorError) or error.status == 500:
        structlog.get_logger().error("request failed", route=route, exc_info=error)
        error = PreceptorError("an internal error was logged")
    metrics.ERRORS.labels(error.code).inc()
    return error_response(error, scheme)


def read_credential(scope: Scope) -> bytes:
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
    """The route's template, never the path, which holds whatever a client put there."""
    return "/decide" if scope["path"] == "/decide" else getattr(scope.get("route"), "path", "other")


def _replaying(body: bytes, receive: Receive) -> Receive:
    pending: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return pending.pop() if pending else await receive()

    return replay


def _noting(scope: Scope, send: Send) -> Send:
    async def note(message: Message) -> None:
        scope["answered"] = True
        await send(message)

    return note
