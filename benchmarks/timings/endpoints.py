"""A row for each endpoint, called over one connection. The memory is the service's."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from benchmarks.service.workload import SKILLS, encode
from benchmarks.timings.deployment import Site
from benchmarks.timings.measuring import Failed, Reading, time_requests
from benchmarks.timings.rows import BESIDE_LOG, EPISODE, ITS1, Row
from preceptor_service.episodes.messages import MOST_EVENTS
from preceptor_training.simulation.tutors import WORLDS
from tests.support.deployments import Service

Body = dict[str, Any]
Bodies = Callable[[Site], Iterable[Body | None]]
JSON = {"Content-Type": "application/json"}
FEATURES = dict.fromkeys(WORLDS["its1"].tutor.features, 0.5)
REPEATS = 200


def endpoint(request: str, grows: str, bodies: Bodies, note: str = "") -> Row:
    method, path = request.split()

    def measure(site: Site, cap: float) -> Reading:
        contents = [body and encode(body) for body in bodies(site)]
        service = site.service
        service.wait_ready()  # which also lets it learn of what was just prepared

        def job() -> None:
            for content in contents:
                with service.http.stream(method, path, content=content, headers=JSON) as reply:
                    if not reply.is_success or (path == "/events" and b"rejected" in reply.read()):
                        raise Failed(reply.read().decode()[:2000])
                    for _ in reply.iter_bytes():
                        pass

        return time_requests(job, service.process.pid, cap)

    return Row(f"`{request}`" + (note and f", {note}"), grows, measure)


def get(path: str, grows: str = BESIDE_LOG) -> Row:
    return endpoint(f"GET {path}", grows, lambda _: [None])


def post(path: str, body: Callable[[Site], Body], grows: str = BESIDE_LOG, note: str = "") -> Row:
    return endpoint(f"POST {path}", grows, lambda site: [body(site)], note)


def step(number: int) -> Body:
    facts = {"action": "elicit", "skills": [SKILLS[number % len(SKILLS)]], "correct": number % 3 > 0}
    return {"type": "step", "request_id": f"s{number}", "problem": f"ex{number // 30}", **facts}


def newcomers(site: Site) -> Iterator[Body]:
    for _ in range(REPEATS):
        yield {"tutor": "its1", "student": site.new, "request_id": "p1", "features": FEATURES}


def lesson(site: Site) -> Iterator[Body]:
    who = {"tutor": "its2", "student": site.new}
    return (who | {"request_id": f"p{n}", "events": [step(n)]} for n in range(site.size.episode))


def backlog(site: Site) -> Body:
    """A step and a choice for each decision of an episode, which is what an outage leaves unsent."""
    choice = {"type": "choice", "action": "PS"}
    pairs = [(step(n), choice | {"request_id": f"p{n}"}) for n in range(site.size.episode)]
    return {"tutor": "its2", "student": site.new, "events": [event for pair in pairs for event in pair]}


def batches(body: Body, most: int) -> list[Body]:
    return [body | {"events": body["events"][n : n + most]} for n in range(0, len(body["events"]), most)]


def logged_backlog(site: Site, service: Service) -> Body:
    body = backlog(site)
    for batch in batches(body, 200):
        service.post("/events", batch)
    return body


def sent_again(site: Site) -> list[Body]:
    return batches(logged_backlog(site, site.service), 200)


def repeat(site: Site) -> Body:
    return {"tutor": "its2", "student": logged_backlog(site, site.service)["student"], "request_id": "p0"}


def uncached(site: Site) -> Body:
    """The episode goes through another service, which shares no cache with the one that is timed."""
    other = site.deployment.serve(redis_url="")
    student = logged_backlog(site, other)["student"]
    other.stop()
    return {"tutor": "its2", "student": student, "request_id": "next"}


def results(site: Site) -> list[Body]:
    result = {"type": "result", "request_id": "d1", "correct": True}
    return batches(
        {"tutor": "its1", "events": [result | {"student": s} for s in site.students[3:]]}, MOST_EVENTS
    )


def roster(site: Site) -> Body:
    return {"study": site.study, "students": [{"student": student} for student in site.students]}


ENDPOINTS = [
    get("/healthz"),
    get("/readyz"),
    get("/docs"),
    get("/openapi.json"),
    get("/metrics"),
    get("/status", ITS1),
    *(get(f"/trajectories?tutor=its1&format={kind}", ITS1) for kind in ("parquet", "csv", "jsonl")),
    endpoint("POST /decide", BESIDE_LOG, newcomers, f"{REPEATS} new students"),
    endpoint("POST /decide", EPISODE, lesson, "a whole episode with tracked features"),
    post("/decide", repeat, EPISODE, "a repeat"),
    post("/decide", uncached, EPISODE, "rebuilding a state from the log"),
    endpoint("POST /events", EPISODE, lambda site: batches(backlog(site), 200), "a backlog"),
    endpoint("POST /events", EPISODE, sent_again, "a backlog sent again"),
    endpoint("POST /events", ITS1, results, "a result for each student"),
    post("/tokens", lambda site: {"tutor": "its1", "student": site.new}),
    get("/admin/keys"),
    post("/admin/keys", lambda _: {"role": "tutor"}),
    post("/admin/keys/rotate", lambda site: {"id": site.key}),
    post("/admin/keys/revoke", lambda site: {"id": site.key}),
    get("/admin/policies"),
    post("/admin/policies/promote", lambda site: {"tutor": "its1", "version": site.stored}),
    post("/admin/policies/rollback", lambda site: {"tutor": "its1", "version": site.live}),
    get("/admin/studies", ITS1),
    post("/admin/studies", lambda site: site.design),
    post("/admin/studies/assign", roster, ITS1),
    post("/admin/studies/close", lambda site: {"study": site.study}),
    post("/admin/consents", lambda site: {"students": dict.fromkeys(site.students, True)}, ITS1),
    post("/admin/erasures", lambda site: {"student": site.students[2]}),
    get("/admin/audit"),
]
