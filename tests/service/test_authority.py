"""The backend's word wins in either order, an honest browser's dates count, and a finished episode stays."""

from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest

from tests.service.test_tokens import result, set_range

FEATURES = {"skill": 0.5, "seconds": 1.0}
FINISHES = {"posttest": {"type": "test", "phase": "post", "score": 0.9}, "end": {"type": "end"}}


def now(**offset):
    return (datetime.now(UTC) + timedelta(**offset)).isoformat()


def rows_of(lessons, student, *columns):
    table = lessons.table()
    own = table[table["student"] == lessons.pseudonym(student)].reset_index(drop=True)
    return own[list(columns)] if columns else own.drop(columns="student")


def step(request_id, correct, **fields):
    return {"type": "step", "request_id": request_id, "action": "elicit", "correct": correct, **fields}


@pytest.fixture
def tracked(make_lessons, deployment, service):
    return make_lessons(deployment, service, tracked=True)


def test_the_backend_s_step_replaces_a_token_s_that_came_first(tracked):
    truth = [step("s1", False, hints=5, at=now(minutes=-2)), step("s2", True, at=now(minutes=-1))]
    token = tracked.token("liar")
    for student in ("liar", "honest"):
        tracked.decide(student, "p1", allowed=["PS"], at=now(minutes=-3))
    tracked.send("liar", step("s1", True), truth[1], key=token)
    assert tracked.statuses("liar", *truth, *truth) == ["accepted", *["duplicate"] * 3]
    assert tracked.statuses("liar", step("s1", True), key=token) == ["duplicate"]
    tracked.send("honest", *truth)
    for student in ("liar", "honest"):
        tracked.decide(student, "p2")
    features = tracked.bundle.tutors[0].features
    pd.testing.assert_frame_equal(rows_of(tracked, "liar", *features), rows_of(tracked, "honest", *features))
    assert rows_of(tracked, "liar")["pctCorrect"][1] == 0.5


@pytest.mark.parametrize("claim", ["choice", "narrowed", "other problem", "other features"])
def test_the_backend_s_decision_replaces_whatever_a_token_put_under_its_id(lessons, claim):
    token, asked = lessons.token("ann"), {"problem": "x", "allowed": ["PS", "FWE"], "features": FEATURES}
    lessons.decide("ann", "p0")
    if claim == "choice":
        lessons.send("ann", lessons.choice("p1", "PS", problem="x"), key=token)
    else:
        lie = {"narrowed": {"allowed": ["WE"]}, "other problem": {"problem": "y"}}
        lessons.decide("ann", "p1", key=token, **asked | lie.get(claim, {"features": lessons.features()}))
    lessons.decide("ann", "p2")
    answer = lessons.decide("ann", "p1", **asked)
    assert answer["action"] in asked["allowed"] and answer["probability"] < 1
    assert lessons.decide("ann", "p1", **asked) == lessons.decide("ann", "p1", key=token, **asked) == answer
    assert lessons.statuses("ann", lessons.choice("p1", "WE"), key=token) == ["rejected"]
    lessons.decide("ann", "p3")
    table = lessons.table()
    assert len(table) == 4 and table["chosen_by"].eq("policy").all()
    assert table.loc[2, ["problem", "skill", "probability"]].tolist() == ["x", 0.5, answer["probability"]]


def test_a_replacing_decision_is_drawn_as_if_the_token_had_said_nothing(lessons):
    lessons.decide("ann", "p0")
    lessons.send("ann", lessons.choice("p1", "PS"), key=lessons.token("ann"))
    lessons.decide("ann", "p1")
    lessons.decide("ann", "p2")
    assert lessons.check_predict_reproduces() == 3


@pytest.mark.parametrize("disowned", [False, True])
def test_a_token_s_draw_stands_if_the_backend_asks_the_same_and_is_never_drawn_twice(lessons, disowned):
    token = lessons.token("ann")
    for number in range(4):
        drawn = lessons.decide("ann", number, features=FEATURES, key=token)
        other = lessons.choice(number, "WE" if drawn["action"] == "PS" else "PS")
        if disowned:
            assert lessons.statuses("ann", other, key=token) == ["accepted"]
        assert lessons.decide("ann", number, features=FEATURES) == drawn
        assert lessons.statuses("ann", other, key=token) == ["rejected"]
        assert lessons.decide("ann", number, features=FEATURES, key=token) == drawn
    assert lessons.check_predict_reproduces() == 4


