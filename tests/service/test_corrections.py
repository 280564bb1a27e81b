"""Which messages may change what the log already says, and what that costs."""

from datetime import UTC, datetime
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from preceptor.core.runtime import BundlePolicy
from preceptor_service.episodes.admission import LONGEST_TOKEN_REPLAY
from tests.service.test_growth import choices, in_worker

FEATURES = {"skill": 0.5, "seconds": 1.0}
WORKED = {"type": "result", "request_id": "p1", "correct": True}


def shown(lessons):
    return lessons.table()[["action", "chosen_by"]].to_numpy().tolist()


@pytest.mark.parametrize("by_token", [True, False])
def test_a_student_s_choice_never_replaces_a_decision(lessons, by_token):
    key = lessons.token("ann") if by_token else None
    lessons.decide("ann", "p1", allowed=["WE"], key=key)
    (stale,) = lessons.send("ann", lessons.choice("p1", "PS", chosen_by="student"), key=key)
    assert (stale["error"]["code"], stale["error"]["field"]) == ("conflict", "action")
    assert shown(lessons) == [["WE", "policy"]]


@pytest.mark.parametrize("work", [WORKED, {"type": "end"}], ids=["result", "end"])
@pytest.mark.parametrize("fallback_by", ["token", "key"])
@pytest.mark.parametrize("fallback_first", [True, False])
def test_a_fallback_counts_only_if_it_came_before_the_work(lessons, work, fallback_by, fallback_first):
    key = lessons.token("ann") if fallback_by == "token" else None
    lessons.decide("ann", "p1", allowed=["WE"], key=key)
    early = datetime.now(UTC)
    lessons.send("ann", work)
    at = early if fallback_first else datetime.now(UTC)
    lessons.send("ann", lessons.choice("p1", "PS", at=at.isoformat()), key=key)
    is_closed_to_it = (fallback_by, work["type"]) == ("token", "end")
    assert shown(lessons) == [["PS", "tutor"] if fallback_first and not is_closed_to_it else ["WE", "policy"]]


def test_a_token_cannot_backdate_a_fallback_to_before_its_own_work(lessons):
    token = lessons.token("ann")
    lessons.decide("ann", "p1", allowed=["WE"], key=token)
    stale = lessons.choice("p1", "PS", at=datetime.now(UTC).isoformat())
    assert lessons.statuses("ann", WORKED, stale, key=token) == ["accepted", "rejected"]


def test_the_backend_has_the_last_word_on_what_was_shown(lessons):
    token = lessons.token("ann")
    lessons.decide("ann", 0, allowed=["WE"])
    lessons.decide("ann", 1, allowed=["WE"], key=token)
    claims = [lessons.choice(number, "PS") for number in range(3)]
    assert lessons.statuses("ann", *claims, key=token) == ["rejected", "accepted", "accepted"]
    assert lessons.statuses("ann", *(lessons.choice(number, "FWE") for number in (1, 2))) == ["accepted"] * 2
    assert lessons.statuses("ann", *claims, key=token) == ["rejected"] * 3
    assert lessons.decide("ann", 1, key=token)["action"] == "FWE"
    lessons.decide("ann", 3)
    assert shown(lessons)[:3] == [["WE", "policy"], ["FWE", "tutor"], ["FWE", "tutor"]]
    assert lessons.check_predict_reproduces() == 2


def test_corrections_in_a_long_episode_replay_it_once_at_most(deployment, make_lessons, monkeypatch):
    lessons, runs, run = make_lessons(deployment, None), [], BundlePolicy.step

    def counting(policy, *arguments):
        if policy.version == lessons.version:
            runs.append(policy)
        return run(policy, *arguments)

    monkeypatch.setattr(BundlePolicy, "step", counting)

    def fallback(request_id):
        return {"type": "choice", "request_id": request_id, "action": "PS", "features": FEATURES}

    async def job(send, decide):
        for number in range(10):
            await decide("ann", f"early{number}", features=FEATURES)
        await send("ann", choices(300))
        runs.clear()
        for number in range(10):
            await decide("ann", f"late{number}", features=FEATURES)
            assert await send("ann", [fallback(f"late{number}")]) == {"accepted"}
        assert len(runs) <= 2 * 10
        await decide("ann", "between", problem="between")
        for number in range(10):
            assert await send("ann", [fallback(f"early{number}"), fallback(f"new{number}")]) == {"accepted"}
        assert len(runs) <= 4 * 10
        await decide("ann", "last")
        assert len(runs) < 400

    in_worker(lessons, job)
    assert lessons.table()["probability"].notna().sum() == 2


@pytest.mark.parametrize("deep", [False, True])
def test_the_memory_after_corrections_is_what_predict_replays(lessons, deep):
    for number, fields in enumerate([{}, {"level": "step"}, {}, {"level": "step"}, {}]):
        lessons.decide(
            "ann", number, features=FEATURES, **fields, **({} if fields else {"allowed": ["FWE", "WE"]})
        )
        action = "tell" if fields else "FWE" if number < 2 else "WE"
        if not deep or number:
            lessons.send("ann", lessons.choice(number, action, features=FEATURES))
    late = [lessons.choice(0, "FWE"), lessons.choice("new", "WE")] if deep else []
    assert lessons.decide("ann", "step", level="step", events=late)["action"] == "tell"
    lessons.decide("ann", "last")
    assert lessons.check_predict_reproduces() == 2


def test_a_token_cannot_have_a_long_episode_replayed(lessons):
    token = lessons.token("ann")
    lessons.decide("ann", "first", features=FEATURES, key=token)
    lessons.send("ann", *choices(LONGEST_TOKEN_REPLAY), key=token)
    lessons.decide("ann", "last", features=FEATURES, key=token)
    fallbacks = [lessons.choice(name, "PS", features=FEATURES) for name in ("first", "last")]
    assert lessons.statuses("ann", *fallbacks, key=token) == ["rejected", "accepted"]


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(st.sampled_from([0.5, 0.9, 0.1]), min_size=1, max_size=3), min_size=2, max_size=4))
def test_of_values_with_no_date_the_last_one_sent_stands(lessons, requests):
    student, last = uuid4().hex, None
    lessons.decide(student, "p1")
    for values in requests:
        events, expected = [], []
        for value in values:
            events.append({"type": "test", "phase": "post", "score": value})
            events.append({"type": "result", "request_id": "p1", "reward": value})
            events.append({"type": "end", "training_minutes": value})
            expected += ["duplicate" if value == last else "accepted"] * 3
            last = value
        assert lessons.statuses(student, *events) == expected
    row = lessons.table().set_index("student").loc[lessons.pseudonym(student)]
    assert row[["posttest", "reward", "training_minutes"]].tolist() == [last] * 3
