"""What a student's browser says never outranks its backend, and stays within the tutor's bounds."""

from datetime import UTC, datetime, timedelta
from itertools import permutations

import pandas as pd

from preceptor_service.episodes.admission import LONGEST_EPISODE
from preceptor_service.episodes.messages import MOST_EVENTS
from preceptor_service.tutors.store import add_tutor
from tests.service.test_studies import Trial

FAR_AHEAD, LONG_AGO = "2200-01-01T00:00:00Z", "1971-01-01T00:00:00Z"


def result(request_id, reward, **fields):
    return {"type": "result", "request_id": request_id, "reward": reward, **fields}


def set_range(lessons, bounds):
    tutor = lessons.bundle.tutors[0].model_copy(update={"reward_range": bounds})
    said = lessons.deployment.call(add_tutor, "test", tutor)
    lessons.service.post("/admin/keys", {"role": "monitor"})  # after a change of its own, a worker is current
    return said


def test_a_token_posts_rewards_only_within_the_tutor_s_range(lessons):
    token = lessons.token("ann")
    lessons.decide("ann", "p1", key=token)
    (refused,) = lessons.send("ann", result("p1", 0.5), key=token)
    assert refused["error"]["code"] == "forbidden" and "reward_range" in refused["error"]["message"]
    assert lessons.statuses("ann", result("p1", None, correct=True), key=token) == ["accepted"]

    assert "[0.0, 1.0]" in set_range(lessons, (0.0, 1.0))
    rewards = [result("p1", reward) for reward in (1000, -0.1, 0, 1)]
    assert lessons.statuses("ann", *rewards, key=token) == ["rejected"] * 2 + ["accepted"] * 2
    assert lessons.statuses("ann", result("p1", 2)) == ["rejected"]
    assert "already" in set_range(lessons, (0.0, 1.0))
    set_range(lessons, (0.0, 2.0))
    lessons.deployment.add(lessons.bundle)  # whose own copy of the tutor has no range
    assert lessons.statuses("ann", result("p1", 2), key=token) == ["accepted"]
    assert lessons.table()["reward"].tolist() == [2]


def test_rewards_for_invented_requests_neither_pile_up_nor_join_the_backend_s(lessons):
    set_range(lessons, (0.0, 1.0))
    token = lessons.token("ann")
    for problem, own in enumerate([None, result(1, 0.25), result("forced", 0.125), None]):
        lessons.decide("ann", problem, key=token)
        strays = [result(f"{problem}-{number}", 0.25) for number in range(50 if problem < 3 else 2)]
        lessons.send("ann", result(problem, 0.25), *strays, key=token)
        if own:
            lessons.send("ann", own)
    assert lessons.table()["reward"].tolist() == [1, 0.25, 0.125, 0.75]


def test_the_backend_wins_in_any_order_and_whatever_the_dates(lessons):
    set_range(lessons, (0.0, 1.0))
    truth = [result("p1", 0, correct=False), {"type": "end", "finished": False}]
    lies = [result("p1", 1, correct=True, at=FAR_AHEAD), {"type": "end", "at": FAR_AHEAD}]
    turns = [(truth, False, "real"), (truth, True, "made up"), (lies, True, "made up")]
    for student, order in enumerate(permutations(turns)):
        token = lessons.token(student)
        lessons.decide(student, "p1", key=token)
        for events, by_token, cohort in order:
            sent = [event | {"cohort": cohort} for event in events]
            assert lessons.statuses(student, *sent, key=token if by_token else None) == ["accepted"] * 2
    table = lessons.table()[["reward", "result_correct", "finished", "cohort"]]
    assert table.to_numpy().tolist() == [[0, False, False, "real"]] * 6


def test_training_time_comes_only_from_the_backend(lessons):
    token = lessons.token("ann")
    lessons.decide("ann", "p1", key=token)
    lessons.send("ann", {"type": "end", "training_minutes": 30})
    (refused,) = lessons.send("ann", {"type": "end", "training_minutes": 0.01}, key=token)
    assert (refused["error"]["code"], refused["error"]["field"]) == ("forbidden", "training_minutes")
    assert lessons.table()["training_minutes"].tolist() == [30]


def test_a_token_s_date_does_not_count_in_the_future_or_long_ago(lessons):
    token, start = lessons.token("ann"), datetime.now(UTC)
    lessons.decide("ann", 0, problem=0, at=LONG_AGO, key=token)
    held = [datetime.now(UTC) + timedelta(microseconds=number) for number in range(2)]
    dates = [*(at.isoformat() for at in held), FAR_AHEAD, LONG_AGO]
    lessons.send(
        "ann", *(lessons.choice(n, "PS", problem=n, at=at) for n, at in enumerate(dates, 1)), key=token
    )
    lessons.decide("ann", 5, problem=5, at=FAR_AHEAD, key=token)
    table = lessons.table(since=start)
    assert table["problem"].tolist() == list("012345")
    assert table["at"][1:3].tolist() == held and table["at"].between(start, datetime.now(UTC)).all()
    assert lessons.check_predict_reproduces() == 2


def test_a_token_can_be_bound_to_an_episode_and_a_cohort(lessons):
    token = lessons.token("ann", episode="unit 1", cohort="7a")
    lessons.decide("ann", "p1", key=token)
    lessons.decide("ann", "p2", key=token, episode="unit 1", cohort="7a")
    lessons.decide("ann", "p3", episode="unit 1")
    for field in ("episode", "cohort"):
        assert lessons.decide("ann", "p4", 403, key=token, **{field: "other"})["error"]["field"] == field
        assert lessons.statuses("ann", {"type": "end", field: "other"}, key=token) == ["rejected"]
    table = lessons.table()
    assert table["episode"].notna().all() and table["episode"].nunique() == 1
    assert table["cohort"].tolist() == ["7a"] * 3


def test_a_browser_cannot_pick_its_condition_by_naming_a_class(lessons):
    trial = Trial(lessons, unit="class")
    classes = trial.assign([{"student": f"first in {name}", "cohort": name} for name in "ab"])
    treated = next(name[-1] for name, condition in classes.items() if condition == "new")
    other = "ab".replace(treated, "")
    assert trial.condition("bound", key=lessons.token("bound", cohort=treated)) == "new"
    assert trial.condition("liar", cohort=treated, key=lessons.token("liar")) == "old"
    lessons.send("moved", {"type": "test", "phase": "pre", "score": 1, "cohort": other})
    assert trial.condition("moved", cohort=treated, at=FAR_AHEAD, key=lessons.token("moved")) == "old"

    table = lessons.table(cohort=treated).set_index("student")["condition"]
    assert len(table) == 2
    assert table[lessons.pseudonym("bound")] == "new" and pd.isna(table[lessons.pseudonym("liar")])


def test_a_token_that_fills_its_episode_leaves_room_for_the_backend(lessons):
    token = lessons.token("ann")
    lessons.decide("ann", "p1", key=token)
    for start in range(0, LONGEST_EPISODE // 2, MOST_EVENTS):
        lessons.send("ann", *(result(start + number, None) for number in range(MOST_EVENTS)))
    assert lessons.send("ann", {"type": "end"}, key=token)[0]["error"]["code"] == "too_large"
    assert lessons.statuses("ann", result("p1", 1)) == ["accepted"]
