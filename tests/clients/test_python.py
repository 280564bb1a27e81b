import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from preceptor.client import Client, Outage, PreceptorError
from preceptor.client.episodes import Episode
from tests.support.policies import remembering
from tests.support.servers import free_port, wait_until

ACTIONS = {"PS": ["elicit"], "FWE": ["elicit", "tell"], "WE": ["tell"]}


def step(name, **fields):
    return {"type": "step", "request_id": name, "action": "elicit", "correct": True, **fields}


@pytest.fixture
def connect(deployment, relay, tutor):
    def connect(url=relay.url, key=deployment.admin, tutor=tutor, actions=ACTIONS, timeout=30):
        return Client(url, key, tutor, actions, timeout, trust_env=False)

    return connect


def test_it_imports_nothing_of_the_service():
    code = "import sys, preceptor.client; sys.exit(bool({'preceptor_service', 'pandas'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_lesson_comes_back_as_a_dataframe(connect, service):
    with connect(service.url) as client:
        first = client.decide("007", "p1", cohort="autumn")
        second = client.decide("007", "p2", events=[step("p1-s1"), step("p1-s2", correct=np.False_)])
        assert client.send("007", {"type": "test", "phase": "post", "score": np.float64(0.5)})
        client.decide("other", "p1")
        table = client.trajectories(cohort="autumn", finished=True, since=None)
    assert table["action"].tolist() == [first.action, second.action]
    assert table["probability"].tolist() == [first.probability, second.probability]
    assert table["pctCorrect"][1] == table["posttest"][1] == 0.5


def test_nan_is_an_unknown_feature(connect, deployment):
    deployment.add(remembering("given"))
    with connect(tutor="given") as client:
        client.decide(7, 1, features={"skill": np.float32(0.5), "seconds": np.nan})
    (row,) = deployment.table("given").itertuples()
    assert row.skill == 0.5 and np.isnan(row.seconds)


@pytest.mark.parametrize("fault", ["hung", "lost", "429", "500", "503"])
def test_an_outage_loses_nothing_and_logs_what_was_shown(connect, relay, deployment, tutor, fault):
    with connect(timeout=0.3 if fault == "hung" else 30) as client:
        relay.fault = fault
        shown = [
            client.decide("s", "p1", allowed=["WE", "FWE"], fallback="WE"),
            client.decide("s", "p1-s1", level="step"),
            client.decide("s", "p2", events=[step("p1-s1")]),
        ]
        assert client.decide("s", "p1") == shown[0]
        assert not client.send("s", {"type": "result", "request_id": "p2", "reward": 2})
        relay.fault = "none"
        wait_until(lambda: not client.unsent())
    assert all(decision.fallback for decision in shown)
    table = deployment.table(tutor)
    assert table["action"].tolist() == [decision.action for decision in shown] == ["WE", "tell", "PS"]
    assert set(table["chosen_by"]) == {"tutor"}
    assert (table["pctCorrect"][2], table["reward"][2]) == (1, 2)


def test_it_does_not_wait_for_a_hung_token(connect, relay):
    client = connect(key=lambda: relay.ended.wait() and "late", timeout=0.1)
    assert client.decide("s", "p1").fallback == "the service did not answer in time"
    relay.ended.set()
    with pytest.raises(PreceptorError, match="not valid"):
        client.close()


def test_a_lost_reply_is_asked_for_again(connect, relay, deployment, tutor):
    relay.fault = "lost-once"
    with connect() as client:
        decision = client.decide("s", "p1", events=[step("s1")])
    assert relay.calls == ["/decide"] * 2 and not decision.fallback
    assert deployment.table(tutor)["action"].tolist() == [decision.action]


def test_a_served_action_stands_during_an_outage(connect, relay):
    with connect() as client:
        served = client.decide("s", "p1", problem="a", allowed=["WE"])
        relay.fault = "429"
        assert client.decide("s", "p1") == served
        with pytest.raises(PreceptorError, match="another level or problem"):
            client.decide("s", "p1", problem="b")
    assert len(relay.calls) == 2  # none inside Retry-After


def test_a_long_backlog_goes_before_the_next_decision(connect, relay, deployment, tutor):
    with connect() as client:
        relay.fault = "503"
        client.send("s", *(step(f"s{number}", correct=number < 100) for number in range(400)))
        relay.fault = "none"
        assert not client.decide("s", "p1").fallback
    assert deployment.table(tutor)["pctCorrect"].tolist() == [0.25]


