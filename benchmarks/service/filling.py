"""Fills a log quickly: the service plays a few students, and SQL copies their rows to many more."""

import orjson
from redis import Redis
from sqlalchemy import Connection, text

from benchmarks.service.load import numbered
from benchmarks.service.workload import TUTOR
from preceptor_service.access.pseudonyms import Pseudonyms
from preceptor_service.episodes.log import EpisodeKey
from preceptor_service.episodes.state_cache import cache_key
from preceptor_service.storage.schema import events
from preceptor_training.progress import say
from tests.support.deployments import Deployment

DECISIONS = 50  # for each student
ORIGINALS = 10
TOGETHER = 1000  # students whose rows interleave, as those of a day's classes do


def fill(deployment: Deployment, bodies: list[bytes], students: int) -> dict[str, bytes]:
    """Gives the load's students a history each. Returns the cache entries that go with it."""
    service, pseudonyms = deployment.serve(), deployment.call(Pseudonyms.read)
    for number in range(ORIGINALS * DECISIONS):
        ids = {"student": f"original{number % ORIGINALS}", "request_id": f"earlier{number}"}
        service.post("/decide", orjson.loads(bodies[number % len(bodies)]) | ids)
    service.stop()
    originals = [pseudonyms.student(f"original{number}") for number in range(ORIGINALS)]
    copies = [pseudonyms.student(numbered(number)) for number in range(students)]
    say(f"Filling a log with {students * DECISIONS:,} decisions")
    deployment.call(_copy, originals, copies)
    with Redis.from_url(deployment.env["PRECEPTOR_REDIS_URL"]) as redis:
        states = redis.mget(map(_key, originals))
    return {_key(student): states[number % ORIGINALS] for number, student in enumerate(copies)}


def _key(student: str) -> str:
    return cache_key(EpisodeKey(TUTOR.name, student, ""))


def _copy(connection: Connection, originals: list[str], copies: list[str]) -> None:
    columns = ", ".join(f'"{name}"' for name in events.c.keys() if name != "student")  # noqa: SIM118
    connection.execute(text("CREATE TEMPORARY TABLE originals AS TABLE events"))
    # After a TRUNCATE, a transaction under wal_level=minimal writes its rows once and not twice.
    connection.execute(text("TRUNCATE events"))
    connection.execute(text("SET LOCAL session_replication_role = replica"))  # no foreign-key checks
    connection.execute(text("SET LOCAL work_mem = '256MB'"))
    insert = text(f"""
        INSERT INTO events (student, {columns}) SELECT copy, {columns}
        FROM unnest(CAST(:copies AS text[]), CAST(:originals AS text[])) AS pairs (copy, original)
        JOIN originals ON student = original ORDER BY sequence
    """)
    for start in range(0, len(copies), TOGETHER):
        some = copies[start : start + TOGETHER]
        sources = [originals[number % ORIGINALS] for number in range(start, start + len(some))]
        connection.execute(insert, {"copies": some, "originals": sources})
