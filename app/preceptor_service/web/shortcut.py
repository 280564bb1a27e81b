"""Carries a small `/decide` request from uvicorn's parser to the fast path, and its reply back in one write.

This saves an ASGI task and a second write, which together would add about a third to a decision's CPU time.
It only carries bytes: any request that the fast path declines goes to the ASGI application.
"""

from functools import partial
from typing import Any

from uvicorn.protocols.http.httptools_impl import RequestResponseCycle

from preceptor_service.web.http_protocol import HttpProtocol
from preceptor_service.web.middleware import SMALL_BODY


class DecideShortcut(HttpProtocol):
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
        if self._held and len(self.cycle.body) + len(body) <= SMALL_BODY:
            self.cycle.body += body
            self._header_bytes = 0
        else:
            self._release()
            super().on_body(body)

    def on_message_complete(self) -> None:
        if self._held and not self.flow.write_paused:
            cycle, fast_path = self.cycle, self.app_state["fast_path"]
            if fast_path.submit(cycle.scope, cycle.body, partial(self._reply, cycle)):
                self._held = self._is_receiving = cycle.more_body = False
                return
        self._release()
        super().on_message_complete()

    def _release(self) -> None:
        """Start the ASGI task of a request that was held back."""
        if self._held:
            self._held = False
            super()._start_asgi_task(self.cycle, self.app)

    def _reply(
        self, cycle: RequestResponseCycle, status: int, headers: list[tuple[bytes, bytes]], body: bytes
    ) -> None:
        cycle.response_started = cycle.response_complete = True
        self.write_reply(status, headers, body, cycle.keep_alive)
        self.on_response_complete()
