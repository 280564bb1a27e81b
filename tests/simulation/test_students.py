"""Each effect that the simulator claims, on students who differ in nothing else."""

from dataclasses import replace

import numpy as np
import pytest

from preceptor.core.rewards import nlg
from preceptor_training.simulation.parameters import CourseProblem, Parameters
from preceptor_training.simulation.scoring import take_tests
from preceptor_training.simulation.students import Students

PROBLEM = CourseProblem("p", 12, 0, (0,))
ALIKE = Parameters(aptitude_spread=0, self_explanation_spread=0, stamina_spread=0, abuser_share=0)


def learned(mastery, pattern, faded=False, **state):
    students = Students(ALIKE, 1, 1, np.random.default_rng(0))
    students.mastery[:] = mastery
    vars(students).update({name: np.array([value]) for name, value in state.items()})
    students.begin(PROBLEM, np.array([faded]))
    for step in range(PROBLEM.steps):
        elicit = np.array([pattern[step % len(pattern)] == "e"])
        students.work(students.step_model(PROBLEM, step), elicit, lambda chance: chance)
    return students.mastery.item() - mastery


@pytest.mark.parametrize(("mastery", "best"), [(0.1, "WE"), (0.38, "FWE"), (0.8, "PS")])
def test_the_best_action_fades_with_mastery(mastery, best):
    gains = {"WE": learned(mastery, "t"), "FWE": learned(mastery, "te", True), "PS": learned(mastery, "e")}
    assert max(gains, key=gains.get) == best


def test_examples_stop_helping_experts():
    assert learned(0.8, "t") < 0.001


def test_a_faded_example_that_never_fades_is_no_better_than_a_worked_one():
    assert learned(0.38, "t", faded=True) <= learned(0.38, "t")


@pytest.mark.parametrize("state", [{"fatigue": 0.8}, {"abuser": True}])
def test_fatigue_and_hint_abuse_cost_learning(state):
    assert learned(0.7, "e", **state) < 0.8 * learned(0.7, "e")


def test_the_value_is_the_mean_of_the_noisy_reward():
    count, parameters = 40_000, Parameters()
    noise = np.random.default_rng(0).normal(0, parameters.test_noise, (3, count))
    ones = np.ones(count)
    value, _, logged = take_tests("nlg", (0.85 * ones, 0.9 * ones), ones, ones, noise, parameters)
    assert value[0] == pytest.approx(nlg(logged["pretest"], logged["posttest"]).mean(), abs=0.004)
    assert abs(value[0] - nlg(0.85, 0.9)) > 0.015
    assert logged["pretest"].std() > 0.07


def test_leaving_early_is_not_efficient():
    scores = np.array([0.4, 0.4]), np.array([0.55, 0.6])
    minutes, progress, exact = np.array([30, 60]), np.array([0.5, 1]), replace(Parameters(), test_noise=0)
    value, finished, logged = take_tests(
        "learning_efficiency", scores, minutes, progress, np.zeros((3, 2)), exact
    )
    assert value == pytest.approx([0.15, 0.2])
    assert finished.tolist() == np.isfinite(logged["posttest"]).tolist() == [False, True]
