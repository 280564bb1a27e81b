import pytest
import redis
from sqlalchemy import select

from preceptor_service.storage.schema import metadata
from tests.support.deployments import bearer
from tests.support.servers import wait_until


def everything_stored(deployment):
    return repr(deployment.call(lambda c: [c.execute(select(t)).all() for t in metadata.sorted_tables]))


def token_for(lessons, student, key=None, **fields):
    return lessons.service.post("/tokens", {"tutor": lessons.tutor, "student": student, **fields}, key=key)[
        "token"
    ]


def test_only_health_checks_and_docs_are_public(service):
    schema = service.http.get("/openapi.json").json()
    assert schema["paths"]["/decide"]["post"]["requestBody"]["content"]["application/json"]["examples"]
    for path, methods in [*schema["paths"].items(), ("/docs", ["get"])]:
        for method in methods:
            for credential in ("", "Bearer wrong", "Bearer a.b.c", "Basic !"):
                status = service.http.request(method, path, headers={"Authorization": credential}).status_code
                assert status == (200 if path in ("/healthz", "/readyz", "/docs") else 401), path


@pytest.mark.parametrize(
    ("role", "may"),
    [
        ("tutor", {"/decide", "/events", "/tokens", "/metrics"}),
        ("researcher", {"/trajectories", "/admin/studies", "/metrics", "/status"}),
        ("monitor", {"/metrics", "/status"}),
        ("student", {"/decide", "/events"}),
    ],
)
def test_a_role_may_do_only_its_own_work(lessons, role, may):
    key = token_for(lessons, "ann") if role == "student" else lessons.deployment.key(role)
    for path, methods in lessons.service.http.get("/openapi.json").json()["paths"].items():
        for method in methods:
            status = lessons.service.http.request(method, path, headers=bearer(key), json={}).status_code
            permitted = path in {*may, "/healthz", "/readyz"} and (method, path) != ("post", "/admin/studies")
            assert (status != 403) == permitted, (method, path)


def test_a_key_can_be_limited_to_a_tutor(lessons, make_lessons):
    other, service = make_lessons(lessons.deployment, lessons.service), lessons.service
    key = lessons.deployment.key("admin", lessons.tutor)
    lessons.decide("ann", "p1", key=key)
    other.decide("ann", "p1", 403, key=key)
    assert other.statuses("ann", {"type": "end"}, key=key) == ["rejected"]
    service.post("/tokens", {"tutor": other.tutor, "student": "ann"}, 403, key)
    service.post("/admin/policies/rollback", {"tutor": other.tutor}, 403, key)
    service.post("/admin/keys", {"role": "admin"}, 403, key)
    service.post("/admin/erasures", {"student": "ann"}, 403, key)
    for path in (f"/trajectories?tutor={other.tutor}", "/metrics", "/admin/audit"):
        assert service.http.get(path, headers=bearer(key)).status_code == 403
    assert {row["tutor"] for row in service.http.get("/admin/policies", headers=bearer(key)).json()} == {
        lessons.tutor
    }


def test_keys_rotate_and_revoke_with_their_tokens(lessons):
    service = lessons.service
    first = service.post("/admin/keys", {"role": "tutor", "tutor": lessons.tutor})
    second = service.post("/admin/keys/rotate", {"id": first["id"], "grace_minutes": 5})
    token = token_for(lessons, "ann", first["key"])
    assert second["tutor"] == lessons.tutor
    for key in (first["key"], second["key"], token):
        lessons.decide("ann", "p1", key=key)
    service.post("/admin/keys/revoke", {"id": first["id"]})
    for key, status in ((first["key"], 401), (token, 401), (second["key"], 200)):
        lessons.decide("ann", "p1", status, key=key)

    trail = service.http.get("/admin/audit").json()[-4:]
    assert [record["action"] for record in trail] == ["key create", "key revoke", "key create", "key revoke"]
    assert {record["actor"] for record in trail} == {f"key:{lessons.deployment.admin.split('_')[1]}"}


def test_a_token_is_good_for_one_student_and_no_scores(lessons, make_lessons):
    token = token_for(lessons, "ann")
    lessons.decide("ann", "p1", key=token)
    lessons.decide("bob", "p1", 403, key=token)
    make_lessons(lessons.deployment, lessons.service).decide("ann", "p1", 403, key=token)
    events = [
        {"type": "end"},
        {"type": "test", "phase": "post", "score": 1},
        {"type": "end", "student": "bob"},
    ]
    events += [
        lessons.choice("p9", "PS", **forged) for forged in ({"chosen_by": "policy"}, {"probability": 0.01})
    ]
    assert lessons.statuses("ann", *events, key=token) == ["accepted", *["rejected"] * 4]
    assert lessons.decide("ann", "p2", key=token, events=events[1:2])["results"][0]["status"] == "rejected"
    assert lessons.table()["posttest"].isna().all()

    header, _, signature = token.split(".")
    lessons.decide("bob", "p1", 401, key=f"{header}.{token_for(lessons, 'bob').split('.')[1]}.{signature}")
    brief = bearer(token_for(lessons, "ann", seconds=1))
    wait_until(
        lambda: lessons.service.http.post("/events", json={"events": []}, headers=brief).status_code == 401
    )


