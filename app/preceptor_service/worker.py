"""The parts that one worker process holds, and the loop that keeps them fresh."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import structlog

from preceptor_service.config.cache import ConfigCache
from preceptor_service.episodes.batching import Batcher
from preceptor_service.episodes.fast_path import FastPath
from preceptor_service.episodes.intake import Intake
from preceptor_service.episodes.loading import StateLoader
from preceptor_service.episodes.recorder import BatchRecorder
from preceptor_service.episodes.state_cache import EpisodeCache
from preceptor_service.monitoring.readiness import Outages, Readiness
from preceptor_service.settings import Settings
from preceptor_service.storage.audit import POLL_SECONDS
from preceptor_service.storage.database import Database, DatabaseFailed
from preceptor_service.storage.redis import OptionalRedis
from preceptor_service.studies.arrivals import place_in_studies
from preceptor_service.web.rate_limits import RateLimits


class Worker:
    """A decision goes from `intake` to `batcher` to the recorder, which commits it to `database`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        outages = Outages()
        self.database = Database(settings.database_url, settings.database_timeout, outages.record)
        self.readiness = Readiness(self.database, outages)
        self.redis = OptionalRedis(settings.redis_url)
        self.config = ConfigCache(self.database)
        self.cache = EpisodeCache(self.redis)
        self.limits = RateLimits(settings, self.redis)
        find_places = partial(place_in_studies, self.database, self.config)
        self._recorder = BatchRecorder(
            self.database, StateLoader(self.database, self.config, self.cache, find_places)
        )
        self.batcher = Batcher(self._recorder, settings.queue_limit)
        self.intake = Intake(self.config, self.batcher)
        self.fast_path = FastPath(self.config, self.limits, self.intake, self.batcher, settings.cors_origins)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Connect, load the configuration, and keep both up to date until the block ends."""
        started = asyncio.Event()
        await self.redis.connect()
        loops = [asyncio.create_task(loop) for loop in (self._poll(started), self.redis.stay_connected())]
        try:
            await started.wait()
            yield
        finally:
            for loop in loops:
                loop.cancel()
            self._recorder.close()
            await self.redis.close()
            await self.database.close()

    async def _poll(self, started: asyncio.Event) -> None:
        """Refresh the configuration for ever. During an outage it keeps trying, and start-up waits."""
        failing, erasures = False, 0
        while True:
            try:
                await self.limits.sync()
                await self.config.refresh()
                started.set()
                if erasures != (erasures := self.config.erasures):
                    self.cache.forget_local()
                await self.config.preload()
                await self.config.revoke_expired_keys()
            except DatabaseFailed:
                pass  # its cause is logged already
            except Exception as error:
                if not failing:
                    structlog.get_logger().error("polling failed", cause=str(error))
                failing = True
            else:
                if failing:
                    structlog.get_logger().info("polling recovered")
                failing = False
            await asyncio.sleep(POLL_SECONDS)
