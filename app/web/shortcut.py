"""Carries a small `/decide` request from uvicorn's parser to the front, and its reply back in one write.

This saves an ASGI task and a second write, which together would add about a third to a decision's CPU time.
The request's meaning is the front's business, and any request that it hands back takes the ordinary route.
"""

from functools import partial
from typing import Any

from uvicorn.protocols.http.httptools_impl import RequestResponseCycle

from app.web.connection import Connection
from app.web.front import SMALL_BODY


class DecideShortcut(Connection):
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
        if self._held and len(self.cycle.body) > SMALL_BODY:
            self._release()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if self._held:
            cycle, front = self.cycle, self.app_state["front"]
            reply = partial(self._reply, cycle)
            if self.flow.write_paused or not front.decide_directly(cycle.scope, cycle.body, reply):
                self._release()
            self._held = False

    def _release(self) -> None:
        self._held = False
        super()._start_asgi_task(self.cycle, self.app)

    def _reply(
        self, cycle: RequestResponseCycle, status: int, headers: list[tuple[bytes, bytes]], body: bytes
    ) -> None:
        cycle.response_started = cycle.response_complete = True
        self.write_reply(status, headers, body, cycle.keep_alive)
        self.on_response_complete()
