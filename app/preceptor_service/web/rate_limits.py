"""Fixed-window rate limits. They count by credential, since a whole class often shares one address."""

import time
from collections import Counter

from preceptor.core.errors import RateLimited
from preceptor_service.settings import Settings
from preceptor_service.storage.redis import OptionalRedis
from preceptor_service.web.callers import Caller

WINDOW = 60  # seconds
REFUSAL_PAUSE = 0.25  # seconds; clients that retry at once would otherwise leave no time to serve anyone
ADD_COUNTS = """
local totals = {}
for i, key in ipairs(KEYS) do
    totals[i] = redis.call('INCRBY', key, ARGV[i])
    redis.call('EXPIRE', key, 120)
end
return totals
"""


class RateLimits:
    """Counts each minute's requests in the worker, and pools the counts in Redis off the request's path."""

    def __init__(self, settings: Settings, redis: OptionalRedis) -> None:
        self._settings, self._redis = settings, redis
        self._window = 0
        self._totals: Counter[str] = Counter()
        self._unsynced: Counter[str] = Counter()

    def check(self, caller: Caller) -> None:
        """Raise `RateLimited` if the caller has used up this minute's requests."""
        moment = int(time.time())
        if moment // WINDOW != self._window:
            self._window, self._totals, self._unsynced = moment // WINDOW, Counter(), Counter()
        limit = self._settings.token_rate if caller.student else self._settings.key_rate
        if self._totals[caller.account] >= limit:
            raise RateLimited(f"over the limit of {limit} requests a minute", WINDOW - moment % WINDOW)

    def count(self, caller: Caller, requests: int = 1) -> None:
        self._totals[caller.account] += requests
        self._unsynced[caller.account] += requests

    async def sync(self) -> None:
        """Add this worker's new counts to those in Redis, and read back all workers' totals."""
        window, counts, self._unsynced = self._window, self._unsynced, Counter()
        if counts:
            keys = [f"preceptor:rate:{window}:{name}" for name in counts]
            totals = await self._redis.call("EVAL", ADD_COUNTS, len(keys), *keys, *counts.values())
            for name, total in zip(counts, totals, strict=True) if totals and window == self._window else ():
                self._totals[name] = max(self._totals[name], total + self._unsynced[name])
