import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from preceptor.core.tutor import Tutor
from preceptor_service.tutors.store import add_tutor
from tests.support.policies import ACTIONS
from tests.support.servers import wait_until


def test_the_export_has_each_decision_once_as_it_was_served(lessons):
    features = {"seconds": 1234567.891, "skill": None}
    answer = lessons.decide(
        "ann", "p1", features=features, problem="ex1", cohort="spring", allowed=["PS", "FWE"]
    )
    assert answer["probabilities"]["WE"] == 0
    assert sum(answer["probabilities"].values()) == pytest.approx(1)
    assert answer["probability"] == answer["probabilities"][answer["action"]]
    assert sum(answer["clusters"]) == pytest.approx(1)

    (row,) = lessons.table().to_dict("records")
    assert (row["action"], row["probability"]) == (answer["action"], answer["probability"])
    assert (row["policy"], row["chosen_by"], row["allowed"]) == (lessons.version, "policy", "FWE|PS")
    assert (row["problem"], row["cohort"], row["seconds"], row["finished"]) == (
        "ex1",
        "spring",
        1234567.891,
        False,
    )
    assert np.isnan(row["skill"])


def test_a_repeat_gets_the_first_answer_even_with_other_features(lessons):
    first = [lessons.decide("ann", f"p{number}") for number in range(8)]
    assert [lessons.decide("ann", f"p{number}") for number in range(8)] == first
    assert lessons.decide("ann", "p0", episode="second try") != first[0]
    assert lessons.check_predict_reproduces() == 9


def test_a_repeat_for_another_level_or_problem_conflicts(lessons):
    lessons.decide("ann", "p1", problem="ex1")
    for change in ({"problem": "ex2"}, {"level": "step"}):
        assert lessons.decide("ann", "p1", 409, **change)["error"]["field"] == "request_id"


def test_a_step_takes_its_mask_from_the_last_problem_action(lessons):
    assert lessons.decide("ann", "s0", 422, level="step")["error"]["field"] == "problem_action"
    lessons.decide("ann", "p1", allowed=["WE"])
    assert lessons.decide("ann", "s1", level="step")["probabilities"] == {"elicit": 0, "tell": 1}
    assert lessons.decide("ann", "s2", level="step", allowed=["elicit", "tell"])["action"] == "tell"
    assert lessons.decide("ann", "s3", 422, level="step", allowed=["elicit"])["error"]["field"] == "allowed"
    assert 0 < lessons.decide("ann", "s4", level="step", problem_action="FWE")["probability"] < 1
    lessons.send("ann", lessons.choice("p2", "PS"))
    assert lessons.decide("ann", "s5", level="step")["action"] == "elicit"
    assert lessons.check_predict_reproduces() == 5


def test_asking_for_a_forced_step_changes_nothing(lessons):
    features = {"skill": 0.5, "seconds": 1}
    for student in ("asks", "skips"):
        lessons.decide(student, "p1", allowed=["PS"], features=features)
    lessons.decide("asks", "p1-s1", level="step")
    asks, skips = (lessons.decide(student, "p2", features=features) for student in ("asks", "skips"))
    assert asks["probabilities"] == skips["probabilities"]


def test_actions_are_drawn_with_the_probabilities_given(lessons):
    with ThreadPoolExecutor(8) as pool:
        answers = list(
            pool.map(lambda n: lessons.decide(f"s{n}", "p1", features={"skill": 2, "seconds": 0}), range(400))
        )
    for action, chance in answers[0]["probabilities"].items():
        assert np.mean([answer["action"] == action for answer in answers]) == pytest.approx(chance, abs=0.12)


def test_predict_reproduces_a_class_that_mixes_everything(lessons):
    def play(student):
        rng = np.random.default_rng(student)
        for problem in range(6):
            name = f"p{problem}"
            if rng.random() < 0.7:
                lessons.decide(student, name)
            if rng.random() < 0.4:
                lessons.send(student, lessons.choice(name, "FWE", chosen_by=rng.choice(["student", "tutor"])))
            lessons.decide(
                student, f"{name}-s1", level="step", **({} if problem else {"problem_action": "FWE"})
            )

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(play, range(12)))
    assert lessons.check_predict_reproduces() > 72


