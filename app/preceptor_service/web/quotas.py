"""Limits on what requests hold at the same time, so that no caller can starve the others."""

import asyncio
from collections import Counter
from dataclasses import dataclass

from preceptor.core.errors import RateLimited, Unavailable
from preceptor_service.web.callers import Caller


@dataclass(eq=False)
class Ticket:
    """One request in flight. While its body is still arriving, expiring `upload` cancels it."""

    caller: Caller
    upload: asyncio.Timeout | None = None


class Quota:
    """A pool of requests or bytes. A key may hold half of it, and so may all students' tokens together.

    When the pool is full, an unfinished upload of the student who holds most is dropped, as in
    longest-queue-drop scheduling. Otherwise a few stalled uploads would shut every other student out.
    """

    def __init__(self, unit: str, total: int, per_student: int) -> None:
        self._unit, self._total, self._per_student = unit, total, per_student
        self._by_account: Counter[str] = Counter()
        self._by_ticket: Counter[Ticket] = Counter()

    def grow(self, ticket: Ticket, size: int) -> None:
        """Raise what the request holds to `size`, or refuse it."""
        amount, limits = size - self._by_ticket[ticket], self._limits(ticket.caller)
        account = ticket.caller.account
        if (wanted := self._by_account[account] + amount) > limits[account]:
            raise RateLimited(f"this credential is over its share of {limits[account]:,} {self._unit}", 1)
        while any(self._by_account[name] + amount > limit for name, limit in limits.items()):
            self._preempt(wanted)
        self._by_ticket[ticket] = size
        self._by_account.update(dict.fromkeys(limits, amount))

    def release(self, ticket: Ticket) -> None:
        if amount := self._by_ticket.pop(ticket, 0):
            for name in self._limits(ticket.caller):
                if left := self._by_account.pop(name) - amount:
                    self._by_account[name] = left

    def _preempt(self, wanted: int) -> None:
        """Drop the oldest upload of the student who holds most, if they hold at least `wanted`."""
        uploads = (ticket for ticket in self._by_ticket if ticket.upload and ticket.caller.student)
        victim = max(uploads, key=lambda ticket: self._by_account[ticket.caller.account], default=None)
        if not (victim and victim.upload) or self._by_account[victim.caller.account] < wanted:
            raise Unavailable("the service is overloaded")
        victim.upload.reschedule(0)
        victim.upload = None
        self.release(victim)

    def _limits(self, caller: Caller) -> dict[str, int]:
        """Return the limit of each account that this caller draws on."""
        if caller.student:
            return {caller.account: self._per_student, "students": self._total // 2, "everyone": self._total}
        return {caller.account: self._total // 2, "everyone": self._total}
