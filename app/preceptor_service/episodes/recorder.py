"""Takes a batch through the decision path: one exchange with the cache, one plan, one commit."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from sqlalchemy import Connection, select

from preceptor.core.errors import Erased, Unavailable
from preceptor_service import metrics
from preceptor_service.access.pseudonyms import Pseudonyms
from preceptor_service.config.cache import ConfigCache
from preceptor_service.enrolment.randomisation import Newcomer, enrol
from preceptor_service.enrolment.student_ids import spellings
from preceptor_service.episodes import history, log
from preceptor_service.episodes.appending import Appender
from preceptor_service.episodes.cache import EpisodeCache
from preceptor_service.episodes.entries import Entry, EpisodeKey
from preceptor_service.episodes.planning import Outcome, Plan
from preceptor_service.episodes.state import Episode, from_bytes, head_of, rebuild
from preceptor_service.storage.database import Database
from preceptor_service.storage.schema import assignments

ATTEMPTS = 20
EPISODES_A_READ = 32
LONG_REPLAY = 200  # rows; more than this are replayed in a thread, so that the event loop keeps turning
Waiting = dict[EpisodeKey, list[Entry]]


class Recorder:
    def __init__(self, database: Database, config: ConfigCache, cache: EpisodeCache) -> None:
        self._database, self._config, self._cache = database, config, cache
        self._appender = Appender(database)
        self._rng = np.random.default_rng()

    async def record(
        self, entries: Sequence[Entry], meanwhile: Callable[[], None] = lambda: None
    ) -> list[Outcome]:
        """An outcome for each entry, once its rows are committed. `meanwhile` runs during that wait."""
        keys = {entry.key for entry in entries}
        episodes = await self._from_cache(keys)
        asyncio.get_running_loop().call_soon(meanwhile)
        doubtful = keys - episodes.keys()
        for _ in range(ATTEMPTS):
            if doubtful:
                cached = {key: episodes.pop(key, None) for key in doubtful}
                episodes |= await self._from_log(cached, entries)
            plan = Plan({key: episode.copy() for key, episode in episodes.items()}, self._rng)
            taken = [entry for entry in entries if entry.key in episodes]
            if _are_long(episode.rows for episode in episodes.values()):
                await asyncio.to_thread(plan.take, taken)
            else:
                plan.take(taken)
            doubtful = plan.unsure or await self._commit(plan.rows)
            if not doubtful:
                metrics.count_rows(plan.rows)
                self._cache.stage({key: episode.to_bytes() for key, episode in plan.episodes.items()})
                return [
                    plan.outcomes.get(entry) or Erased("this student was erased", "student")
                    for entry in entries
                ]
        raise Unavailable("too many requests for one student are racing")

    async def rest(self) -> None:
        """Write the last batch's states, which would otherwise go with the next batch's read."""
        await self._cache.exchange()

    def close(self) -> None:
        self._appender.close()

    async def _commit(self, rows: list[log.Row]) -> set[EpisodeKey]:
        """If nothing was committed, the episodes to read again: repeats, lost races and stale caches."""
        if rows and not await self._appender.append(rows):
            return await self._database.with_timeout(log.find_clashes, rows) or set(map(log.key_of, rows))
        return set()

    async def _from_cache(self, keys: set[EpisodeKey]) -> dict[EpisodeKey, Episode]:
        config, episodes = self._config, {}
        for key, packed in (await self._cache.exchange(keys)).items():
            version, head, pinned, folded, tracked, pretest, revision = from_bytes(packed)
            if not (folded or pinned) or version != config.version_for(
                key.tutor, version if pinned else None
            ):
                continue
            if 0 <= revision < config.revision and math.isnan(pretest):
                continue  # a roster may have given the pretest since
            if not pinned and key.tutor in config.studies:
                continue  # enrolment needs the pretest, which only the log has
            if policy := config.loaded_policy(key.tutor, version):
                episodes[key] = Episode(
                    config.tutors[key.tutor], policy, head, pinned, folded, tracked, pretest, revision
                )
        return episodes

    async def _from_log(
        self, known: dict[EpisodeKey, Episode | None], entries: Sequence[Entry]
    ) -> dict[EpisodeKey, Episode]:
        """A whole log is read only where a glance will not do. An erased student's episodes are left out."""
        waiting: Waiting = defaultdict(list)
        for entry in entries:
            waiting[entry.key].append(entry)
        hopeful = {
            key: episode
            for key, episode in known.items()
            if (episode and not episode.checked) or _only_reports(waiting[key])
        }
        episodes = await self._glance(hopeful, waiting) if hopeful else {}
        remaining = iter(known.keys() - episodes.keys())
        while some := list(islice(remaining, EPISODES_A_READ)):
            episodes |= await self._rebuild({key: known[key] for key in some}, waiting)
        return episodes

    async def _glance(
        self, known: dict[EpisodeKey, Episode | None], waiting: Waiting
    ) -> dict[EpisodeKey, Episode]:
        """The episodes whose state is right as it stands, as for a repeat, or is not needed."""
        config, episodes = self._config, {}
        entries = [entry for key in known for entry in waiting[key]]
        marks = {
            (entry.key.student, mark)
            for entry in entries
            for mark in (entry.mark, entry.correction_mark(False), entry.correction_mark(True))
        }
        choices = {entry.mark for entry in entries if entry.kind == "choice"}
        for key, rows in (await self._database.with_timeout(log.glance, known, marks, choices)).items():
            episode, head = known[key], head_of(rows)
            if episode and episode.head == head:
                episodes[key] = replace(episode, rows=rows, checked=True)
            elif rows and _only_reports(waiting[key]):
                tutor, policy = config.tutors[key.tutor], await config.policy(key.tutor, "")
                episodes[key] = Episode(tutor, policy, head, False, b"", b"", rows=rows, checked=True)
        return episodes

    async def _rebuild(
        self, known: dict[EpisodeKey, Episode | None], waiting: Waiting
    ) -> dict[EpisodeKey, Episode]:
        config, logs = self._config, await self._database.with_timeout(log.read, known)
        enrolled = await self._enrol(logs, waiting)
        studies = {
            key: enrolled[key][1] if key in enrolled else history.study(rows) for key, rows in logs.items()
        }
        members = {key: study for key, study in studies.items() if study}
        revision = config.revision
        pretests = await self._database.with_timeout(_roster_pretests, members) if members else {}
        episodes, sources = {}, {}
        for key, rows in logs.items():
            own = enrolled[key][0] if key in enrolled else history.last_policy(rows)
            policy = await config.policy(key.tutor, config.version_for(key.tutor, own))
            if (episode := known[key]) and (episode.policy, episode.head) == (policy, head_of(rows)):
                # The state is current, and the plan replays the rows if it has to.
                episodes[key] = replace(episode, rows=rows, checked=True)
            else:
                sources[key] = config.tutors[key.tutor], policy, rows, pretests.get(key, math.nan)
        work = list(sources.values())
        rebuilt = (
            await asyncio.to_thread(rebuild, work)
            if _are_long(logs[key] for key in sources)
            else rebuild(work)
        )
        episodes |= dict(zip(sources, rebuilt, strict=True))
        for key in members.keys() & sources.keys():
            episodes[key].roster_revision = revision
        for key, (_, study) in enrolled.items():
            episodes[key].study = study
        metrics.REBUILDS.inc(sum(bool(logs[key]) for key in sources))
        return episodes

    async def _enrol(self, logs: log.Logs, waiting: Waiting) -> dict[EpisodeKey, tuple[str, str]]:
        """The version and study of each episode that is about to make its first decision in a study."""
        enrolled = {}
        for tutor, study in self._config.studies.items():
            newcomers = {
                key: _newcomer(key, rows, waiting[key], self._config.pseudonyms)
                for key, rows in logs.items()
                if key.tutor == tutor
                and not history.last_policy(rows)
                and any(entry.kind == "decision" for entry in waiting[key])
            }
            if newcomers:
                conditions = await self._database.with_timeout(
                    enrol, study.name, list(newcomers.values()), atomic=True
                )
                for key in newcomers:
                    if condition := conditions.get(key.student):
                        enrolled[key] = study.conditions[condition], study.name
        return enrolled


