"""The Compose file's stack, run natively with two replicas."""

import json
import re
import shlex
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from preceptor_service.web.middleware import LARGEST_BODIES, LARGEST_BODY
from tests.operations.native import MISSING, ROOT, Compose
from tests.operations.restoring import check_restore, decide, documented
from tests.support.deployments import Deployment, bearer
from tests.support.policies import remembering
from tests.support.servers import wait_until

pytestmark = pytest.mark.skipif(bool(MISSING), reason=f"needs {', '.join(MISSING)}")
ORIGIN = "https://tutor.example.edu"


@pytest.fixture(scope="module")
def compose():
    # A busy test machine is no outage.
    settings = {"PRECEPTOR_CORS_ORIGINS": f"https://a.example,{ORIGIN}/", "PRECEPTOR_DATABASE_TIMEOUT": 20}
    with Compose(**settings) as stack:
        stack.up()
        yield stack


@pytest.fixture(scope="module")
def deployment(compose):
    env = compose.environment("service")
    return Deployment(compose.folder, env["PRECEPTOR_DATABASE_URL"].replace("@", f":{env['PGPASSWORD']}@"))


@pytest.fixture
def bundle(deployment):
    deployment.add(added := remembering())
    return added


@pytest.fixture
def tutor(bundle):
    return bundle.tutors[0].name


def query(compose, expression):
    url = f"http://127.0.0.1:{compose.ports['9090']}/api/v1/query"
    return httpx.get(url, params={"query": expression}, trust_env=False).json()["data"]["result"]


def test_both_replicas_serve_and_prometheus_counts_them(compose, deployment, tutor):
    for number in range(10):
        decide(compose.http, deployment.admin, tutor, "ann", number)

    def counts():
        found = query(compose, f'sum by (instance) (preceptor_decisions_total{{tutor="{tutor}"}})')
        return [int(series["value"][1]) for series in found]

    wait_until(lambda: sum(counts()) == 10)
    assert len(counts()) == 2
    assert query(compose, "min(preceptor_redis_up) == 1")


def test_alerts_name_metrics_that_exist(compose, deployment, tutor):
    who = {"tutor": tutor, "student": "ann"}
    events = [{"type": "choice", "request_id": "c", "action": "PS"}, {"type": "nonsense"}]
    with httpx.Client(base_url=f"http://127.0.0.1:{compose.replicas[0]}", trust_env=False) as replica:
        decide(replica, deployment.admin, tutor, "ann", 0)
        decide(replica, "wrong", tutor, "ann", 0, status=401)
        replica.post("/events", json=who | {"events": events}, headers=bearer(deployment.admin))
        scraped = replica.get("/metrics", headers=bearer(deployment.admin)).text
    named = set(re.findall(r"preceptor_\w+", (ROOT / "docker/alerts.yml").read_text()))
    assert named <= set(re.findall(r"preceptor_\w+", scraped))


def test_the_trainer_reaches_the_database(compose, bundle):
    assert bundle.version in compose.run("trainer", compose.command("trainer", "policy", "list")).decode()


def test_an_export_passes_through(compose, deployment, tutor):
    decide(compose.http, deployment.admin, tutor, "ann", 0)
    reply = compose.http.get("/trajectories", params={"tutor": tutor}, headers=bearer(deployment.admin))
    assert len(reply.text.splitlines()) == 2 and "Preceptor-As-Of" in reply.headers


@pytest.mark.parametrize(("path", "limit"), [("/decide", LARGEST_BODY), *LARGEST_BODIES.items()])
def test_body_limits_are_the_services(compose, deployment, path, limit):
    headers = bearer(deployment.admin) | {"Origin": ORIGIN, "Content-Type": "application/json"}
    within, over = (
        compose.http.post(path, content=b"{}".ljust(limit + more), headers=headers) for more in (0, 1)
    )
    assert (within.status_code, over.status_code) == (422, 413)
    error = over.json()["error"]
    assert error.keys() == within.json()["error"].keys() and error["message"] == "the body is over the limit"
    assert over.headers["Access-Control-Allow-Origin"] == ORIGIN


