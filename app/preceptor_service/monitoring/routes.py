"""Health checks and metrics."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from fastapi.routing import iter_route_contexts
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.metrics_core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from pydantic import BaseModel

from preceptor.core.errors import Unavailable
from preceptor_service.config.dependencies import ConfigDep
from preceptor_service.metrics import start_at_zero
from preceptor_service.monitoring.drift import feature_drift
from preceptor_service.monitoring.readiness import Readiness
from preceptor_service.storage.redis import PROBE, OptionalRedis
from preceptor_service.web.dependencies import DatabaseDep, Scraper, from_state

router = APIRouter(tags=["Monitoring"])
ReadinessDep = Annotated[Readiness, from_state("readiness")]
RedisDep = Annotated[OptionalRedis, from_state("redis")]


class Health(BaseModel):
    status: str = "ok"


class Gauges(Collector):
    """Values that are measured at the scrape, and so belong in no worker's files."""

    def __init__(self, gauges: list[GaugeMetricFamily]) -> None:
        self._gauges = gauges

    def collect(self) -> list[GaugeMetricFamily]:
        return self._gauges


@router.get("/healthz")
async def alive() -> Health:
    """The process answers."""
    return Health()


@router.get("/readyz")
async def ready(readiness: ReadinessDep) -> Health:
    """The log can be written. Redis is not needed to serve."""
    await readiness.check()
    return Health()


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(
    _: Scraper,
    config: ConfigDep,
    database: DatabaseDep,
    readiness: ReadinessDep,
    redis: RedisDep,
    request: Request,
) -> PlainTextResponse:
    """In Prometheus's text format, summed over this server's workers."""
    drift = GaugeMetricFamily(
        "preceptor_feature_drift",
        "Distance of recent features from training, 0 to 1",
        labels=["tutor", "feature"],
    )
    database_up = False
    with suppress(Unavailable):
        await readiness.check()
        database_up = True
        await config.refresh()
        for tutor in list(config.tutors):
            for feature, distance in (await feature_drift(config, database, tutor)).items():
                drift.add_metric([tutor, feature], distance)
    gauges = [drift, GaugeMetricFamily("preceptor_database_up", "Whether it takes writes", database_up)]
    if redis.is_configured:
        gauges.append(
            GaugeMetricFamily("preceptor_redis_up", "Whether it takes writes", bool(await redis.call(*PROBE)))
        )
    live = {name: (config.version_for(name), tutor.actions) for name, tutor in config.tutors.items()}
    start_at_zero(filter(None, (route.path for route in iter_route_contexts(request.app.routes))), live)
    registry = CollectorRegistry()
    MultiProcessCollector(registry)
    registry.register(Gauges(gauges))
    return PlainTextResponse(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)