def test_closing_during_an_outage_hands_the_events_over(connect, service, deployment, tutor):
    client = connect(f"http://127.0.0.1:{free_port()}")
    assert "cannot be reached" in client.decide("s", "p1").fallback
    with pytest.raises(Outage, match="1 events"):
        client.close()
    service.post("/events", {"events": client.unsent()})
    assert deployment.table(tutor)["action"].tolist() == ["PS"]


def test_closing_waits_for_the_background_sender(connect, relay, deployment, tutor, monkeypatch):
    client, sending = connect(), threading.Event()
    drain = client._drain

    def slow_in_the_background(own, seconds):
        if threading.current_thread() is not threading.main_thread():
            sending.set()
            time.sleep(0.5)
        drain(own, seconds)

    monkeypatch.setattr(client, "_drain", slow_in_the_background)
    relay.fault = "500"
    shown = client.decide("s", "p1")
    sender, relay.fault = client._sender, "none"
    assert sending.wait(30)
    client.close()
    assert not sender.is_alive()
    assert deployment.table(tutor)["action"].tolist() == [shown.action]


def test_events_left_behind_by_another_failure_are_logged(connect, relay, caplog):
    relay.fault = "503"
    with pytest.raises(KeyError), connect() as client:
        raise KeyError(client.decide("s", "p1"))
    assert "1 events could not be sent" in caplog.text


@pytest.mark.parametrize(
    ("settings", "fields", "cause"),
    [
        ({}, {"skills": ["juggling"]}, "no skill juggling"),
        ({}, {"problme": "a"}, "problme"),
        ({}, {"allowed": ["WE"], "fallback": "PS"}, "PS is not allowed"),
        ({}, {"events": [step("s1", hints=-1)]}, "step event was rejected: hints"),
        ({"tutor": "nobody"}, {}, "nobody"),
        ({"key": "wrong"}, {}, "not valid"),
        ({"actions": {"ps": []}}, {}, "no action ps"),
        ({"actions": None}, {}, "actions"),
    ],
)
def test_faults_in_the_integration_are_raised(connect, settings, fields, cause):
    with connect(**settings) as client, pytest.raises(PreceptorError, match=cause):
        client.decide("s", "p1", **fields)


@pytest.mark.parametrize("status", ["200", "404"])
def test_another_site_is_no_outage(connect, relay, status):
    relay.fault = status
    with connect() as client, pytest.raises(PreceptorError, match="not as Preceptor does"):
        client.decide("s", "p1")


def test_an_event_rejected_in_the_background_is_raised_to_its_own_student(connect, relay, caplog):
    with connect() as client:
        relay.fault = "503"
        client.send("s", step("s1", skills=["juggling"]), step("s2"))
        relay.fault = "none"
        wait_until(lambda: "juggling" in caplog.text)
        client.decide("another", "p1")
        with pytest.raises(PreceptorError) as raised:
            client.decide("s", "p1")
        assert [event["request_id"] for event, _ in raised.value.rejected] == ["s1"]
        assert client.decide("s", "p1").policy


@pytest.mark.parametrize("outage_ends", [True, False])
def test_a_program_that_never_closes_sends_what_it_holds_or_says_so(relay, deployment, tutor, outage_ends):
    relay.fault = "503"
    code = f"""
import httpx
from preceptor.client import Client
client = Client({relay.url!r}, {deployment.admin!r}, {tutor!r}, {ACTIONS}, 30, trust_env=False)
assert client.decide("s", "p1").fallback
if {outage_ends}:
    httpx.post("{relay.url}/fault/none", trust_env=False)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert deployment.table(tutor)["action"].tolist() == ["PS"] * outage_ends
    assert ("1 events are lost" in done.stderr) != outage_ends and "Traceback" not in done.stderr


def test_a_thread_may_outlive_the_main_one(service, deployment, tutor):
    code = f"""
import threading
from preceptor.client import Client
client = Client({service.url!r}, {deployment.admin!r}, {tutor!r}, {ACTIONS}, 30, trust_env=False)
threading.Thread(target=lambda: (threading.main_thread().join(), client.decide("s", "p1"))).start()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert deployment.table(tutor)["chosen_by"].tolist() == ["policy"]


