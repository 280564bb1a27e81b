"""The reference policy. It sees the hidden state and knows the dynamics, but not the draws to come.

It follows each action's expected path through the problem, and weighs what is learned against the state that
is left for later. The weights were found by search on the true value.
"""

import numpy as np

from preceptor_training.simulation.parameters import CourseProblem, ReferenceWeights
from preceptor_training.simulation.students import StepModel, Students


def should_elicit(
    students: Students, model: StepModel, weights: ReferenceWeights, remaining: float
) -> np.ndarray:
    """Return whether to elicit a faded example's step, with a share `remaining` of the course to come."""
    advantage = (1 - model.abuse_chance) * model.elicited_gain - model.told_gain
    advantage /= students.parameters.learning_rate * students.aptitude
    # Alternating also helps the steps that follow, and effort hinders them.
    advantage += weights.alternation * students.fading * (students.told_share - 0.5)
    return advantage > weights.effort * remaining * (1 - students.fatigue) / students.stamina


def action_value(
    students: Students, problem: CourseProblem, action: str, weights: ReferenceWeights, remaining: float
) -> np.ndarray:
    """Return the value of showing the problem as `action`, as a share of the distance to full mastery."""
    rollout, count = students.copy(), len(students.pace)
    rollout.begin(problem, faded=np.full(count, action == "FWE"))
    elicit = np.full(count, action == "PS")
    for step in range(problem.steps):
        model = rollout.step_model(problem, step)
        if action == "FWE":
            elicit = should_elicit(rollout, model, weights, remaining)
        rollout.work(model, elicit, draw=lambda chance: chance)
    learned = (rollout.mastery - students.mastery).sum(axis=0) / (1 - students.mastery).sum(axis=0)
    cost = (
        weights.fatigue * rollout.fatigue
        + weights.boredom * rollout.boredom
        + weights.leaving * rollout.leaving_chance()
    )
    hours = (rollout.seconds - students.seconds) / 3600
    return learned / students.aptitude - weights.hour * hours / students.pace - remaining * cost
