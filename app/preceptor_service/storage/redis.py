"""An optional Redis connection. When Redis is absent, stopped or hung, callers carry on without it."""

import asyncio
from typing import Any

import hiredis
import structlog
from redis.asyncio import ConnectionPool
from redis.exceptions import RedisError

CALL_SECONDS = 0.3
CONNECT_SECONDS = 5  # TCP, TLS, the password and the database's number take a round trip or two each
RETRY_SECONDS = 1
# It writes keys in two slots, as real commands do, so a replica, a cluster or a full server refuses it.
PROBE = (
    "EVAL",
    "for _, key in ipairs(KEYS) do redis.call('SET', key, 1, 'EX', 1) end return 1",
    *(2, "preceptor:probe:a", "preceptor:probe:b"),
)


class OptionalRedis:
    """One connection, used directly: the client's pool and retries take longer than a round trip.

    A call never waits for a connection to be opened. `connect` or `stay_connected` does that.
    """

    def __init__(self, url: str | None) -> None:
        self._connection: Any = (
            ConnectionPool.from_url(url, socket_timeout=None, protocol=2).make_connection() if url else None
        )
        self.is_configured = bool(url)
        self._lock = asyncio.Lock()
        self._is_usable = False
        self._last_cause = ""

    async def connect(self) -> None:
        if self._connection is not None and not self._is_usable:
            self._is_usable = bool(await self._send(PROBE, CONNECT_SECONDS))
            if self._is_usable and self._last_cause:
                structlog.get_logger().info("redis works again")
                self._last_cause = ""

    async def stay_connected(self) -> None:
        while True:
            await asyncio.sleep(RETRY_SECONDS)
            await self.connect()

    async def call(self, *command: Any) -> Any:
        """Return the command's reply, or None if Redis is unavailable."""
        async with self._lock:
            return await self._send(command, CALL_SECONDS) if self._is_usable else None

    async def _send(self, command: tuple[Any, ...], seconds: float) -> Any:
        try:
            # Either step drops the connection if it is interrupted, so a late reply is never misread.
            async with asyncio.timeout(seconds):
                await self._connection.send_packed_command(hiredis.pack_command(command), check_health=False)
                return await self._connection.read_response()
        except (RedisError, OSError) as error:
            if (cause := f"{type(error).__name__}: {error}") != self._last_cause:
                structlog.get_logger().warning("carrying on without redis", cause=cause)
            self._last_cause = cause
            await self.close()
            return None

    async def close(self) -> None:
        self._is_usable = False
        if self._connection is not None:
            await self._connection.disconnect(nowait=True)
