"""Extends uvicorn's HTTP/1.1 protocol with timeouts, a limit on headers, and declining an `Upgrade`."""

import asyncio
from math import inf

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from preceptor.core.errors import PreceptorError, RequestTimeout, TooLarge, Unreadable
from preceptor_service import metrics
from preceptor_service.web.error_responses import error_response

LARGEST_HEADERS = 65_536
SLOWEST_UPLOAD = 1000  # bytes a second
# These are multiples of the `client_timeout` setting.
UPLOAD_TIMEOUTS = 30  # for a whole request to arrive
DOWNLOAD_TIMEOUTS = 3  # for a client to take more of a reply; socket buffers hide a slow reader's progress


class HttpProtocol(HttpToolsProtocol):
    """One client's connection, with a periodic timer that closes it if the client stalls.

    That timer also replaces uvicorn's keep-alive timer, which is made and cancelled for every request.
    """

    _is_receiving = False  # a request has begun, and is not whole yet
    _request_began = 0.0
    _last_active = 0.0  # when a request began, enough more of it came, or a reply ended
    _writing_paused = inf
    _recent_bytes = 0  # since `_last_active`
    _header_bytes = 0  # since the request began, or since the last piece of its body

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timeout: float = self.app_state["settings"].client_timeout
        self._last_active = self.loop.time()
        self._timer = self.loop.call_later(self._timeout / 4, self._check_progress)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._recent_bytes += len(data)
        self._header_bytes += len(data)
        try:
            while data:
                try:
                    self.parser.feed_data(data)
                    break
                except httptools.HttpParserUpgrade as upgrade:
                    data = self._decline_upgrade() + data[upgrade.args[0] :]
        except httptools.HttpParserError:
            return self._refuse(Unreadable("the request is not valid HTTP/1.1"))
        if self._header_bytes > LARGEST_HEADERS:
            self._refuse(TooLarge(f"the headers are over the limit of {LARGEST_HEADERS:,} bytes"))

    def _should_upgrade(self) -> bool:
        """Make uvicorn skip a request with an `Upgrade`, which `_decline_upgrade` then presents again."""
        return True

    def _decline_upgrade(self) -> bytes:
        """Return the request's head without its `Upgrade`, for a new parser.

        Java and `curl --http2` offer h2c, and httptools takes the body that follows for the new protocol.
        """
        lines = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        if len(lines) == len(self.headers):
            raise httptools.HttpParserError("CONNECT is not served")
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn's own has
        return b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, b"".join(lines))

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._is_receiving = True
        self._request_began = self._last_active = self.loop.time()
        self._recent_bytes = self._header_bytes = 0

    def on_body(self, body: bytes) -> None:
        super().on_body(body)
        self._header_bytes = 0

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._is_receiving = False

    def on_response_complete(self) -> None:
        self._last_active = self.loop.time()
        if not self.transport.is_closing():
            self.flow.resume_reading()
            if self.pipeline:
                self._start_asgi_task(*self.pipeline.pop())

    def pause_writing(self) -> None:
        super().pause_writing()
        self._writing_paused = self.loop.time()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._writing_paused = inf

    def _check_progress(self) -> None:
        """Close a connection whose download or upload has stalled, or that has been idle too long."""
        now, timeout = self.loop.time(), self._timeout
        self._timer = self.loop.call_later(timeout / 4, self._check_progress)
        is_answering = self.cycle and not self.cycle.response_complete and not self.cycle.more_body
        if now - self._writing_paused > DOWNLOAD_TIMEOUTS * timeout:
            metrics.ERRORS.labels(RequestTimeout.code).inc()
            self.transport.abort()
        elif is_answering or self.pipeline or self.flow.read_paused:
            self._last_active = self._request_began = now  # the client is waiting for us
        elif self._is_receiving and not self.transport.is_closing():
            if self._recent_bytes >= SLOWEST_UPLOAD * timeout:
                self._last_active, self._recent_bytes = now, 0
            if now - self._last_active > timeout or now - self._request_began > UPLOAD_TIMEOUTS * timeout:
                self._refuse(RequestTimeout("the request stalled, or arrived too slowly"))
        elif now - self._last_active > (self.timeout_keep_alive if self.cycle else timeout):
            self.transport.abort()  # `close` would wait for ever on bytes that the client does not take

    def _refuse(self, error: PreceptorError) -> None:
        """Close the connection. Send the error first, unless it would land inside another reply."""
        response, cycle = error_response(error), self.cycle
        is_unanswered = cycle and cycle.more_body and not cycle.response_started
        is_new = not cycle or (cycle.response_complete and cycle.scope is not self.scope)
        if (is_unanswered or is_new) and not self.pipeline:
            self.write_reply(response.status_code, response.raw_headers, bytes(response.body), False)
        self.transport.close()

    def write_reply(
        self, status: int, headers: list[tuple[bytes, bytes]], body: bytes, keep_alive: bool
    ) -> None:
        if not self.transport.is_closing():
            lines = b"\r\n".join(map(b": ".join, headers))
            ending = b"\r\n\r\n" if keep_alive else b"\r\nconnection: close\r\n\r\n"
            self.transport.write(b"".join((STATUS_LINE[status], lines, ending, body)))
            if not keep_alive:
                self.transport.close()
