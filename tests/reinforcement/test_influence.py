"""One student has one student's weight, whatever they send."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from preceptor_training.algorithms.bundling import train
from preceptor_training.data.checking import make_dataset
from preceptor_training.data.influence import winsorise
from preceptor_training.prediction import predict


def joined(dataset, **columns):
    """The class, and one more student whose rows have these columns."""
    table = dataset.table.assign(x=dataset.decisions.features[:, 0], y=dataset.decisions.features[:, 1])
    extra = pd.DataFrame({"student": "intruder", "x": 0.0, "y": 0.0, "finished": True} | columns)
    return make_dataset(dataset.tutor, pd.concat([table, extra]))


@settings(max_examples=30)
@given(st.lists(st.floats(-1e300, 1e300), min_size=1, max_size=400), st.sampled_from([4, 50, 100]))
def test_one_students_values_stay_near_the_range_of_the_others(sent, successes):
    honest = (np.arange(200) < successes).astype(float)
    bounded = winsorise(np.append(honest, sent), np.append(np.arange(200), [200] * len(sent)))
    assert (bounded[:200] == honest).all()
    assert bounded.min() >= -0.25 and bounded.max() <= 1.25


def test_a_long_tail_that_many_students_share_keeps_its_mean():
    values = np.random.default_rng(0).lognormal(size=5000)
    assert winsorise(values, np.arange(5000)).mean() == pytest.approx(values.mean(), rel=0.01)


@pytest.mark.parametrize("minutes", [0.01, 1e-300, 5e-324])
def test_a_tiny_training_time_gives_an_ordinary_return(minutes, logged):
    scores = {"pretest": 0.0, "posttest": lambda table: table["student"] % 2, "training_minutes": 60}
    dataset = logged(40, reward_kind="learning_efficiency", **scores)
    dataset = joined(dataset, action=["go"], pretest=0.0, posttest=1.0, training_minutes=minutes)
    assert dataset.returns.tolist() == [0, 1] * 20 + [1.25]


def test_rewards_on_the_way_are_bounded_and_add_up_to_the_return(logged):
    honest = logged(reward=lambda table: table["gain"].clip(-1, 1))
    dataset = joined(honest, action="go", reward=[1e12, -1e12, 1e9, np.nan])
    assert np.abs(dataset.rewards).max() < 10
    assert np.bincount(dataset.decisions.episode, dataset.rewards) == pytest.approx(dataset.returns)
    assert dataset.rewards[: len(honest)] == pytest.approx(honest.table["reward"].to_numpy())


def test_many_episodes_share_one_weight_and_only_the_first_is_within_the_cap(logged):
    dataset = joined(logged(30), action="go", episode=np.arange(400).astype(str), reward=np.arange(400.0))
    assert np.bincount(dataset.students, dataset.weights) == pytest.approx(np.ones(31))
    assert dataset.capped().episodes["reward"].tolist() == [*dataset.episodes["reward"][:30], 0]


def test_an_episode_that_is_cut_keeps_its_outcome(logged):
    last = np.arange(500) == 499
    ending = {"posttest": np.where(last, 0.5, np.nan), "finished": last}
    capped = joined(logged(30), action="go", reward=1.0, **ending).capped()
    assert np.bincount(capped.decisions.episode).tolist() == [4] * 30 + [6]
    assert capped.episodes.iloc[-1][["reward", "posttest", "finished"]].tolist() == [500, 0.5, True]


@pytest.mark.parametrize("episode", [np.arange(400).astype(str), ""], ids=["many episodes", "a long episode"])
def test_one_student_cannot_reverse_a_trained_policy(episode, logged):
    honest = logged(200, 1, 0, reward=lambda table: table["luck"] + (table["action"] == "go"))
    dataset = joined(honest, action=["stay"] * 400, episode=episode, reward=1000.0)
    bundle, summary = train("linear", [dataset])
    assert predict(bundle, honest).probabilities[:, 0].mean() > 0.9
    assert "399 of 600 decisions are left out" in summary[0]
