from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

START = datetime(2026, 3, 29, tzinfo=UTC)


def score(phase, value, **fields):
    return {"type": "test", "phase": phase, "score": value, "max_score": 20, **fields}


def test_each_event_is_accepted_or_rejected_by_itself(lessons):
    choice = lessons.choice("p1", "PS", chosen_by="student")
    results = lessons.send(
        "ann",
        {"type": "result", "request_id": "p1", "reward": 2.5, "correct": True},
        choice,
        choice,
        lessons.choice("p1", "WE"),
        lessons.choice("p2", "nap"),
        score("pre", 21),
        {"type": "dance"},
        7,
        {"type": "end", "tutor": "nobody"},
        {"type": "result", "request_id": "p1", "seconds": 41.5},
    )
    assert [result["status"] for result in results] == [
        "accepted",
        "accepted",
        "duplicate",
        *["rejected"] * 6,
        "accepted",
    ]
    for result, cause in zip(
        results[3:9], ["PS", "nap", "max_score", "dance", "dictionary", "nobody"], strict=True
    ):
        assert cause in result["error"]["message"]
    (row,) = lessons.table().to_dict("records")
    assert (row["chosen_by"], row["reward"], row["result_correct"], row["result_seconds"]) == (
        "student",
        2.5,
        True,
        41.5,
    )


@pytest.mark.parametrize("decision_first", [True, False])
def test_a_fallback_is_the_one_row_whichever_arrives_first(lessons, decision_first):
    if decision_first:
        lessons.decide("ann", "p1", allowed=["PS", "FWE"])
    fallback = lessons.choice("p1", "WE")
    assert lessons.statuses("ann", fallback, fallback) == ["accepted", "duplicate"]
    assert lessons.decide("ann", "p1")["action"] == "WE"
    assert lessons.decide("ann", "p1-s1", level="step")["action"] == "tell"
    lessons.decide("ann", "p2")
    first = lessons.table().iloc[0]
    assert (first["action"], first["chosen_by"], first["skill"]) == (
        "WE",
        "tutor",
        fallback["features"]["skill"],
    )
    assert first[["probability", "policy"]].isna().all()
    assert lessons.check_predict_reproduces() == 2


def test_scores_finish_an_episode_and_the_later_one_wins(lessons):
    lessons.decide("ann", "p1")
    lessons.send("ann", score("pre", 5), {"type": "end", "finished": False, "training_minutes": 30})
    row = lessons.table().iloc[0]
    assert (row["pretest"], row["finished"], row["training_minutes"]) == (0.25, False, 30)
    assert np.isnan(row["posttest"])

    statuses = [lessons.statuses("ann", score("post", value))[0] for value in (14, 14, 15, 14, 14, 15)]
    assert statuses == ["accepted", "duplicate", "accepted", "accepted", "duplicate", "accepted"]
    lessons.send("ann", score("post", 2, at="2020-01-01T00:00:00Z"), score("post", 18, name="isomorphic"))
    row = lessons.table().iloc[0]
    assert (row["posttest"], row["posttest_isomorphic"], row["finished"]) == (0.75, 0.9, True)


