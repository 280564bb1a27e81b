"""Takes a batch through the decision path: load the episodes' states, plan the rows, and commit them."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from preceptor.core.errors import Erased, Unavailable
from preceptor_service import metrics
from preceptor_service.episodes import log
from preceptor_service.episodes.appending import Appender
from preceptor_service.episodes.entries import Entry, Outcome
from preceptor_service.episodes.loading import StateLoader
from preceptor_service.episodes.log import EpisodeKey
from preceptor_service.episodes.planner import BatchPlan
from preceptor_service.episodes.replaying import in_thread_if_long
from preceptor_service.storage.database import Database

ATTEMPTS = 20


class BatchRecorder:
    """Commits optimistically: it trusts the cache, and tries again if the log's constraints refuse."""

    def __init__(self, database: Database, loader: StateLoader) -> None:
        self._database, self._loader = database, loader
        self._appender = Appender(database)
        self._rng = np.random.default_rng()

    async def record(
        self, entries: Sequence[Entry], while_waiting: Callable[[], None] = lambda: None
    ) -> list[Outcome]:
        """Return each entry's outcome once it is committed. `while_waiting` runs while the database works."""
        keys = {entry.key for entry in entries}
        states = await self._loader.from_cache(keys)
        asyncio.get_running_loop().call_soon(while_waiting)
        to_read = keys - states.keys()
        for _ in range(ATTEMPTS):
            if to_read:
                known = {key: states.pop(key) for key in to_read & states.keys()}
                states |= await self._loader.from_log(to_read, known, entries)

            plan, not_erased = BatchPlan(states, self._rng), [one for one in entries if one.key in states]
            await in_thread_if_long(states.values(), plan.apply, not_erased)

            if not (to_read := plan.needs_log or await self._commit(plan.new_rows())):
                self._loader.cache.stage({key: state.pack() for key, state in plan.states.items()})
                return [
                    plan.outcomes.get(entry) or Erased("this student was erased", "student")
                    for entry in entries
                ]
        raise Unavailable("too many concurrent requests for one student")

    async def flush_cache(self) -> None:
        """Write the last batch's states, which would otherwise go with the next batch's read."""
        await self._loader.cache.exchange()

    def close(self) -> None:
        self._appender.close()

    async def _commit(self, rows: list[log.Row]) -> set[EpisodeKey]:
        """Commit every row, or else none and return the episodes with a repeat, a race or a stale cache."""
        if rows and not await self._appender.append(rows):
            return await self._database.with_timeout(log.find_clashes, rows) or set(map(log.key_of, rows))
        tally = Counter((row.tutor, row.kind, row.policy, row.action, row.chosen_by) for row in rows)
        for (tutor, kind, policy, action, chosen_by), count in tally.items():
            if kind == "decision":
                metrics.DECISIONS.labels(tutor, policy, action).inc(count)
            else:
                metrics.EVENTS.labels(tutor, kind).inc(count)
            if chosen_by == "tutor":
                metrics.FALLBACKS.labels(tutor).inc(count)
        return set()