@pytest.mark.parametrize(
    ("change", "status", "named"),
    [
        ({"tutor": "nobody"}, 404, "nobody"),
        ({"features": {"skill": 1, "seconds": 1, "mood": 1}}, 422, "mood"),
        ({"features": {"skill": 1}}, 422, "seconds"),
        ({"features": None}, 422, "features"),
        ({"features": {"skill": "high", "seconds": 1}}, 422, "skill"),
        ({"features": {"skill": 1e300, "seconds": 1}}, 422, "skill"),
        ({"allowed": []}, 422, "allowed"),
        ({"allowed": ["tell"]}, 422, "tell"),
        ({"problem_action": "nap"}, 422, "nap"),
        ({"skills": ["add"]}, 422, "skills"),
        ({"cohort": "x" * 129}, 422, "cohort"),
        ({"problem": "a\0b"}, 422, "problem"),
        ({"at": "yesterday"}, 422, "at"),
        ({"alowed": ["PS"]}, 422, "alowed"),
    ],
)
def test_bad_input_names_its_cause_and_logs_nothing(lessons, change, status, named):
    error = lessons.decide("ann", "p1", status, **change)["error"]
    assert named in error["message"]
    assert not error["retryable"]
    assert lessons.table().empty


@pytest.mark.parametrize("path", ["/decide", "/events"])
@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b"\xff", b"[" * 100_000, b'{"features": {"a": NaN}}'], ids=len
)
def test_a_body_that_is_not_the_json_expected(service, path, body):
    reply = service.http.post(path, content=body, headers={"content-type": "application/json"})
    assert reply.status_code in (400, 422)
    assert set(reply.json()["error"]) == {"code", "message", "field", "retryable"}


def test_history_can_be_posted_before_there_is_a_policy(deployment, service):
    deployment.call(add_tutor, "test", Tutor(name="early", features=["skill"], actions=ACTIONS))
    who = {"tutor": "early", "student": "ann", "features": {"skill": 1}}
    assert "no live policy" in service.post("/decide", {**who, "request_id": "p1"}, 409)["error"]["message"]
    service.post("/events", {"events": [{**who, "type": "choice", "request_id": "p1", "action": "WE"}]})
    assert deployment.table("early")["action"].tolist() == ["WE"]


def test_a_tutor_gains_a_feature_that_older_frontends_leave_unknown(lessons):
    lessons.decide("ann", "p1")
    wider = Tutor(name=lessons.tutor, features=["mood", "seconds", "skill"], actions=ACTIONS)
    lessons.deployment.call(add_tutor, "test", wider)
    request = lessons.request("ann", "p2", features={"skill": 1, "seconds": 2, "mood": 3})
    wait_until(lambda: lessons.service.http.post("/decide", json=request).is_success)
    lessons.decide("ann", "p3")
    np.testing.assert_array_equal(lessons.table()["mood"], [np.nan, 3, np.nan])
    assert lessons.check_predict_reproduces() == 3


def test_the_shortcut_and_the_ordinary_route_answer_alike(lessons):
    request = json.dumps(lessons.request("ann", "p1", events=[{"type": "end"}]))
    # A body past uvicorn's buffer cannot take the shortcut. Neither needs a content type.
    short, ordinary = (
        lessons.service.http.post("/decide", content=request + pad) for pad in ("", " " * 100_000)
    )
    assert short.json() | {"results": [{"status": "duplicate", "error": None}]} == ordinary.json()
    assert short.headers["content-type"] == ordinary.headers["content-type"]


def test_pipelined_chunked_and_closing_requests_are_answered_in_order(lessons):
    def message(name, *headers, chunked=False, **fields):
        body = json.dumps(lessons.request("ann", name, **fields))
        framing = "Transfer-Encoding: chunked" if chunked else f"Content-Length: {len(body)}"
        lines = [
            "POST /decide HTTP/1.1",
            "Host: x",
            f"Authorization: Bearer {lessons.deployment.admin}",
            framing,
        ]
        payload = f"{len(body):x}\r\n{body}\r\n0\r\n\r\n" if chunked else body
        return "\r\n".join([*lines, *headers, "", payload]).encode()

    lessons.decide("ann", "p0")
    stream = [
        message("p1", chunked=True),
        message("p2"),
        message("bad", allowed=[]),
        message("p3", "Connection: close"),
    ]
    for cut in (40, len(stream[0]) + len(stream[1]) - 5):
        with socket.create_connection(("127.0.0.1", lessons.service.port), timeout=30) as connection:
            connection.sendall(b"".join(stream)[:cut])
            lessons.decide("ann", "p0")
            connection.sendall(b"".join(stream)[cut:])
            with connection.makefile("rb") as replies:
                found = re.findall(rb'HTTP/1.1 (\d+)|"request_id":"(\w+)"', replies.read())
        assert b" ".join(map(b"".join, found)) == b"200 p1 200 p2 422 200 p3"
    assert lessons.check_predict_reproduces() == 4
