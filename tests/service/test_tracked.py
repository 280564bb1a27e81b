from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import preceptor
from tests.support.policies import TRACKED

FEATURES = list(TRACKED.features)
SKILLS = {"ex1": ["add"], "ex2": ["add", "carry"], "ex3": ["borrow"]}
STEP = st.fixed_dictionaries(
    {
        "action": st.sampled_from(["elicit", "tell"]),
        "correct": st.none() | st.booleans(),
        "hints": st.none() | st.integers(0, 4),
        "seconds": st.none() | st.integers(-5, 4000),
    }
)
COURSE = st.tuples(*[st.lists(STEP, min_size=1, max_size=4)] * len(SKILLS))


@pytest.fixture(scope="module")
def replica(deployment):
    return deployment.serve()


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(courses=st.tuples(COURSE, COURSE), random=st.randoms(use_true_random=False))
def test_served_features_are_those_that_import_gives(
    deployment, service, replica, make_lessons, tmp_path, courses, random
):
    lessons, rows = make_lessons(deployment, service, tracked=True), []
    for student, course in zip(sorted("ab", key=lessons.pseudonym), courses, strict=True):
        at, piggybacked = datetime(2026, 9, 1, tzinfo=UTC), []
        for (problem, skills), steps in zip(SKILLS.items(), course, strict=True):
            where = {"problem": problem, "skills": skills}
            lessons.decide(student, problem, events=piggybacked, allowed=["FWE"], **where)
            piggybacked = []
            for number, step in enumerate(steps):
                name, via = f"{problem}-{number}", random.choice([service, replica])
                lessons.decide(student, name, level="step", events=piggybacked, via=via, **where)
                at += timedelta(seconds=random.choice([20, 7200]))
                piggybacked = [{"type": "step", "request_id": name, "at": at.isoformat(), **where, **step}]
                if random.random() < 0.3:  # posted by itself, and then repeated with the next call
                    assert lessons.statuses(student, *piggybacked) == ["accepted"]
                rows.append(
                    {
                        "student": student,
                        "problem": problem,
                        "problem_action": "FWE",
                        "skills": "|".join(skills),
                        "at": at,
                        **step,
                    }
                )

    pd.DataFrame(rows).to_csv(path := tmp_path / "steps.csv", index=False)
    offline = preceptor.from_file(path, tutor=TRACKED).frame
    np.testing.assert_array_equal(lessons.table()[FEATURES], offline[FEATURES])
    assert lessons.check_predict_reproduces() == len(offline)


def test_a_late_step_never_rewrites_what_a_decision_saw(deployment, service, make_lessons):
    lessons = make_lessons(deployment, service, tracked=True)
    lessons.decide("ann", "p1")
    before = lessons.table()[FEATURES]
    late = {
        "type": "step",
        "request_id": "s0",
        "action": "elicit",
        "correct": True,
        "at": "2020-01-01T00:00:00Z",
    }
    results = lessons.decide("ann", "p2", events=[late, late | {"request_id": "s1", "skills": ["juggling"]}])[
        "results"
    ]
    assert [result["status"] for result in results] == ["accepted", "rejected"]
    assert "juggling" in results[1]["error"]["message"]
    after = lessons.table()[FEATURES]
    pd.testing.assert_frame_equal(after[:1], before)
    assert not after.iloc[1].equals(after.iloc[0])


def test_steps_may_be_numbered_within_their_problem(deployment, service, make_lessons):
    steps = [{"type": "step", "request_id": "s1", "action": "tell", "problem": problem} for problem in "aba"]
    assert make_lessons(deployment, service, tracked=True).statuses("ann", *steps) == [
        "accepted",
        "accepted",
        "duplicate",
    ]
