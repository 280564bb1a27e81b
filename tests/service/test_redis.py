"""Redis at a distance, and in modes that are not supported."""

import shutil

import pytest
from structlog.testing import capture_logs

from preceptor_service.episodes.log import EpisodeKey
from preceptor_service.episodes.state_cache import EpisodeCache
from preceptor_service.storage.redis import PROBE, OptionalRedis
from tests.support.deployments import run_async
from tests.support.servers import Redis, far_away, free_port

pytestmark = pytest.mark.skipif(not shutil.which("redis-server"), reason="Redis is not installed")
KEY = EpisodeKey("tutor", "ann", "")


def test_workers_share_states_through_a_redis_30_ms_away():
    async def run(port):
        async with far_away(port, 0.03) as proxy:
            connections = [
                OptionalRedis(f"redis://ann:secret@127.0.0.1:{proxy}/2?client_name=a") for _ in "ab"
            ]
            writer, reader = map(EpisodeCache, connections)
            for _ in range(10):  # a busy machine may miss a call's deadline
                for connection in connections:
                    await connection.connect()
                writer.stage({KEY: b"state"})
                await writer.exchange()
                if found := await reader.exchange([KEY]):
                    break
            for connection in connections:
                await connection.close()
        return found

    with Redis("--user", "ann", "on", ">secret", "~*", "+@all") as server:
        assert run_async(run(server.port)) == {KEY: b"state"}


@pytest.mark.parametrize("cause", ["Cluster", "OutOfMemory"])
def test_a_redis_that_cannot_hold_states_counts_as_down_and_the_log_says_why(cause):
    async def run(url):
        await (redis := OptionalRedis(url)).connect()
        (cache := EpisodeCache(redis)).stage({KEY: b"state"})
        return await redis.call(*PROBE), await cache.exchange([KEY])

    cluster = "--cluster-enabled", "yes", "--cluster-port", str(free_port())
    with Redis(*(cluster if cause == "Cluster" else ("--maxmemory", "1"))) as server, capture_logs() as logs:
        assert run_async(run(server.url)) == (None, {KEY: b"state"})
    assert cause in logs[0]["cause"]
