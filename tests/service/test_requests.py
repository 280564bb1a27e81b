"""Every route reads a request in one way, and refuses a hostile one cheaply."""

import json
import shutil
import subprocess
from uuid import uuid4

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from preceptor.core.errors import InvalidInput
from preceptor_service.episodes.messages import Decide
from preceptor_service.web.middleware import SMALL_BODY
from preceptor_service.web.parsing import _punctuation, parse
from tests.support.deployments import bearer

PADDINGS = ("", " " * SMALL_BODY)  # a longer body cannot take the shortcut
JAVA = """
import java.net.URI;
import java.net.http.*;

class Post {
    public static void main(String[] given) throws Exception {
        var client = HttpClient.newHttpClient();
        for (int next = 1; next < given.length; next += 2) {
            var request = HttpRequest.newBuilder(URI.create(given[next])).header("Authorization", given[0])
                .POST(HttpRequest.BodyPublishers.ofString(given[next + 1])).build();
            System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
        }
    }
}
"""


def post(lessons, path, body, student, padding="", **options):
    """Send `student`, which is JSON text, as it is spelt."""
    content = json.dumps(body | {"student": "?"}).replace('"?"', student) + padding
    return lessons.service.http.post(path, content=content, **options)


def unknown_keys(count, prefix="k"):
    return dict.fromkeys((f"{prefix}{number}" for number in range(count)), 0)


@pytest.mark.parametrize(
    ("text", "spellings"),
    [
        ("17", ["17", "17.0", "1.7e1", '"17"']),
        ("0.0000001", ["1e-7", "0.0000001"]),
        ("9007199254740993", ["9007199254740993", '"9007199254740993"']),
        ("1" * 30, ["1" * 30]),
        ("17.0", ['"17.0"']),
        ("017", ['"017"']),
    ],
)
def test_an_id_is_one_student_on_every_route(lessons, text, spellings):
    for spelling in spellings:
        token = post(lessons, "/tokens", {"tutor": lessons.tutor}, spelling).json()["token"]
        for padding in PADDINGS:
            request = lessons.request("?", uuid4().hex, events=[{"type": "end", "student": "?"}])
            reply = post(lessons, "/decide", request, spelling, padding, headers=bearer(token)).json()
            assert reply["results"][0]["error"] is None
    events = {"tutor": lessons.tutor, "events": [{"type": "test", "phase": "post", "score": 0.5}]}
    for spelling in spellings:
        assert post(lessons, "/events", events, spelling).json()["results"][0]["error"] is None
    table = lessons.table()
    assert table["student"].tolist() == [lessons.pseudonym(text)] * 2 * len(spellings)
    assert set(table["posttest"]) == {0.5}


@pytest.mark.parametrize("spelling", ["9007199254740993.0", "1e22", "NaN", "Infinity", "true"])
def test_a_number_that_is_no_exact_id_is_refused(lessons, spelling):
    who = {"tutor": lessons.tutor}
    bodies = {"/decide": lessons.request("?", "p1"), "/events": who | {"events": []}, "/tokens": who}
    for path, body in bodies.items():
        assert post(lessons, path, body, spelling).json()["error"]["field"] == "student"


@given(st.integers() | st.floats() | st.text(), st.booleans())
def test_the_shortcut_reads_what_the_route_reads(student, repeated):
    earlier = '"student": "another", ' * repeated
    body = f'{{{earlier}"tutor": "t", "request_id": 1.0, "student": {json.dumps(student)}}}'.encode()
    readings = []
    for read in (Decide.model_validate_json, lambda body: Decide.model_validate(parse(body))):
        try:
            readings.append(read(body))
        except ValidationError as error:
            readings.append(error.errors()[0]["type"])
    assert readings[0] == readings[1]


def test_credentials_are_read_in_one_way(lessons):
    good, bad = (("Authorization", f"Bearer {key}") for key in (lessons.deployment.admin, "wrong"))
    odd = ("authorization", f"bearer  {lessons.deployment.admin}")
    events = {"tutor": lessons.tutor, "events": []}
    for headers, status in [([good, bad], 401), ([bad, good], 401), ([good, good], 200), ([odd], 200)]:
        for path, body in (("/decide", lessons.request("?", "p1")), ("/events", events)):
            for padding in PADDINGS:
                assert post(lessons, path, body, '"ann"', padding, headers=headers).status_code == status


