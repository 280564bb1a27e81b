"""Group commit: the requests that arrive while one batch commits form the next, so none waits on a timer."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable

from preceptor.core.errors import Unavailable
from preceptor_service.episodes.entries import Entry, Outcome
from preceptor_service.episodes.recorder import BatchRecorder
from preceptor_service.web.callers import Caller
from preceptor_service.web.rate_limits import REFUSAL_PAUSE

LARGEST_BATCH = 256
# The share of the queue that one student's token may fill. An API key has no such limit, since one backend
# often serves every student.
STUDENT_SHARE = 1 / 8

# A callback that gets an outcome for each entry, or the error that failed the whole job. It must not raise.
Done = Callable[[list[Outcome] | Exception], None]
Job = tuple[list[Entry], Done, str | None]  # the last is the student, if a token sent it


def refuse(done: Done) -> None:
    """Refuse after a pause, since clients that retry at once would leave no time to serve anyone."""
    asyncio.get_running_loop().call_later(REFUSAL_PAUSE, done, Unavailable("the service is overloaded"))


class Batcher:
    def __init__(self, recorder: BatchRecorder, queue_limit: int) -> None:
        self._recorder, self._queue_limit = recorder, queue_limit
        self._jobs: deque[Job] = deque()
        self._queued = 0
        self._queued_by_student: Counter[str] = Counter()
        self._committed: list[tuple[Done, list[Outcome]]] = []
        self._draining: asyncio.Task[None] | None = None

    def is_full(self, caller: Caller) -> bool:
        """Whether the queue, or this caller's share of it, has no room."""
        if caller.student and self._queued_by_student[caller.student] >= STUDENT_SHARE * self._queue_limit:
            return True
        return self._queued >= self._queue_limit

    def submit(self, caller: Caller, entries: list[Entry], done: Done) -> None:
        if self.is_full(caller):
            return refuse(done)
        self._jobs.append((entries, done, caller.student))
        self._queued += len(entries)
        if caller.student:
            self._queued_by_student[caller.student] += len(entries)
        if self._draining is None:
            self._draining = asyncio.create_task(self._drain())

    async def outcomes(self, caller: Caller, entries: list[Entry]) -> list[Outcome]:
        future: asyncio.Future[list[Outcome] | Exception] = asyncio.get_running_loop().create_future()
        self.submit(caller, entries, future.set_result)
        if isinstance(outcomes := await asyncio.shield(future), Exception):
            raise outcomes
        return outcomes

    async def _drain(self) -> None:
        try:
            while self._jobs:
                await self._run(self._take(LARGEST_BATCH))
                # With another batch waiting, the replies go out while the database works on that one.
                if not self._jobs:
                    self._reply()
                    await self._recorder.flush_cache()
        finally:
            self._draining = None

    def _take(self, most: float) -> list[Job]:
        batch, floor = [], self._queued - most
        while self._jobs and self._queued > floor:
            entries, _, student = job = self._jobs.popleft()
            batch.append(job)
            self._queued -= len(entries)
            if student and (left := self._queued_by_student.pop(student) - len(entries)):
                self._queued_by_student[student] = left
        return batch

    async def _run(self, batch: list[Job]) -> None:
        try:
            outcomes = await self._recorder.record(
                [entry for entries, *_ in batch for entry in entries], self._reply
            )
        except Unavailable as error:
            # Those in the queue have waited on the same database, and should not wait a second time.
            for _, done, _ in [*batch, *self._take(float("inf"))]:
                done(error)
        except Exception as error:
            if len(batch) == 1:
                return batch[0][1](error)
            for job in batch:  # so that only the request at fault fails
                await self._run([job])
        else:
            start = 0
            for entries, done, _ in batch:
                self._committed.append((done, outcomes[start : (start := start + len(entries))]))

    def _reply(self) -> None:
        committed, self._committed = self._committed, []
        for done, outcomes in committed:
            done(outcomes)