def test_a_step_is_not_judged_by_a_problem_that_another_process_has_moved_on_from(connect, relay):
    with connect() as one, connect() as other:
        one.decide("s", "p1", problem="a", allowed=["PS"])
        other.decide("s", "p2", problem="b", allowed=["FWE"])
        assert one.decide("s", "p2-s1", level="step", fallback="tell").policy
        relay.fault = "503"
        assert one.decide("s", "p2-s2", level="step", problem="b", fallback="tell").action == "tell"
        assert one.decide("s", "p2-s3", level="step", allowed=["tell"]).action == "tell"
        assert one.decide("s", "p1-s1", level="step", problem="a", fallback="tell").action == "elicit"
        relay.fault = "none"


def test_an_expired_token_is_replaced(connect):
    with connect() as backend:
        tokens = [backend.token("s", seconds=1), backend.token("s")]
    time.sleep(1)
    with connect(key=lambda: tokens.pop(0)) as client:
        assert client.decide("s", "p1").policy and client.decide("s", "p2").policy
    assert not tokens


def test_unsent_events_outlive_an_episode_s_place_in_memory(connect, relay, deployment, tutor, monkeypatch):
    monkeypatch.setattr("preceptor.client.client.REMEMBERED_DECISIONS", 1)
    with connect() as client:
        relay.fault = "503"
        for student in range(5):
            client.decide(student, "p1", fallback="WE")
        assert client.decide(0, "p1").action == "WE"
        relay.fault = "none"
    assert deployment.table(tutor)["action"].tolist() == ["WE"] * 5


def test_a_stale_choice_leaves_the_decision_and_the_lesson_goes_on(connect, relay, deployment, tutor, caplog):
    with connect() as client:
        served = client.decide("ann", "p1", allowed=["WE"])
        stale = {"type": "choice", "request_id": "p1", "action": "PS", "chosen_by": "student"}
        assert client.decide("ann", "p1", events=[stale]) == served
    assert "stale choice" in caplog.text
    assert deployment.table(tutor)["chosen_by"].tolist() == ["policy"]


def test_a_token_is_bound_as_asked(connect, deployment, tutor):
    with connect() as backend, connect(key=backend.token("ann", episode=2, cohort="7a")) as browser:
        browser.decide("ann", "p1")
        with pytest.raises(PreceptorError, match="another episode"):
            browser.decide("ann", "p1", episode=3)
    assert deployment.table(tutor)["cohort"].tolist() == ["7a"]


def test_a_number_names_one_student_and_request_however_it_is_spelled(connect, relay, deployment, tutor):
    with connect() as client:
        relay.fault = "503"
        shown = client.decide(17.0, 1.0, episode=np.float32(2), problem=3.0, fallback="WE")
        assert client.decide("17", 1, episode=2, problem=3, fallback="PS") == shown
        client.send(np.int64(17), step("s1"), episode="2")
        relay.fault = "none"
        client.decide(17, 2, episode=2)
        assert not client.unsent()
    table = deployment.table(tutor)
    assert (table["action"][0], table["pctCorrect"][1], len(table)) == ("WE", 1, 2)


def test_an_event_too_late_for_a_finished_episode_is_dropped_with_a_warning(connect, caplog):
    with connect() as backend, connect(key=backend.token("ann")) as browser:
        browser.decide("ann", "p1")
        backend.send("ann", {"type": "end"})
        assert browser.send("ann", {"type": "result", "request_id": "p1", "correct": True})
    assert "stale result" in caplog.text


def test_threads_share_a_client(connect, service, deployment, tutor):
    def lesson(student):
        return [client.decide(student, n, events=[step(n)], cohort=student).action for n in range(5)]

    with connect(service.url) as client, ThreadPoolExecutor(8) as pool:
        shown = list(pool.map(lesson, range(8)))
    assert deployment.table(tutor).groupby("cohort")["action"].agg(list).tolist() == shown


def test_making_room_looks_at_no_episode_but_those_that_it_forgets(connect, monkeypatch):
    monkeypatch.setattr("preceptor.client.client.REMEMBERED_DECISIONS", 30)
    looks = []

    class Watched(Episode):
        def __getattribute__(self, name):
            looks.append(super().__getattribute__("who")["student"])
            return super().__getattribute__(name)

    choices = [{"type": "choice", "request_id": n, "action": "PS"} for n in range(2)]
    with connect() as client:
        for student in range(15):
            client.send(student, *choices)
        assert len(client._episodes) == 11  # each counts as its two choices, and a decision that may follow
        for own in client._episodes.values():
            own.__class__ = Watched
        client.decide("new", "p1")
    assert set(looks) == {4}
