"""Calls the service within a deadline, and tells an outage from a fault in the integration."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import httpx
import orjson

RETRY_PAUSES = (0.05, 0.15)
Fields = dict[str, Any]


class PreceptorError(Exception):
    """A fault in the integration, which no fallback hides. `rejected` pairs events with their errors."""

    def __init__(
        self,
        message: str,
        field: str | None = None,
        code: str = "invalid",
        status: int | None = None,
        rejected: Sequence[tuple[Fields, Fields]] = (),
    ) -> None:
        super().__init__(message)
        self.field, self.code, self.status, self.rejected = field, code, status, list(rejected)


class Outage(ConnectionError):
    """The service is down, hung or overloaded. The same call may work later."""


def encode(fields: Fields) -> bytes:
    """Return JSON. NumPy numbers and datetimes are accepted, and NaN becomes null, which means unknown."""
    return orjson.dumps(fields, _plain, orjson.OPT_SERIALIZE_NUMPY)


def _plain(value: Any) -> Any:
    """Convert a pandas Timestamp, or a Series of features."""
    return value.isoformat() if hasattr(value, "isoformat") else value.to_dict()


class Transport:
    def __init__(self, url: str, key: str | Callable[[], str], **options: Any) -> None:
        if not url.startswith(("http://", "https://")):
            raise PreceptorError("url: it must start with http:// or https://", "url")
        self.http = httpx.Client(base_url=url, **options)
        self._issue = key if callable(key) else lambda: key
        self._credential: str | None = None
        self._limited_until = 0.0

    def post(self, path: str, fields: Fields, deadline: float) -> Fields:
        # httpx limits each phase of a call, but not the whole nor a name look-up, so a thread makes the call.
        pool = ThreadPoolExecutor(1)
        call = partial(self.call, "POST", path, deadline, content=encode(fields))
        try:
            reply = pool.submit(call)
        except RuntimeError:  # a pool takes no work once the main thread has ended
            return call().json()
        pool.shutdown(wait=False)
        try:
            return reply.result(deadline - time.monotonic()).json()
        except TimeoutError:
            raise Outage("the service did not answer in time") from None

    def call(self, method: str, path: str, deadline: float, **options: Any) -> httpx.Response:
        """Make a request, and retry it until the deadline unless the service sends `Retry-After`."""
        if time.monotonic() < self._limited_until:
            raise Outage("over the rate limit")
        for pause in (0, *RETRY_PAUSES):
            cause = "the service did not answer in time"
            if (seconds := deadline - time.monotonic() - pause) <= 0:
                break
            time.sleep(pause)
            try:
                response = self._authorised(method, path, timeout=seconds, **options)
            except (
                httpx.NetworkError,
                httpx.RemoteProtocolError,
                httpx.ProxyError,
                ConnectionError,
            ) as error:
                cause = f"the service cannot be reached: {error}"
                continue
            except httpx.TimeoutException:
                break
            if response.status_code < 500 and response.status_code not in (408, 429):
                return _checked(response)
            cause = f"the service answered {response.status_code}"
            if (wait := response.headers.get("Retry-After", "")).isdecimal():
                if response.status_code == 429:
                    self._limited_until = time.monotonic() + int(wait)
                break
        raise Outage(cause)

    def _authorised(self, method: str, path: str, **options: Any) -> httpx.Response:
        for credential in (self._credential, None):
            self._credential = credential or self._issue().strip()
            headers = {
                "Authorization": f"Bearer {self._credential}".strip(),
                "Content-Type": "application/json",
            }
            response = self.http.request(method, path, headers=headers, **options)
            if response.status_code != 401:
                break
        return response


def _checked(response: httpx.Response) -> httpx.Response:
    status, kind = response.status_code, response.headers.get("Content-Type", "")
    if response.is_success and ("json" in kind or "parquet" in kind):
        return response
    match response.json() if "json" in kind else None:
        case {"error": {"message": message, "field": field, "code": code}}:
            raise PreceptorError(message, field, code, status)
    message = f"{response.url} answered {status}, and not as Preceptor does"
    raise PreceptorError(message, None, "unexpected", status)