def test_a_byte_order_mark_is_passed_over(lessons):
    body = json.dumps(lessons.request("ann", "p1")).encode("utf-8-sig")
    assert lessons.service.http.post("/decide", content=body).is_success


@pytest.mark.parametrize("client", ["curl", "chunked curl", "java"])
def test_a_client_that_offers_http2_keeps_its_body(lessons, tmp_path, client):
    if not shutil.which(client.split()[-1]):
        pytest.skip(f"{client} is not installed")
    events = {"tutor": lessons.tutor, "student": "ann", "events": [lessons.choice("p2", "WE")]}
    posts = [("/decide", lessons.request("ann", "p1")), ("/events", events)]
    posts = [(lessons.service.url + path, json.dumps(body)) for path, body in posts]
    key = f"Bearer {lessons.deployment.admin}"
    if client == "java":
        (tmp_path / "Post.java").write_text(JAVA)
        command = ["java", "-XX:TieredStopAtLevel=1", tmp_path / "Post.java", key, *posts[0], *posts[1]]
    else:
        options = ["-sS", "--http2", "--noproxy", "*", "-H", f"Authorization: {key}", "-w", "\n"]
        options += ["-H", "Transfer-Encoding: chunked"] * (client == "chunked curl")
        first, second = ([*options, url, "-d", body] for url, body in posts)
        command = ["curl", *first, "--next", *second]
    decision, results = map(json.loads, subprocess.check_output(command, timeout=120).splitlines())
    assert results["results"][0]["status"] == "accepted"
    assert lessons.table()["action"].tolist() == [decision["action"], "WE"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (unknown_keys(30_000), "over 20,000 items"),
        ({"events": [{"features": unknown_keys(30_000)}]}, "over 20,000 items"),
        ({"students": [0] * 30_000}, "over 20,000 items"),
        ({"events": [[]] * 60_000}, "over 50,000 lists"),
        ("[" * 20_000 + "]" * 20_000, "recursion limit"),
    ],
    ids=["keys", "inner keys", "list", "containers", "nesting"],
)
def test_every_route_refuses_a_swollen_body_before_building_it(service, body, cause):
    content = body if isinstance(body, str) else json.dumps(body)
    paths = service.http.get("/openapi.json").json()["paths"]
    for path in [path for path in paths if "requestBody" in paths[path].get("post", {})]:
        reply = service.http.post(path, content=content)
        assert reply.status_code == 422, path
        assert cause in reply.json()["error"]["message"], path


def test_too_many_values_are_refused_however_they_are_spread():
    with pytest.raises(InvalidInput, match="over 1,000,000 values"):
        parse(json.dumps({"events": [{"features": unknown_keys(250)}] * 5000}).encode())
    with pytest.raises(InvalidInput, match="over 150,000 fields"):
        parse(json.dumps({"events": [unknown_keys(50)] * 5000}).encode())


def test_an_event_with_many_unknown_keys_is_rejected_alone_and_briefly(lessons):
    events = [
        unknown_keys(5000) | {"type": "end"},
        lessons.choice("p1", "WE", features={"x" * 100_000: 1}),
        {"type": "x" * 100_000},
        lessons.choice("p2", "WE"),
    ]
    results = lessons.send("ann", *events)
    assert [result["status"] for result in results] == ["rejected"] * 3 + ["accepted"]
    assert results[0]["error"]["field"] == "k0"
    assert len(json.dumps(results)) < 10_000


def test_the_largest_honest_body_is_within_the_limits():
    event = {"allowed": ["PS"], "skills": ["a"], "features": {f"x[{n}], \\": 0 for n in range(142)}}
    assert len(parse(json.dumps({"events": [event] * 5000}).encode())["events"]) == 5000


@given(st.lists(st.text('"\\,[]{}aé'), min_size=1))
def test_punctuation_inside_strings_is_not_counted(texts):
    assert _punctuation(json.dumps(texts).encode()) == b"[" + b"," * (len(texts) - 1) + b"]"