def test_a_garbled_request_gets_json(compose):
    with socket.create_connection(("127.0.0.1", compose.ports["8080"])) as client:
        client.sendall(b"POST /decide HTTP/1.1\r\nHost: x\r\nContent-Length: many\r\n\r\n")
        with client.makefile("rb") as stream:
            head, _, body = stream.read().partition(b"\r\n\r\n")
    assert b" 400 " in head and json.loads(body)["error"]["code"] == "bad_request"


def test_a_dead_replicas_decisions_are_retried_and_its_admin_calls_are_not(compose, deployment, tutor):
    victim = compose.running["service", compose.replicas[0]]
    keys = len(compose.http.get("/admin/keys", headers=bearer(deployment.admin)).json())

    def create_key():
        return compose.http.post("/admin/keys", json={"role": "tutor"}, headers=bearer(deployment.admin))

    def waiting():
        """How many requests lie unread in the victim's sockets."""
        rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
        own = [row for row in rows if row[1].endswith(f":{compose.replicas[0]:04X}") and row[3] == "01"]
        return sum(not row[4].endswith(":00000000") for row in own)

    def send_until_stuck(request):
        before, sent = waiting(), []
        while waiting() == before:
            sent.extend([pool.submit(request, len(sent) + number) for number in range(4)])
            wait_until(lambda: waiting() > before or all(future.done() for future in sent))
        return sent

    with ThreadPoolExecutor(16) as pool:
        victim.send_signal(signal.SIGSTOP)
        try:
            changes = send_until_stuck(lambda _: create_key())
            wait_until(lambda: waiting() == sum(not future.done() for future in changes))
            decisions = send_until_stuck(lambda n: decide(compose.http, deployment.admin, tutor, "ann", n))
        finally:
            victim.kill()
            victim.wait()
    assert sorted(deployment.table(tutor)["action"]) == sorted(sent.result()["action"] for sent in decisions)
    statuses = [change.result().status_code for change in changes]
    assert 503 in statuses
    listed = compose.http.get("/admin/keys", headers=bearer(deployment.admin)).json()
    assert len(listed) == keys + statuses.count(200)


def check_outage(compose):
    """With no replica: the service's error shape, for listed origins, and a log that names nobody."""
    for origin, listed in ((ORIGIN, True), ("https://a.example", True), ("https://tutor.example", False)):
        reply = compose.http.post("/decide?student=ann", json={}, headers={"Origin": origin})
        assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
        assert reply.json()["error"]["retryable"]
        assert reply.headers.get("Access-Control-Allow-Origin") == (origin if listed else None)
    records = [json.loads(line) for line in compose.log("proxy").splitlines()]
    assert records[-1]["status"] == 503 and "ann" not in compose.log("proxy")


def test_postgres_is_restored_under_a_cache_that_is_ahead(compose, deployment, bundle):
    def follow(title):
        for line in " && ".join(documented(title)).split(" && "):
            match shlex.split(line.strip("()").removeprefix("docker compose ")):
                case ["umask", "077"]:
                    pass
                case ["mv", source, target]:
                    (compose.folder / source).rename(compose.folder / target)
                case ["run", "--rm", name, *command]:
                    compose.run(name, command)
                case ["stop", "service"]:
                    compose.stop("service")
                    check_outage(compose)
                case ["up", "-d"]:
                    compose.resume()
                    wait_until(lambda: compose.http.get("/readyz").is_success)
                case ["exec", "-T", name, *command, "<" | ">" as arrow, file]:
                    stream, mode = ("stdin", "rb") if arrow == "<" else ("stdout", "wb")
                    with (compose.folder / file).open(mode) as opened:
                        compose.run(name, command, **{stream: opened})
                case ["exec", "-T", name, *command]:
                    compose.run(name, command)
                case _:
                    pytest.fail(f"cannot follow {line}")

    steps = (lambda: follow("Back up Postgres"), lambda: follow("Restore Postgres"))
    check_restore(compose.http, deployment, bundle, *steps)
    key = (compose.folder / "var/lib/monitor/key").read_text().strip()
    assert compose.http.get("/metrics", headers=bearer(key)).is_success
