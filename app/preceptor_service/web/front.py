"""What every request passes: the credential, the limits, the error shape and the metrics."""

import asyncio
import binascii
from base64 import b64decode
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from time import perf_counter

import orjson
import structlog
from pydantic import ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from preceptor.core.errors import PreceptorError, TooLarge, Unauthorized
from preceptor_service.access.callers import Caller
from preceptor_service.access.limits import Shares
from preceptor_service.episodes.batching import REFUSAL_PAUSE, refuse
from preceptor_service.episodes.intake import Checked, decision_reply
from preceptor_service.episodes.messages import Decide
from preceptor_service.episodes.planning import Outcome
from preceptor_service.monitoring import metrics
from preceptor_service.web.dependencies import FRONTEND_ROLES
from preceptor_service.web.errors import error_response
from preceptor_service.web.origins import reply_headers
from preceptor_service.worker import Worker

PUBLIC = ("/healthz", "/readyz", "/docs", "/openapi.json")
PAGES = ("/status",)  # opened in a browser, which can only send a key as a password
LARGEST_BODY = 1_000_000
LARGEST_BODIES = {"/events": 16_000_000}
SMALL_BODY = 32_000  # takes no share of the bytes, so that large uploads never crowd out small requests
BYTES_A_REQUEST = 100_000  # a larger body counts as several requests against the rate limit
JSON = (b"content-type", b"application/json")

# Sends a whole reply: its status, headers and body.
Reply = Callable[[int, list[tuple[bytes, bytes]], bytes], None]


class Front:
    def __init__(self, api: ASGIApp, worker: Worker) -> None:
        self._api, self._worker = api, worker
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
                    scope["caller"] = caller = await self._worker.catalog.authenticate(_credential(scope))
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
        self._worker.limits.check(caller)
        self._worker.limits.count(caller)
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
        self._worker.limits.count(caller, len(body) // BYTES_A_REQUEST)
        return bytes(body)

    def decide_directly(self, scope: Scope, body: bytes | bytearray, reply: Reply) -> bool:
        """Take a whole `/decide` request through its route's steps, with no task.

        Returns False, with nothing done, for one that is wrong or must wait for the catalog. The route then
        takes it, so a request is found wrong in one place only.
        """
        worker, start = self._worker, perf_counter()
        try:
            if not (caller := worker.catalog.caller(_credential(scope))):
                return False
            worker.limits.check(caller)
            caller.require(*FRONTEND_ROLES)
            if worker.batcher.is_full(caller):  # before the cost of parsing
                refuse(partial(self._answer, scope, reply, start, "", None))
                return True
            request = Decide.__pydantic_validator__.validate_json(body)
            entries, riding = worker.intake.decision_entries(caller, request)
        except (PreceptorError, ValidationError):
            return False
        if not worker.catalog.version_for(request.tutor):
            return False
        worker.limits.count(caller)
        done = partial(self._answer, scope, reply, start, request.request_id, riding)
        worker.batcher.submit(caller, entries, done)
        return True

    def _answer(
        self,
        scope: Scope,
        reply: Reply,
        start: float,
        request_id: str,
        riding: Checked | None,
        outcomes: list[Outcome] | Exception,
    ) -> None:
        origins = self._worker.settings.cors_origins
        cors = reply_headers(scope, origins) if origins else []
        # Nothing is raised here: a traceback would keep each refused request alive until the next collection.
        if isinstance(outcome := outcomes if isinstance(outcomes, Exception) else outcomes[-1], Exception):
            response = failure_response(outcome, "/decide")
            reply(response.status_code, response.raw_headers + cors, bytes(response.body))
        else:
            assert isinstance(outcomes, list)
            body = orjson.dumps(decision_reply(request_id, riding, outcomes))
            reply(200, [JSON, (b"content-length", b"%d" % len(body)), *cors], body)
        metrics.DECIDE_SECONDS.observe(perf_counter() - start)


def failure_response(error: Exception, route: str, scheme: str = "Bearer") -> Response:
    if not isinstance(error, PreceptorError) or error.status == 500:
        structlog.get_logger().error("request failed", route=route, exc_info=error)
        error = PreceptorError("an internal error was logged")
    metrics.ERRORS.labels(error.code).inc()
    return error_response(error, scheme)


def _credential(scope: Scope) -> bytes:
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
