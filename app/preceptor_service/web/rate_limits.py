"""Rate limits and shares, by credential and never by address: a whole class often shares one."""

import time
from collections import Counter

from preceptor.core.errors import RateLimited, Unavailable
from preceptor_service.settings import Settings
from preceptor_service.storage.redis import OptionalRedis
from preceptor_service.web.callers import Caller

WINDOW = 60  # seconds
REFUSAL_PAUSE = 0.25  # seconds; clients that retry at once would otherwise leave no time to serve anyone
ADD = """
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
        self._unshared: Counter[str] = Counter()

    def check(self, caller: Caller) -> None:
        moment = int(time.time())
        if moment // WINDOW != self._window:
            self._window, self._totals, self._unshared = moment // WINDOW, Counter(), Counter()
        name = caller.student or caller.key_id
        limit = self._settings.token_rate if caller.student else self._settings.key_rate
        if self._totals[name] >= limit:
            raise RateLimited(f"over the limit of {limit} requests a minute", WINDOW - moment % WINDOW)

    def count(self, caller: Caller, requests: int = 1) -> None:
        name = caller.student or caller.key_id
        self._totals[name] += requests
        self._unshared[name] += requests

    async def share(self) -> None:
        window, counts, self._unshared = self._window, self._unshared, Counter()
        if counts:
            keys = [f"preceptor:rate:{window}:{name}" for name in counts]
            totals = await self._redis.call("EVAL", ADD, len(keys), *keys, *counts.values())
            for name, total in zip(counts, totals, strict=True) if totals and window == self._window else ():
                self._totals[name] = max(self._totals[name], total + self._unshared[name])


class Shares:
    """Divides something that requests hold while they last, so that no one caller can hold all of it.

    A key may hold half of the total, and so may all students' tokens together.
    """

    def __init__(self, what: str, total: int, per_student: int) -> None:
        self._what, self._total, self._per_student = what, total, per_student
        self._held: Counter[str] = Counter()

    def take(self, caller: Caller, amount: int) -> None:
        own, *common = limits = self._limits(caller)
        if self._held[own[0]] + amount > own[1]:
            raise RateLimited(f"this credential is over its share of {own[1]:,} {self._what}", 1)
        if any(self._held[name] + amount > limit for name, limit in common):
            raise Unavailable("the service is overloaded")
        for name, _ in limits:
            self._held[name] += amount

    def release(self, caller: Caller, amount: int) -> None:
        for name, _ in self._limits(caller):
            if left := self._held.pop(name, 0) - amount:
                self._held[name] = left

    def _limits(self, caller: Caller) -> list[tuple[str, int]]:
        """Each account that this caller draws on, with its limit. The caller's own comes first."""
        half, whole = self._total // 2, ("everyone", self._total)
        if caller.student:
            return [(caller.student, self._per_student), ("students", half), whole]
        return [(caller.key_id, half), whole]
