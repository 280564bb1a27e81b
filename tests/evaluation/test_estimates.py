from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.evaluation.tabular import Tabular, choices
from preceptor.core.errors import InvalidInput
from preceptor.core.tutor import Tutor
from preceptor_training.data.checking import make_dataset
from preceptor_training.evaluation.estimator import OffPolicyEstimator
from preceptor_training.evaluation.importance_sampling import importance_sampling, ratio_expansion
from preceptor_training.evaluation.intervals import Interval
from preceptor_training.evaluation.sample_size import students_needed, study_students_needed
from preceptor_training.evaluation.turns import TurnLog

EVEN = np.full((2, 2), 0.5)
FIRST, SECOND = np.eye(2)[[0, 0]], np.eye(2)[[1, 1]]
# Action 1 pays a little at once, but leads for good to a state that pays nothing.
TRAP = Tabular(np.array([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], float), np.array([[1, 1.8], [0, 0]]), 4, 0.2)
FLAT = Tabular(np.full((2, 2, 2), 0.5), np.zeros((2, 2)), 4)
STEADY = replace(FLAT, rewards=np.array([[0, 0.3], [0, 0.3]]))


def played(world, students, logging=EVEN, seed=0):
    return world.play(logging, students, np.random.default_rng(seed))


def compare_on(world, log, policy, **options):
    estimator = OffPolicyEstimator(world.dataset(log))
    return estimator.compare(choices(estimator, policy), **options)


@pytest.mark.parametrize("traits", [{}, {"delayed": True}, {"hidden": True, "delayed": True}])
def test_a_tabular_problem_matches_dynamic_programming(traits):
    world = replace(TRAP, **traits)
    estimator = OffPolicyEstimator(world.dataset(played(world, 5000)))
    patient, greedy = choices(estimator, FIRST), choices(estimator, SECOND)
    assert (world.value(FIRST), world.value(SECOND)) == (4, 1.8)
    for found, truth, verdict in [
        (estimator.compare(patient), 4 - world.value(EVEN), "better"),
        (estimator.compare(greedy, patient), 1.8 - 4, "worse"),
    ]:
        assert found.gain.estimate == pytest.approx(truth, abs=0.1)
        assert found.gain.high - found.gain.low < 0.4
        assert found.verdict == verdict
    check = importance_sampling(estimator.log, estimator.outcomes.reward, patient)
    assert check.value == pytest.approx(4, abs=0.06)
    assert check.effective_students == pytest.approx(5000 / 16, rel=0.15)


def two_levels(students, rng):
    """Two problems of two steps. A faded example pays 1 only if its steps are tell, then elicit."""
    rows = []
    for student in range(students):
        for _ in range(2):
            action = rng.choice(["FWE", "PS"])
            steps = rng.choice(["elicit", "tell"], 2) if action == "FWE" else ["elicit"] * 2
            reward = 0.4 if action == "PS" else float(list(steps) == ["tell", "elicit"])
            rows.append((student, "problem", action, 0.5, 0, 0))
            rows += [
                (student, "step", step, 0.5, number, number * reward) for number, step in enumerate(steps)
            ]
    table = pd.DataFrame(rows, columns=["student", "level", "action", "probability", "number", "reward"])
    tutor = Tutor(name="two", features=("number",), actions={"FWE": ("elicit", "tell"), "PS": ("elicit",)})
    return make_dataset(tutor, table)


def test_steps_and_problems_are_valued_together():
    estimator = OffPolicyEstimator(two_levels(4000, np.random.default_rng(0)))
    rows = estimator.log.rows
    fading = np.eye(4)[np.where(rows.level == 0, 0, 3 - rows.features[:, 0].astype(int))]
    found = estimator.compare(fading)
    assert estimator.outcomes.reward.mean + found.gain.estimate == pytest.approx(2, abs=0.1)
    steps_at_random = np.where(rows.level[:, None] == 0, fading, estimator.log.logging)
    assert estimator.compare(steps_at_random).gain.estimate == pytest.approx(0.5 - 0.65, abs=0.04)


@given(st.integers(0, 1000))
def test_the_orders_add_up_to_the_whole_importance_weight(seed):
    rng = np.random.default_rng(seed)
    log = TurnLog(two_levels(5, rng))
    policy = rng.random(log.logging.shape) * log.rows.allowed
    policy /= policy.sum(axis=1, keepdims=True)
    whole = pd.Series(log.ratios(policy)).groupby(log.rows.episode).prod()
    assert 1 + log.by_episode(ratio_expansion(log, policy)).sum(axis=1) == pytest.approx(whole.to_numpy())


def test_intervals_cover_the_truth_without_being_needlessly_wide():
    gains = np.array([compare_on(STEADY, played(STEADY, 200, seed=seed), SECOND).gain for seed in range(40)])
    assert ((gains[:, 1] < 0.6) & (gains[:, 2] > 0.6)).mean() >= 0.9
    assert (gains[:, 2] - gains[:, 1]).mean() < 7 * gains[:, 0].std()


def test_a_smaller_alpha_widens_the_interval_and_units_do_not_matter():
    log = played(STEADY, 300)
    usual, strict = compare_on(STEADY, log, SECOND).gain, compare_on(STEADY, log, SECOND, alpha=1e-4).gain
    assert strict.estimate == usual.estimate
    # As the normal quantiles grow, or as Student's do with 20 degrees of freedom.
    assert 3.89 / 1.96 <= (strict.high - strict.low) / (usual.high - usual.low) < 4.84 / 2.09
    scaled = compare_on(STEADY, log.assign(reward=1e6 * log["reward"] + 5e6), SECOND).gain
    assert np.array(scaled) / 1e6 == pytest.approx(np.array(usual), abs=1e-3)