def _only_reports(entries: list[Entry]) -> bool:
    return all(entry.kind in log.REPORTS for entry in entries)


def _are_long(logs: Iterable[list[log.Row]]) -> bool:
    return max(map(len, logs), default=0) > LONG_REPLAY


def _roster_pretests(connection: Connection, studies: dict[EpisodeKey, str]) -> dict[EpisodeKey, float]:
    """The pretest, if any, that each episode's study has on record for its student."""
    query = select(assignments.c.study, assignments.c.student, assignments.c.pretest).where(
        assignments.c.study.in_(set(studies.values())),
        assignments.c.student.in_({key.student for key in studies}),
        assignments.c.pretest.is_not(None),
    )
    known = {(study, student): pretest for study, student, pretest in connection.execute(query)}
    return {key: known[study, key.student] for key, study in studies.items() if (study, key.student) in known}


def _newcomer(key: EpisodeKey, rows: list[log.Row], entries: list[Entry], pseudonyms: Pseudonyms) -> Newcomer:
    cohort, pretest = history.cohort(rows), history.reported(rows)[None].get("pretest")
    for entry in entries:
        cohort, pretest = entry.cohort or cohort, entry.detail.get("pretest", pretest)
    others = [pseudonyms.student(name) for name in spellings(entries[0].student_id)]
    return Newcomer(key.student, cohort, pretest, others)
