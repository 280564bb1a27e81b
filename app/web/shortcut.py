"""A shortcut through uvicorn for `/decide`, where ASGI and FastAPI would take longer than the decision.

uvicorn still parses the request and keeps the connection. A request that is whole, small and valid goes
straight to the batch, and its reply is one write. Any other takes the ordinary route.
"""

from functools import partial
from time import perf_counter
from typing import Any

import orjson
from pydantic import ValidationError
from uvicorn.protocols.http.flow_control import HIGH_WATER_LIMIT
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from app.episodes.batching import refuse
from app.episodes.intake import Checked, decision_reply
from app.episodes.messages import Decide
from app.episodes.planning import Outcome
from app.errors import PreceptorError
from app.monitoring import metrics
from app.web.front import failure_response
from app.worker import Worker

JSON = b"content-type: application/json\r\ncontent-length: %d\r\n"
CORS = b"access-control-allow-origin: %b\r\naccess-control-expose-headers: Retry-After\r\nvary: Origin\r\n"
read_decide = Decide.__pydantic_validator__.validate_json


class DecideShortcut(HttpToolsProtocol):
    _held = False  # a `/decide` whose body is still arriving

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        is_decide = cycle.scope["path"] == "/decide" and cycle.scope["method"] == "POST"
        # A pipelined request starts late, when its body may be long past.
        if (
            is_decide
            and cycle is self.cycle
            and cycle.more_body
            and not (cycle.body or cycle.waiting_for_100_continue)
        ):
            self._held = True
        else:
            super()._start_asgi_task(cycle, app)

    def on_body(self, body: bytes) -> None:
        super().on_body(body)
        if self._held and len(self.cycle.body) > HIGH_WATER_LIMIT:
            self._release()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if self._held:
            if self.flow.write_paused or not self._submit(self.app_state["worker"], self.cycle):
                self._release()
            self._held = False

    def _release(self) -> None:
        self._held = False
        super()._start_asgi_task(self.cycle, self.app)

    def _submit(self, worker: Worker, cycle: RequestResponseCycle) -> bool:
        start, headers = perf_counter(), dict(self.headers)
        scheme, _, credential = headers.get(b"authorization", b"").partition(b" ")
        origin = headers.get(b"origin")
        cors = CORS % origin if origin and origin.decode("latin-1") in worker.settings.cors_origins else b""
        try:
            if scheme != b"Bearer" or not (caller := worker.catalog.caller(credential)):
                return False
            worker.limits.check(caller)
            caller.require("tutor", "student")
            if worker.batcher.is_full:  # before the cost of parsing
                refuse(partial(self._reply, cycle, "", None, cors, start))
                return True
            request = read_decide(cycle.body)
            entries, riding = worker.intake.decision_entries(caller, request)
        except (PreceptorError, ValidationError):
            return False
        if not worker.catalog.version_for(request.tutor):
            return False
        worker.limits.count(caller)
        worker.batcher.submit(entries, partial(self._reply, cycle, request.request_id, riding, cors, start))
        return True

    def _reply(
        self,
        cycle: RequestResponseCycle,
        request_id: str,
        riding: Checked | None,
        cors: bytes,
        start: float,
        outcomes: list[Outcome] | Exception,
    ) -> None:
        # Nothing is raised here: a traceback would keep each refused request alive until the next collection.
        if isinstance(outcome := outcomes if isinstance(outcomes, Exception) else outcomes[-1], Exception):
            response = failure_response(outcome, "/decide")
            status, body = response.status_code, bytes(response.body)
            headers = b"".join(b"%b: %b\r\n" % header for header in response.raw_headers)
        else:
            assert isinstance(outcomes, list)
            status, body = 200, orjson.dumps(decision_reply(request_id, riding, outcomes))
            headers = JSON % len(body)
        cycle.response_started = cycle.response_complete = True
        if not self.transport.is_closing():
            ending = b"\r\n" if cycle.keep_alive else b"connection: close\r\n\r\n"
            self.transport.write(b"".join((STATUS_LINE[status], headers, cors, ending, body)))
            if not cycle.keep_alive:
                self.transport.close()
            self.on_response_complete()
        metrics.DECIDE_SECONDS.observe(perf_counter() - start)