def test_no_key_or_frontend_id_is_stored_logged_or_measured(lessons):
    key = lessons.deployment.key("tutor")
    for _ in range(2):
        lessons.decide("secret-student", "secret-request", episode="secret-episode", key=key)
    lessons.service.http.get("/secret-student?student=secret-student")
    service = lessons.service
    export = service.http.get("/trajectories", params={"tutor": lessons.tutor}).text
    assert lessons.pseudonym("secret-student") in export
    for text in (
        everything_stored(lessons.deployment),
        service.log.read_text(),
        service.http.get("/metrics").text,
        export,
    ):
        assert "secret-" not in text
        assert key.split("_")[2] not in text


def test_pseudonyms_differ_between_deployments(deploy, lessons, make_lessons):
    assert make_lessons(deploy(), None).pseudonym("ann") != lessons.pseudonym("ann")


def test_erasure_is_complete_and_lasting(deployment, make_lessons):
    first, second = deployment.serve(database_timeout=1), deployment.serve()
    lessons = make_lessons(deployment, first)
    for student in ("erased", "stays"):
        lessons.decide(student, "p1", episode="other")
        lessons.decide(student, "p1", via=second)
    first.post("/admin/consents", {"students": {"erased": True}}, 204)
    first.post("/admin/erasures", {"student": "Erased"}, 404)
    lessons.send("Erased", {"type": "end"})
    assert first.post("/admin/erasures", {"student": "erased"}) == {"rows": 2}

    for service in (second, first):
        assert lessons.send("erased", {"type": "end"}, via=service)[0]["error"]["code"] == "erased"
        lessons.decide("erased", "p2", 410, via=service, episode="new")
    first.post("/admin/consents", {"students": {"erased": True}}, 204)
    assert set(lessons.table()["student"]) == {lessons.pseudonym("stays")}
    # Once in the list of erasures, and once in the audit trail.
    assert everything_stored(deployment).count(lessons.pseudonym("erased")) == 2
    if url := deployment.env["PRECEPTOR_REDIS_URL"]:
        with redis.Redis.from_url(url) as cache:
            assert [len(cache.keys(f"*{lessons.pseudonym(name)}*")) for name in ("erased", "stays")] == [0, 2]


def test_cors_and_rate_limits(deployment, make_lessons):
    service = deployment.serve(cors_origins="https://tutor.example.edu, http://localhost:3000", token_rate=5)
    lessons, listed = make_lessons(deployment, service), {"Origin": "https://tutor.example.edu"}
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    assert service.http.options("/decide", headers=listed | asking | {"Authorization": ""}).status_code == 200
    valid = lessons.request("ann", "p1")
    for body, headers, status in ((valid, {}, 200), ({}, {}, 422), (valid, bearer("wrong"), 401)):
        reply = service.http.post("/decide", json=body, headers=listed | headers)
        assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (status, listed["Origin"])
    assert (
        "access-control-allow-origin"
        not in service.http.post("/decide", json=valid, headers={"Origin": "https://other.example"}).headers
    )

    headers = bearer(token_for(lessons, "ann"))
    # Eleven requests put six in one minute, wherever its edge falls.
    replies = [service.http.post("/events", json={"events": []}, headers=headers) for _ in range(11)]
    assert [reply.status_code for reply in replies[:5]] == [200] * 5
    refused = next(reply for reply in replies if reply.status_code == 429)
    assert refused.json()["error"]["retryable"]
    assert 1 <= int(refused.headers["retry-after"]) <= 60
    for number in range(20):
        lessons.decide(f"classmate{number}", "p1", key=token_for(lessons, f"classmate{number}"))


def test_the_operator_sees_a_page_whose_origin_is_not_listed(service):
    asking = {"Origin": "https://forgotten.example", "Access-Control-Request-Method": "POST"}
    for _ in range(3):
        assert "access-control-allow-origin" not in service.http.options("/decide", headers=asking).headers
    assert 'preceptor_errors_total{code="unlisted_origin"} 3.0' in service.http.get("/metrics").text
    (line,) = [line for line in service.log.read_text().splitlines() if "PRECEPTOR_CORS_ORIGINS" in line]
    assert asking["Origin"] in line


def test_limits_on_size(lessons):
    assert lessons.service.http.post("/decide", content=b" " * 1_000_001).status_code == 413
    assert "5000" in lessons.service.post("/events", {"events": [{}] * 5001}, 422)["error"]["message"]
    assert lessons.decide("a" * 129, "p1", 422)["error"]["field"] == "student"
