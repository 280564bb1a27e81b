"""Finds the states of a batch's episodes: in the cache, else from a few rows of the log, else from all."""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from preceptor_service import metrics
from preceptor_service.config.cache import ConfigCache
from preceptor_service.episodes import log, timeline
from preceptor_service.episodes.entries import Entry
from preceptor_service.episodes.log import EpisodeKey
from preceptor_service.episodes.replaying import in_thread_if_long, replay_episodes
from preceptor_service.episodes.state import EpisodeState, LastRow, unpack_state
from preceptor_service.episodes.state_cache import EpisodeCache
from preceptor_service.storage.database import Database

EPISODES_PER_READ = 32
States = dict[EpisodeKey, EpisodeState]
Pending = Mapping[EpisodeKey, list[Entry]]


class StudyPlace(NamedTuple):
    """What a study says of one of its episodes."""

    pretest: float = math.nan  # from the roster
    # These two are set only for an episode that is about to make its first decision.
    study: str | None = None
    version: str | None = None


FindPlaces = Callable[[log.Logs, Pending], Awaitable[dict[EpisodeKey, StudyPlace]]]


class StateLoader:
    """Loads episode states. A loader without `find_places` knows of no studies, and is only for reports."""

    def __init__(
        self,
        database: Database,
        config: ConfigCache,
        cache: EpisodeCache,
        find_places: FindPlaces | None = None,
    ) -> None:
        self._database, self._config, self._find_places = database, config, find_places
        self.cache = cache

    async def from_cache(self, keys: Collection[EpisodeKey]) -> States:
        """Return the cached states that match the current configuration. The log may hold newer rows."""
        config, states = self._config, {}
        for key, packed in (await self.cache.exchange(keys)).items():
            version, fields = unpack_state(packed)
            if not (policy := config.loaded_policy(key.tutor, version)):
                continue
            state = EpisodeState(config.tutors[key.tutor], policy, *fields)
            if version != config.version_for(key.tutor, version if state.pinned else None):
                continue
            if not state.pinned and (not state.policy_state or key.tutor in config.studies):
                continue  # the state may be a placeholder, and enrolment needs the log's pretest
            if 0 <= state.roster_revision < config.revision and math.isnan(state.pretest):
                continue  # a roster may have given the pretest since
            states[key] = state
        return states

    async def from_log(self, keys: Collection[EpisodeKey], known: States, entries: Sequence[Entry]) -> States:
        """Return verified states, reusing those `known` that prove current. Erased students are left out."""
        pending = defaultdict(list)
        for entry in entries:
            pending[entry.key].append(entry)
        unverified = {key for key, state in known.items() if not state.verified}
        cheap = [key for key in keys if key in unverified or _need_no_state(pending[key])]
        states = await self._from_excerpts(cheap, known, pending) if cheap else {}
        remaining = iter(set(keys) - states.keys())
        while some := list(islice(remaining, EPISODES_PER_READ)):
            states |= await self._from_whole_logs(some, known, pending)
        return states

    async def _from_excerpts(self, keys: list[EpisodeKey], known: States, pending: Pending) -> States:
        """Return the states that are current, and placeholders for the episodes that need none."""
        entries = [entry for key in keys for entry in pending[key]]
        idempotency_keys = {
            (entry.key.student, key)
            for entry in entries
            for key in (entry.idempotency_key, *entry.replacement_keys())
        }
        choices = {entry.request for entry in entries if entry.kind == "choice"}
        late_results = {
            (*entry.key, entry.request)
            for entry in entries
            if entry.kind == "result" and entry.by_token and known[entry.key].finished_at
        }
        excerpts = await self._database.with_timeout(
            log.read_excerpts, keys, idempotency_keys, choices, late_results
        )
        states = {}
        for key, rows in excerpts.items():
            if key in known and known[key].last == LastRow.of(rows):
                states[key] = known[key].verify(rows)
            elif rows and _need_no_state(pending[key]):
                tutor, policy = self._config.tutors[key.tutor], await self._config.policy(key.tutor, "")
                states[key] = EpisodeState(tutor, policy, LastRow.of(rows)).verify(rows)
        return states

    async def _from_whole_logs(self, keys: list[EpisodeKey], known: States, pending: Pending) -> States:
        config, logs = self._config, await self._database.with_timeout(log.read, keys)
        revision = config.revision
        places = await self._find_places(logs, pending) if self._find_places else {}
        states, to_replay = {}, defaultdict(list)
        for key, rows in logs.items():
            place, last_version = places.get(key, StudyPlace()), timeline.last_policy(rows)
            policy = await config.policy(
                key.tutor, config.version_for(key.tutor, place.version or last_version)
            )
            state, last = known.get(key), LastRow.of(rows)
            if not state or (state.policy, state.last) != (policy, last):
                state = EpisodeState(config.tutors[key.tutor], policy, last, last_version == policy.version)
                state.pretest, state.finished_at = place.pretest, timeline.finished_at(rows)
                state.roster_revision = revision if key in places else -1
                to_replay[policy].append(state)
                metrics.REBUILDS.inc(bool(rows))
            state.study = place.study
            states[key] = state.verify(rows)
        for group in to_replay.values():
            await in_thread_if_long(group, replay_episodes, group)
        return states


def _need_no_state(entries: list[Entry]) -> bool:
    """Whether these are all reports from the backend. A token's report needs the state's `finished_at`."""
    return all(entry.kind in log.REPORTS and not entry.by_token for entry in entries)
