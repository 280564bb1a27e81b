"""Caches episode states in Redis, or else in this process. The log's constraints catch a stale one."""

from collections.abc import Collection, Mapping
from zlib import crc32

from cachetools import LRUCache

from preceptor.core.tracking.features import COUNTERS
from preceptor_service.episodes.log import EpisodeKey
from preceptor_service.storage.redis import OptionalRedis

# A release that lays states out differently must not read another's.
PREFIX = f"preceptor:episode:3-{crc32(repr(COUNTERS).encode()):x}"
LOCAL_BYTES = 48_000_000
# Sets the first keys, one for each argument, and gets the others.
EXCHANGE = """
for i, state in ipairs(ARGV) do redis.call('SET', KEYS[i], state, 'EX', '86400') end
return #KEYS > #ARGV and redis.call('MGET', unpack(KEYS, #ARGV + 1)) or {}
"""


def cache_key(key: EpisodeKey) -> str:
    return f"{PREFIX}:{key.student}:{key.tutor}:{key.episode}"


class EpisodeCache:
    def __init__(self, redis: OptionalRedis) -> None:
        self._redis = redis
        self._staged: dict[EpisodeKey, bytes] = {}
        self._local: LRUCache[EpisodeKey, bytes] = LRUCache(LOCAL_BYTES, _weight)

    def stage(self, states: Mapping[EpisodeKey, bytes]) -> None:
        """Hold these states for the next exchange to write."""
        self._staged.update({key: _checksum(state) + state for key, state in states.items()})

    async def exchange(self, keys: Collection[EpisodeKey] = ()) -> dict[EpisodeKey, bytes]:
        """Write what is staged and read `keys`, in one round trip."""
        staged, self._staged = self._staged, {}
        names = list(map(cache_key, [*staged, *keys]))
        found = await self._redis.call("EVAL", EXCHANGE, len(names), *names, *staged.values())
        if found is None:
            self._local.update(staged)
            found = map(self._local.get, keys)
        elif self._local:
            self.forget_local()
        # The checksum turns an entry that something else wrote into a miss.
        return {
            key: state
            for key, packed in zip(keys, found, strict=True)
            if packed and packed[:4] == _checksum(state := packed[4:])
        }

    def forget_local(self) -> None:
        self._local.clear()


def _checksum(state: bytes) -> bytes:
    return crc32(state, 1).to_bytes(4)


def _weight(state: bytes) -> int:
    """Return an entry's size, with about what its key and bookkeeping take."""
    return len(state) + 400