def test_a_long_history_keeps_its_order(lessons):
    actions = lessons.rng.choice(["PS", "WE", "FWE"], 600).tolist()
    lessons.send("ann", *(lessons.choice(f"p{number}", action) for number, action in enumerate(actions)))
    assert lessons.table()["action"].tolist() == actions


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.randoms(use_true_random=False), st.uuids())
def test_late_shuffled_and_repeated_events_give_the_same_export(lessons, random, student):
    events = [score("pre", 4), score("pre", 6, cohort="spring")]
    for number in range(4):
        events.append(lessons.choice(f"p{number}", action := random.choice(["PS", "WE", "FWE"])))
        events.append(lessons.choice(f"p{number}-s1", "tell" if action == "WE" else "elicit"))
        events += [{"type": "result", "request_id": f"p{number}", "reward": reward} for reward in (1, number)]
    events += [{"type": "end", "finished": False}, score("post", 11)]

    def stamped(hours):
        zone = timezone(timedelta(hours=hours))
        times = [(START + timedelta(minutes=20 * n)).astimezone(zone).isoformat() for n in range(len(events))]
        return [event | {"at": at} for event, at in zip(events, times, strict=True)]

    assert set(lessons.statuses(f"tidy-{student}", *stamped(0))) == {"accepted"}
    messy = stamped(random.randint(-11, 12)) + random.sample(stamped(5.5), 8)
    random.shuffle(messy)
    statuses = [
        status
        for start in range(0, len(messy), 5)
        for status in lessons.statuses(f"messy-{student}", *messy[start : start + 5])
    ]
    assert (statuses.count("accepted"), statuses.count("duplicate")) == (len(events), 8)

    table = lessons.table().set_index("student")
    tidy, messy = (
        table.loc[lessons.pseudonym(f"{name}-{student}")].reset_index(drop=True) for name in ("tidy", "messy")
    )
    pd.testing.assert_frame_equal(tidy, messy)
    assert tidy["reward"].dropna().tolist() == [0, 1, 2, 3]
    assert tidy.iloc[0][["pretest", "posttest", "finished", "at"]].tolist() == [
        0.3,
        0.55,
        True,
        START + timedelta(minutes=40),
    ]


@pytest.mark.parametrize(
    "minutes",
    [
        [0, 0, 0, -60, -60, -60],
        [0, 0, -60, -60, -60, -60],
        [-10, None, -10, None, -10, None],
        [None, 10, None, 10, None, 10],
        [None, None, 10**7, None, None, None],
    ],
    ids=["back at a choice", "back at a decision", "slow and none", "none and fast", "one wild"],
)
def test_training_sees_the_order_that_the_policy_saw_whatever_the_clocks_say(lessons, minutes):
    """Decisions and choices take turns, each by a clock that is so many minutes off, or with no time."""
    for number, off in enumerate(minutes):
        at = {} if off is None else {"at": (datetime.now(UTC) + timedelta(minutes=off)).isoformat()}
        if number % 2:
            lessons.send("ann", lessons.choice(number, "WE", problem=number, **at))
        else:
            lessons.decide("ann", number, problem=number, **at)
        lessons.send("ann", {"type": "result", "request_id": f"{number}-s1", "reward": number, **at})
    lessons.send("ann", lessons.choice(2, "PS"))
    lessons.decide("ann", 6, problem=6)
    table = lessons.table()
    assert table["problem"].tolist() == list("0123456") and table["at"].is_monotonic_increasing
    assert table["reward"][:6].tolist() == list(range(6))


def test_a_clock_that_is_set_back_leaves_the_served_probabilities_reproducible(lessons):
    for number in range(6):
        lessons.decide("ann", number, at=(START - timedelta(hours=number // 2)).isoformat())
    assert lessons.check_predict_reproduces() == 6


def test_a_choice_that_is_reported_late_takes_its_place_between_decisions(lessons):
    lessons.decide("ann", 0, problem=0)
    late = lessons.choice(1, "WE", problem=1, at=datetime.now(UTC).isoformat())
    lessons.decide("ann", 2, problem=2)
    lessons.decide("ann", 3, problem=3, events=[late])
    assert lessons.table()["problem"].tolist() == list("0123")


def test_a_reward_for_a_step_that_was_never_asked_for_is_not_lost(lessons):
    def result(request_id, reward):
        return {"type": "result", "request_id": request_id, "reward": reward}

    lessons.send(
        "ann", result("early", 0.5), lessons.choice("p1", "PS"), result("p1-s1", 1), result("p1-s2", 2)
    )
    lessons.send("ann", lessons.choice("p2", "PS"), result("p2", 10), result("p2-s1", 20), result("p1-s1", 4))
    assert lessons.table()["reward"].tolist() == [6.5, 30]


def test_a_run_of_fallbacks_after_an_outage_is_folded_in_before_the_next_decision(lessons):
    for number in range(5):
        lessons.decide("ann", number)
    lessons.decide("ann", "next", events=[lessons.choice(number, "WE") for number in range(5)])
    assert lessons.check_predict_reproduces() == 1
