"""Health checks and metrics."""

from contextlib import suppress
from types import SimpleNamespace
from typing import Annotated

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from fastapi.routing import iter_route_contexts
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.metrics_core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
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


@router.get("/healthz")
async def alive() -> Health:
    """Check that the process answers."""
    return Health()


@router.get("/readyz")
async def ready(readiness: ReadinessDep) -> Health:
    """Check that the log can be written. Redis is not needed to serve."""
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
    """Return the metrics in Prometheus's text format, summed over this server's workers."""
    description = "Distance of recent features from training, 0 to 1"
    drift = GaugeMetricFamily("preceptor_feature_drift", description, labels=["tutor", "feature"])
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
        redis_up = bool(await redis.call(*PROBE))
        gauges.append(GaugeMetricFamily("preceptor_redis_up", "Whether it takes writes", redis_up))
    live = {name: (config.version_for(name), tutor.actions) for name, tutor in config.tutors.items()}
    start_at_zero(filter(None, (route.path for route in iter_route_contexts(request.app.routes))), live)
    # The gauges are measured at the scrape, so they are kept out of the workers' files.
    families = [*MultiProcessCollector(None).collect(), *gauges]
    collector = SimpleNamespace(collect=lambda: families)
    return PlainTextResponse(generate_latest(collector), media_type=CONTENT_TYPE_LATEST)
