"""The reference policy. It sees the hidden state and knows the dynamics, but not the draws to come.

It follows each action's expected path through the problem, and weighs what is learned against the state that
is left for later. The prices of that were found by search on the true value.
"""

import numpy as np

from preceptor_training.simulation.parameters import Prices, Problem
from preceptor_training.simulation.students import Prospect, Students


def should_elicit(students: Students, ahead: Prospect, prices: Prices, remaining: float) -> np.ndarray:
    """For a step of a faded example, with a share `remaining` of the course still to come."""
    lead = (1 - ahead.abuse_chance) * ahead.elicited_lesson - ahead.told_lesson
    lead /= students.parameters.learning_rate * students.aptitude
    # Alternating also helps the steps that follow, and effort hinders them.
    lead += prices.alternation * students.fading * (students.told_share - 0.5)
    return lead > prices.effort * remaining * (1 - students.fatigue) / students.stamina


def worth(students: Students, problem: Problem, action: str, prices: Prices, remaining: float) -> np.ndarray:
    """Of showing the problem as PS, WE or FWE, in shares of each student's distance to full mastery."""
    trial, count = students.copy(), len(students.pace)
    trial.begin(problem, faded=np.full(count, action == "FWE"))
    elicit = np.full(count, action == "PS")
    for step in range(problem.steps):
        ahead = trial.prospect(problem, step)
        if action == "FWE":
            elicit = should_elicit(trial, ahead, prices, remaining)
        trial.work(ahead, elicit, luck=lambda chance: chance)
    learned = (trial.mastery - students.mastery).sum(axis=0) / (1 - students.mastery).sum(axis=0)
    left = (
        prices.fatigue * trial.fatigue
        + prices.boredom * trial.boredom
        + prices.leaving * trial.leaving_chance()
    )
    hours = (trial.seconds - students.seconds) / 3600
    return learned / students.aptitude - prices.hour * hours / students.pace - remaining * left
