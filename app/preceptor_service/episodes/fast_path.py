"""Takes a well-formed `/decide` request through the same steps as its route, without an ASGI task."""

from collections.abc import Callable
from functools import partial
from time import perf_counter

import orjson
from pydantic import ValidationError
from starlette.types import Scope

from preceptor.core.errors import PreceptorError
from preceptor_service import metrics
from preceptor_service.config.cache import ConfigCache
from preceptor_service.episodes.batching import Batcher, refuse
from preceptor_service.episodes.entries import Outcome
from preceptor_service.episodes.intake import Checked, Intake, decision_reply
from preceptor_service.episodes.messages import Decide
from preceptor_service.web.cors import reply_headers
from preceptor_service.web.dependencies import FRONTEND_ROLES
from preceptor_service.web.middleware import JSON, failure_response, read_credential
from preceptor_service.web.rate_limits import RateLimits

# Sends a whole reply: its status, headers and body.
Reply = Callable[[int, list[tuple[bytes, bytes]], bytes], None]


class FastPath:
    def __init__(
        self, config: ConfigCache, limits: RateLimits, intake: Intake, batcher: Batcher, origins: list[str]
    ) -> None:
        self._config, self._limits, self._origins = config, limits, origins
        self._intake, self._batcher = intake, batcher

    def submit(self, scope: Scope, body: bytes | bytearray, reply: Reply) -> bool:
        """Queue the request, and call `reply` once its decision is committed.

        Return False, with nothing done, if it is invalid or must wait for the configuration cache. The route
        then takes it, so that each error is reported in one place only.
        """
        start = perf_counter()
        try:
            if not (caller := self._config.caller(read_credential(scope))):
                return False
            self._limits.check(caller)
            caller.require(*FRONTEND_ROLES)
            if self._batcher.is_full(caller):  # before the cost of parsing
                refuse(partial(self._answer, scope, reply, start, "", None))
                return True
            request = Decide.__pydantic_validator__.validate_json(body)
            entries, piggybacked = self._intake.decision_entries(caller, request)
        except (PreceptorError, ValidationError):
            return False
        if not self._config.version_for(request.tutor):
            return False
        self._limits.count(caller)
        done = partial(self._answer, scope, reply, start, request.request_id, piggybacked)
        self._batcher.submit(caller, entries, done)
        return True

    def _answer(
        self,
        scope: Scope,
        reply: Reply,
        start: float,
        request_id: str,
        piggybacked: Checked | None,
        outcomes: list[Outcome] | Exception,
    ) -> None:
        cors = reply_headers(scope, self._origins) if self._origins else []
        # Nothing is raised here: a traceback would keep each refused request alive until the next collection.
        if isinstance(outcome := outcomes if isinstance(outcomes, Exception) else outcomes[-1], Exception):
            response = failure_response(outcome, "/decide")
            reply(response.status_code, response.raw_headers + cors, bytes(response.body))
        else:
            assert isinstance(outcomes, list)
            body = orjson.dumps(decision_reply(request_id, piggybacked, outcomes))
            reply(200, [JSON, (b"content-length", b"%d" % len(body)), *cors], body)
        metrics.DECIDE_SECONDS.observe(perf_counter() - start)
