"""Logs that would mislead the estimate: false probabilities, rare actions, and one student's excesses."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.evaluation.checks import LOGS, without_effect
from preceptor.core.tutor import Tutor
from preceptor_training.data.checking import make_dataset
from preceptor_training.evaluation import estimator as estimator_module
from preceptor_training.evaluation import intervals
from preceptor_training.evaluation.bounds import reward_bounds
from preceptor_training.evaluation.estimator import OffPolicyEstimator, scored

TUTOR = Tutor(name="t", features=("x",), actions={"PS": (), "WE": ()})


def lessons(students=200, turns=4, effect=0.2, seed=0):
    """Even draws, and a reward of 0 or 1 for each. WE adds `effect` to its chance."""
    rng, rows = np.random.default_rng(seed), students * turns
    shown = rng.random(rows) < 0.5
    table = pd.DataFrame({"student": np.arange(rows) // turns, "action": np.where(shown, "WE", "PS")})
    reward = (rng.random(rows) < 0.4 + effect * shown).astype(float)
    return table.assign(episode="0", probability=0.5, x=rng.normal(size=rows), reward=reward, finished=True)


def always(action, dataset, rival=None):
    estimator = OffPolicyEstimator(dataset)
    certain = np.eye(estimator.log.logging.shape[1])
    rows = len(estimator.log.rows)
    return estimator.compare(certain[[action] * rows], None if rival is None else certain[[rival] * rows])


@pytest.mark.parametrize("name", LOGS)
def test_the_verdict_is_withheld_only_where_the_probabilities_are_false(name):
    true, stated = LOGS[name]
    found = always(0, without_effect(400, true, stated, seed=0))
    assert found.verdict == "inconclusive"
    assert ("wrong_probabilities" in found.withheld) == (stated is not None)


def test_one_draw_for_each_student_is_not_a_draw_for_each_row():
    table = lessons(effect=0)
    table["action"] = table.groupby("student")["action"].transform("first")
    assert "the last action" in OffPolicyEstimator(make_dataset(TUTOR, table)).contradiction
    trial = table.drop_duplicates("student").assign(condition=table["action"])
    assert OffPolicyEstimator(make_dataset(TUTOR, trial)).contradiction is None


def test_an_estimate_that_importance_sampling_rules_out_gets_no_verdict(monkeypatch):
    dataset, sound = make_dataset(TUTOR, lessons(1000, 2, effect=0)), estimator_module.gain_terms
    assert always(1, dataset).withheld == []

    def biased(*arguments):
        found = sound(*arguments)
        return replace(found, estimates=found.estimates + 0.4 * (np.arange(len(found.estimates)) == 0))

    monkeypatch.setattr(estimator_module, "gain_terms", biased)
    found = always(1, dataset)
    assert found.gain.low > 0
    assert (found.verdict, found.withheld) == ("inconclusive", ["estimators_disagree"])


@pytest.mark.parametrize("seed", range(3))
def test_values_and_intervals_stay_within_what_the_reward_can_be(seed):
    table = lessons(40, 3, seed=seed)
    rare = table["student"] < 3
    table["action"], table["probability"] = np.where(rare, "WE", "PS"), np.where(rare, 0.02, 0.98)
    table["reward"] = table["reward"].mask(rare, 1).where(table.index % 3 == 2)
    alone, paired = (always(1, make_dataset(TUTOR, table), rival) for rival in (None, 0))
    assert all(0 <= alone.baseline_value + gain <= 1 + 1e-12 for gain in alone.gain)
    assert 0 <= paired.baseline_value + paired.gain.estimate <= 1 + 1e-12
    assert -1 <= paired.gain.low <= paired.gain.estimate <= paired.gain.high <= 1


@pytest.mark.parametrize(
    ("episodes", "declared", "bounds"),
    [
        ([[0, 1, 0], [1, 0, 1], [0, 0, 1]], None, (0, 3)),
        ([[0, 0, 1], [0, 1], [0, 0, 0]], None, (0, 1)),
        ([[1, 5], [5, 1, 2]], None, (2, 15)),
        ([[0, 0.3], [0, 0.8]], None, (0, 1)),
        ([[0, -3], [0, 8]], None, (-np.inf, np.inf)),
        ([[31], [97]], None, (31, 97)),
        ([[31], [97]], (0, 100), (0, 100)),
    ],
)
def test_the_bounds_of_a_logged_reward(episodes, declared, bounds):
    table = pd.DataFrame({"reward": episodes}).explode("reward").reset_index(names="student")
    tutor = TUTOR.model_copy(update={"reward_range": declared})
    dataset = make_dataset(tutor, table.assign(action="PS", x=0))
    assert reward_bounds(dataset, scored(dataset)) == bounds


def spoiler(rows, **columns):
    """A student for whom PS always pays and WE never does."""
    table = lessons(1, rows, seed=1).assign(student=-1)
    return table.assign(**{"reward": (table["action"] == "PS").astype(float)} | columns)


@pytest.mark.parametrize(
    "extra",
    [
        spoiler(1600, episode=(np.arange(1600) // 4).astype(str)),
        spoiler(3000),
        spoiler(4, action="PS", reward=1000),
        spoiler(4, reward=[1e9, -1e9, 0, 0]),
        spoiler(4, action="WE", reward=0, probability=0.003),
        spoiler(4, action="WE", reward=0, probability=1e-320),
        spoiler(60, episode=np.arange(60).astype(str), reward=np.nan, finished=False),
        spoiler(3000, probability=np.nan, chosen_by="student"),
    ],
)
def test_one_student_cannot_change_the_verdict(extra):
    honest = always(1, make_dataset(TUTOR, lessons()))
    found = always(1, make_dataset(TUTOR, pd.concat([extra, lessons()])))
    assert (honest.verdict, found.verdict) == ("better", "better")
    assert found.gain.estimate == pytest.approx(honest.gain.estimate, abs=honest.error / 2)
    assert found.baseline_value == pytest.approx(honest.baseline_value, abs=0.03)


@pytest.mark.parametrize("minutes", [0.01, 1e-300])
def test_one_training_time_cannot_change_the_verdict(minutes):
    table = lessons()
    table = table.assign(pretest=0.0, posttest=table.groupby("student")["reward"].transform("mean"))
    table["training_minutes"] = np.where(
        table["student"] == table["student"][table["posttest"].idxmax()], minutes, 60
    )
    found = always(1, make_dataset(TUTOR.model_copy(update={"reward": "learning_efficiency"}), table))
    assert found.verdict == "better"
    assert found.gain.low < 0.1 < found.gain.high < 0.25


def test_the_few_who_drew_a_rare_action_keep_their_influence(monkeypatch):
    table = lessons(500, 1)
    rare = table["student"] < 6
    table["action"], table["probability"] = np.where(rare, "WE", "PS"), np.where(rare, 0.012, 0.988)
    table.loc[rare, "reward"] = [1, 1, 1, 1, 0, 0]
    bounded = always(1, make_dataset(TUTOR, table)).gain
    monkeypatch.setattr(intervals, "winsorise", lambda values, _: values)
    assert bounded == pytest.approx(always(1, make_dataset(TUTOR, table)).gain)


def test_a_value_is_a_mean_over_students_and_not_over_episodes():
    table = lessons(100, 1).assign(reward=lambda rows: rows["student"] % 2)
    again = [table[table["reward"] == 1].assign(episode=str(number)) for number in range(1, 5)]
    assert always(1, make_dataset(TUTOR, pd.concat([table, *again]))).baseline_value == pytest.approx(0.5)