def test_the_class_that_is_said_to_be_needed_settles_it():
    world = replace(STEADY, rewards=STEADY.rewards / 2)

    def said(seed):
        estimator = OffPolicyEstimator(world.dataset(played(world, 100, seed=seed)))
        found = estimator.compare(choices(estimator, SECOND))
        exact = found._replace(gain=found.gain._replace(estimate=0.3), verdict="inconclusive")
        return students_needed(estimator, exact, 0.05)

    needed = int(np.median([said(seed) for seed in range(9)]))
    assert 200 < needed < 2000
    verdicts = [compare_on(world, played(world, needed, seed=seed), SECOND).verdict for seed in range(60)]
    assert verdicts.count("better") >= 36


def test_the_study_that_is_said_to_be_needed_has_the_textbook_size():
    estimator = OffPolicyEstimator(FLAT.dataset(played(FLAT, 100)))
    found = estimator.compare(choices(estimator, SECOND))

    def needed(*deviations):
        gain = Interval(*deviations).times(estimator.outcomes.reward.unit)
        return study_students_needed(estimator, found._replace(gain=gain, error=gain.error(0.05)))

    assert needed(0.5, 0.49, 0.51) == 130  # 2 x 63
    assert needed(0.8, -1, 2.6) > 1000  # mostly noise


def test_driving_weak_students_away_is_no_gain():
    log = played(FLAT, 4000)
    students = log.groupby("student")
    left = (students["reward"].transform("sum") < -0.3) & (students["action"].transform("first") == "1")
    found = compare_on(FLAT, log.assign(finished=~left), SECOND)
    assert found.gain.estimate > 0.2  # what the finishers alone suggest
    assert found.gain.low < 0
    assert (found.verdict, found.withheld) == ("inconclusive", ["completion"])


def test_a_missing_reward_is_not_zero():
    log = played(STEADY, 3000)
    log["reward"] = (log["reward"] + 10).where(log["student"].astype(int) % 4 > 0)
    estimator = OffPolicyEstimator(STEADY.dataset(log))
    found = estimator.compare(choices(estimator, SECOND))
    assert estimator.outcomes.reward.mean == pytest.approx(40.6, abs=0.1)
    assert found.gain.estimate == pytest.approx(0.6, abs=0.15)
    assert found.verdict == "better"


def test_estimated_probabilities_remove_confounding():
    world = replace(FLAT, rewards=np.array([[0, 0], [2, 2]]))  # the state pays, and the tutor goes by it
    log = played(world, 3000, np.array([[0.8, 0.2], [0.2, 0.8]])).drop(columns="probability")
    found = compare_on(world, log, SECOND)
    assert found.gain.low < 0 < found.gain.high < 0.6
    assert compare_on(STEADY, played(STEADY, 1000).drop(columns="probability"), SECOND).verdict == "better"


@pytest.mark.parametrize("logged", [True, False])
def test_a_log_that_never_explores_gives_no_verdict(logged):
    world = replace(FLAT, rewards=np.array([[0, -5], [-5, 2]]))
    log = played(world, 500, np.eye(2))
    found = compare_on(world, log if logged else log.drop(columns="probability"), SECOND)
    assert (found.verdict, found.withheld) == ("inconclusive", ["untried"])
    assert found.unsupported == pytest.approx(0.625, abs=0.05)


def test_probabilities_that_promise_what_never_came_give_no_verdict():
    found = compare_on(STEADY, played(STEADY, 500, FIRST).assign(probability=0.5), SECOND)
    assert "untried" in found.withheld


def test_small_classes_and_students_own_choices_give_no_verdict():
    strong = replace(STEADY, noise=0.01)
    assert compare_on(strong, played(strong, 20), SECOND).withheld == ["few_students"]
    own = played(strong, 300).drop(columns="probability").assign(chosen_by="student")
    assert compare_on(strong, own, SECOND).withheld == ["self_selected"]
    with pytest.raises(InvalidInput, match="only 4 of the 4 students"):
        compare_on(strong, played(strong, 4), SECOND)


def test_a_student_who_repeats_is_not_more_evidence():
    log = played(STEADY, 400)
    once = compare_on(STEADY, log, SECOND).gain
    often = compare_on(STEADY, pd.concat([log.assign(episode=str(n)) for n in range(4)]), SECOND).gain
    assert often.high - often.low > 0.8 * (once.high - once.low)


@pytest.mark.parametrize("reward", [0, 7.3])
def test_equal_rewards_are_no_difference(reward):
    found = compare_on(FLAT, played(FLAT, 100).assign(reward=reward), SECOND)
    assert (found.verdict, found.gain.estimate) == ("inconclusive", pytest.approx(0, abs=1e-6))


@given(st.data())
def test_ragged_logs_with_wild_features_give_finite_intervals(data):
    rng = np.random.default_rng(data.draw(st.integers(0, 10_000)))
    students, width = data.draw(st.integers(8, 30)), data.draw(st.integers(0, 3))
    student = np.repeat(np.arange(students), rng.integers(1, data.draw(st.integers(2, 9)), students))
    table = pd.DataFrame({"student": student, "action": rng.choice(["a", "b", "c"], len(student))})
    table = table.assign(reward=rng.standard_cauchy(len(table)), probability=1 / 3, finished=student % 7 > 0)
    tutor = Tutor(name="t", features=tuple("xyz"[:width]), actions=dict.fromkeys("abc", ()))
    features = rng.choice([np.nan, 0, -1, 1e15, 1e-20][: data.draw(st.integers(1, 5))], (len(table), width))
    estimator = OffPolicyEstimator(make_dataset(tutor, table, features))
    estimate, low, high = estimator.compare(np.eye(3)[rng.integers(3, size=len(table))]).gain
    assert -np.inf < low <= estimate <= high < np.inf
