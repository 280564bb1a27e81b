"""Preceptor as it is deployed: `preceptor serve` with one worker and default settings, and a tutor's key."""

import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import orjson
from sqlalchemy import Connection, select

from benchmarks.service.load import Target
from benchmarks.service.workload import TRACKED, TUTOR, Workload
from preceptor_service import clock
from preceptor_service.episodes.entries import fingerprint
from preceptor_service.storage.schema import events
from preceptor_service.tutors.store import add_tutor
from tests.support.deployments import Deployment, Service, bearer
from tests.support.servers import Postgres, Redis, postgres_program

# As in docker-compose.yml. Commits are synchronous, which is the default.
POSTGRES_SETTINGS = ("shared_buffers=512MB", "max_wal_size=4GB", "wal_init_zero=off")
Stores = tuple[Postgres, Redis]


@contextmanager
def start_stores() -> Iterator[Stores]:
    with Postgres(*POSTGRES_SETTINGS) as postgres, Redis() as redis:
        yield postgres, redis


def deploy(stack: ExitStack, workload: Workload, stores: Stores | None, tracked: bool = False) -> Deployment:
    """A new database with the policy live: on the stores, or else SQLite alone."""
    folder, urls = Path(stack.enter_context(TemporaryDirectory())), []
    if stores:
        (postgres, redis), name = stores, f"log_{uuid4().hex}"
        subprocess.run([postgres_program("createdb"), "--maintenance-db", postgres.url, name], check=True)
        urls = [postgres.url.removesuffix("postgres") + name, redis.url]
    deployment = stack.enter_context(Deployment(folder, *urls))
    del deployment.env["PRECEPTOR_DATABASE_TIMEOUT"]  # the tests' patience is not the default
    deployment.call(add_tutor, "benchmark", TRACKED if tracked else TUTOR)
    deployment.add(workload.bundle)
    return deployment


def aim(deployment: Deployment, service: Service, bodies: list[bytes], stores: Stores | None) -> Target:
    checked_until = clock.now()

    def check(replies: list[bytes]) -> None:
        nonlocal checked_until
        since, checked_until = checked_until, clock.now()
        deployment.call(check_logged, list(map(orjson.loads, replies)), since)

    pids = [store.process.pid for store in stores or ()]
    key = bearer(deployment.key("tutor"))
    return Target(service.port, "/decide", bodies, check, service.process.pid, pids, key)


def check_logged(connection: Connection, replies: list[dict], since: int) -> None:
    """Every 200 was a new decision, and has its row, with the action and probability that were answered."""
    query = select(events.c.request, events.c.action, events.c.probability).where(
        events.c.tutor == TUTOR.name, events.c.kind == "decision", events.c.received_at >= since
    )
    logged = set(map(tuple, connection.execute(query)))
    answered = {
        (fingerprint(f"{TUTOR.name}//{reply['request_id']}"), reply["action"], reply["probability"])
        for reply in replies
    }
    if missing := len(replies) - len(answered & logged):
        raise SystemExit(f"{missing:,} of {len(replies):,} replies have no row of their own in the log")
    if any(result["status"] != "accepted" for reply in replies for result in reply.get("results", ())):
        raise SystemExit("a piggybacked step was not accepted")


def warm(target: Target) -> None:
    """Until every student has an episode, and so a cached state."""
    while target.sent <= target.students:
        target.load(64, 1)
