import numpy as np
import pandas as pd
import pytest

from preceptor.core.errors import InvalidInput

REFUSED = r"(?s)give away its own action.*--state after.*--state before"
ALL = ("--features", "*")


@pytest.mark.parametrize("trace", ["zero time", "counter", "empty cell", "two columns"])
def test_a_trace_of_the_rows_own_action_is_refused(run_import, log, trace):
    shown, noise = log["action"] == "WE", np.random.default_rng(1).normal(size=180)
    columns = {
        "zero time": {"x": shown * (5 + noise)},
        "counter": {"x": shown.groupby(log["student"]).cumsum()},
        "empty cell": {"x": np.where(shown, np.nan, noise)},
        "two columns": {"x": noise + shown, "y": noise - shown},
    }[trace]
    with pytest.raises(InvalidInput, match=REFUSED):
        run_import(log.assign(**columns), *ALL)
    vouched = run_import(log.assign(**columns), "--state", "before", "--keep", ",".join(columns))[0]
    assert set(columns) < set(vouched.tutor.features)


@pytest.mark.parametrize("actions", ["abcd", "abcdef"])
def test_a_trace_that_several_actions_share_is_refused(run_import, actions):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"student": np.repeat(range(60), 10), "action": rng.choice(list(actions), 600)})
    shown = log["action"].isin(list(actions[::2]))
    watched = shown.groupby(log["student"]).cumsum()
    with pytest.raises(InvalidInput, match=REFUSED):
        run_import(log.assign(watched=watched), *ALL)
    assert "--state" not in run_import(log.assign(watched=watched - shown), *ALL)[1]


def test_a_count_of_earlier_actions_is_no_leak(run_import, log):
    shown = log["action"] == "WE"
    assert "--state" not in run_import(log.assign(x=shown.groupby(log["student"]).cumsum() - shown), *ALL)[1]


def test_a_tutor_that_follows_the_state_is_no_leak(run_import):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"student": np.repeat(range(100), 20), "mastery": rng.random(2000)})
    shown = log["mastery"] + rng.normal(0, 0.07, 2000) < 0.5
    log = log.assign(
        action=np.where(shown, "WE", "PS"), examples=shown.groupby(log["student"]).cumsum() - shown
    )
    assert len(run_import(log, *ALL)[0]) == 2000
    with pytest.raises(InvalidInput, match=REFUSED):
        run_import(log.assign(examples=log["examples"] + shown), *ALL)


def test_forced_problems_are_no_leak(run_import, log):
    position = log.index % 6
    assert not run_import(log.assign(position=position, action=np.where(position < 3, "WE", "PS")), *ALL)[
        0
    ].free.any()


def test_deep_thought(run_import, real_data):
    file = real_data / "deep_thought.csv"
    options = [
        "--action",
        "priorTutorAction",
        "--problem",
        "currProb",
        "--cohort",
        "course",
        "--ignore",
        "session",
    ]
    with pytest.raises(InvalidInput, match=REFUSED):
        run_import(file, *options)
    dataset, _ = run_import(file, *options, "--state", "after")
    raw = pd.read_csv(file)
    assert dataset.tutor.features == tuple(raw.columns[6:])
    np.testing.assert_allclose(
        dataset.episodes["reward"], raw.groupby("student", sort=False)["reward"].sum(), atol=1e-9
    )
    assert set(dataset.table["allowed"]) == {"", "PS"}


def test_the_cartpole_expert_is_no_leak(refusal, real_data):
    dataset = refusal(real_data / "cartpole_expert.csv", "--student", "episode")[1]()
    assert dataset.tutor.features == ("position", "velocity", "angle", "angular_velocity")