def test_the_backend_s_choice_replaces_a_token_s_decision_or_choice(lessons):
    token = lessons.token("ann")
    lessons.decide("ann", 0, problem="made up", allowed=["WE"], key=token)
    lessons.send("ann", lessons.choice(1, "PS", problem="made up"), key=token)
    truth = [lessons.choice(n, "PS", problem=n, chosen_by=by) for n, by in enumerate(["student", "tutor"])]
    assert lessons.statuses("ann", *truth, *truth) == ["accepted"] * 2 + ["duplicate"] * 2
    lessons.decide("ann", 2, problem=2, at=now(days=-1))  # a wrong clock, so the export goes by arrival
    rows = rows_of(lessons, "ann", "problem", "chosen_by").to_numpy().tolist()
    assert rows == [["0", "student"], ["1", "tutor"], ["2", "policy"]]
    assert lessons.check_predict_reproduces() == 1


def test_an_episode_begun_offline_exports_alike_from_a_token_and_a_key(tracked):
    events = []
    for number in range(3):
        minutes = -1500 + 70 * number
        choice = {"type": "choice", "request_id": number, "action": "PS", "at": now(minutes=minutes)}
        events += [choice, step(f"s{number}", True, at=now(minutes=minutes + 5))]
    tracked.send("browser", *events, key=tracked.token("browser"))
    tracked.send("backend", *events)
    pd.testing.assert_frame_equal(rows_of(tracked, "browser"), rows_of(tracked, "backend"))


@pytest.mark.parametrize("decided_by_token", [False, True])
def test_a_token_s_late_reward_is_credited_by_its_date(lessons, decided_by_token):
    set_range(lessons, (0.0, 1.0))
    token = lessons.token("ann")
    lessons.decide("ann", "p1", key=token if decided_by_token else None)
    between = now()
    lessons.decide("ann", "p2", key=token if decided_by_token else None)
    lessons.send("ann", result("p1-forced", 1, at=between), key=token)
    assert lessons.table()["reward"].fillna(-1).tolist() == [1, -1]


@pytest.mark.parametrize("finish", FINISHES)
@pytest.mark.parametrize("backdated", [False, True])
def test_a_token_cannot_rewrite_a_finished_episode(lessons, finish, backdated):
    set_range(lessons, (0.0, 1.0))
    token = lessons.token("ann")
    served = lessons.decide("ann", "p1", allowed=["WE"], cohort="a", key=token)
    lessons.decide("ann", "p2", allowed=["WE"], key=token, events=[result("p1", 0)])
    dated = {"at": now()} if backdated else {}
    lessons.send("ann", FINISHES[finish])
    before = lessons.table()

    changes = [lessons.choice("p2", "PS"), result("p1", 1), result("invented", 1)]
    changes += [] if backdated else [lessons.choice("p3", "PS"), result("p2", 1)]
    outcomes = lessons.send("ann", *(change | dated for change in changes), key=token)
    assert {outcome["error"]["code"] for outcome in outcomes} == {"conflict"}
    assert lessons.decide("ann", "p4", 409, key=token, **dated)["error"]["field"] == "episode"
    assert lessons.statuses("ann", {"type": "end", "finished": False, "cohort": "b"}, key=token) == [
        "accepted"
    ]
    assert lessons.decide("ann", "p1", key=token) == served
    pd.testing.assert_frame_equal(lessons.table(), before)
    lessons.decide("ann", "p1", episode="next", key=token)


def test_a_browser_s_last_events_still_fill_the_gaps_of_a_finished_episode(lessons):
    set_range(lessons, (0.0, 1.0))
    token = lessons.token("ann")
    lessons.decide("ann", "p1", key=token)
    unsent = [result("p1", 1, at=now()), lessons.choice("p2", "PS", at=now()), result("p2", 1, at=now())]
    lessons.send("ann", FINISHES["posttest"])
    assert lessons.statuses("ann", *unsent, key=token) == ["accepted", "accepted", "rejected"]
    assert lessons.statuses("ann", *unsent, key=token) == ["duplicate", "duplicate", "rejected"]
    assert lessons.table()["reward"].fillna(-1).tolist() == [1, -1]
