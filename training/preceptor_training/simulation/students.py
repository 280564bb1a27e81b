"""The hidden state of a class, and what one step does to it. `parameters.py` names each effect."""

from collections.abc import Callable
from copy import copy
from typing import NamedTuple, Self

import numpy as np

from preceptor_training.simulation.parameters import STEPS_IN_A_RUN, CourseProblem, Parameters

# Maps probabilities to outcomes: Bernoulli draws, or the probabilities themselves for the expected path.
Sampler = Callable[[np.ndarray], np.ndarray]


def logistic(logit: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logit))


def skill_of(problem: CourseProblem, step: int) -> int:
    return problem.skills[step // STEPS_IN_A_RUN % len(problem.skills)]


class StepModel(NamedTuple):
    """The next step's dynamics for each student. A gain is a share of the distance to full mastery."""

    skill: int
    told_gain: np.ndarray
    elicited_gain: np.ndarray  # unless hints are abused
    abuse_chance: np.ndarray
    success_chance: np.ndarray
    slowness: np.ndarray


class Attempt(NamedTuple):
    abused: np.ndarray
    wrong: np.ndarray
    seconds: np.ndarray


class Students:
    """The hidden state of a class. Only `mastery` is changed in place, so a copy is cheap."""

    def __init__(self, parameters: Parameters, skills: int, count: int, rng: np.random.Generator) -> None:
        self.parameters = p = parameters
        ability = rng.normal(p.prior_mastery, p.student_spread, count)
        self.mastery = logistic(rng.normal(ability, p.skill_spread, (skills, count)))
        self.aptitude = rng.lognormal(0, p.aptitude_spread, count)
        self.self_explanation = rng.lognormal(0, p.self_explanation_spread, count)
        self.pace = rng.lognormal(0, p.pace_spread, count)
        self.stamina = rng.lognormal(0, p.stamina_spread, count)
        self.abuser = rng.random(count) < p.abuser_share
        self.fatigue = self.boredom = self.frustration = self.seconds = np.zeros(count)
        self.told_share = self.fading = self.focus = np.zeros(count)

    def copy(self) -> Self:
        twin = copy(self)
        twin.mastery = self.mastery.copy()
        return twin

    def score(self) -> np.ndarray:
        p = self.parameters
        return p.lowest_score + (p.highest_score - p.lowest_score) * self.mastery.mean(axis=0)

    def leaving_chance(self) -> np.ndarray:
        return logistic(self.parameters.dropout + self.parameters.dropout_frustration * self.frustration)

    def begin(self, problem: CourseProblem, faded: np.ndarray) -> None:
        p = self.parameters
        readiness = self.mastery[list(problem.skills)].mean(axis=0) - problem.difficulty
        between = np.exp(-0.5 * ((readiness - p.reversal_readiness) / p.fading_width) ** 2)
        self.fading, self.focus = faded * p.fading_effect * between, 1 - faded * p.interruption
        self.told_share = np.full(len(faded), 0.5)
        self.seconds = self.seconds + p.problem_seconds * self.pace

    def step_model(self, problem: CourseProblem, step: int) -> StepModel:
        p, skill = self.parameters, skill_of(problem, step)
        readiness = self.mastery[skill] - problem.difficulty
        expertise = logistic((readiness - p.reversal_readiness) / p.reversal_width)
        rate = p.learning_rate * self.aptitude * (1 - p.fatigue_learning_loss * self.fatigue)
        example = p.example_effect * (1 - expertise) * self.self_explanation * (1 - p.boredom * self.boredom)
        practice = p.novice_practice_effect + (p.practice_effect - p.novice_practice_effect) * expertise
        passing = logistic((readiness - p.passing_readiness) / p.passing_width)
        strain = (self.frustration + self.fatigue) / 2
        return StepModel(
            skill,
            told_gain=rate * (self.focus * example + self.fading * (1 - self.told_share)),
            elicited_gain=rate * (self.focus * practice + self.fading * self.told_share),
            abuse_chance=self.abuser * (p.abuse_chance + p.abuse_under_strain * strain),
            success_chance=(p.guess + (1 - p.guess - p.slip) * passing)
            * (1 - p.fatigue_errors * self.fatigue),
            slowness=self.pace
            * (1 + p.fatigue_slowing * self.fatigue)
            * (1 + p.novice_slowing * (0.5 - passing)),
        )

    def work(
        self, model: StepModel, elicit: np.ndarray, draw: Sampler, delay: np.ndarray | float = 1
    ) -> Attempt:
        p, elicit = self.parameters, elicit.astype(float)
        tell = 1 - elicit
        abused = elicit * draw(model.abuse_chance)
        tried = elicit - abused
        failed = tried * (1 - draw(model.success_chance))
        # Those who explain an example to themselves take longer over it.
        reading = tell * p.tell_seconds * np.sqrt(self.self_explanation)
        solving = (tried + p.error_slowing * failed) * p.elicit_seconds
        seconds = delay * (model.slowness * (reading + solving) + abused * p.abuse_seconds)

        gain = tell * model.told_gain + tried * model.elicited_gain
        self.mastery[model.skill] += gain * (1 - self.mastery[model.skill])
        tiring = elicit * p.tiring / self.stamina * (1 - self.fatigue)
        self.fatigue = self.fatigue + tiring - tell * p.resting * self.fatigue
        self.boredom = self.boredom + (tell - self.boredom) / p.mood_steps
        self.frustration = self.frustration + (failed + abused - self.frustration) / p.mood_steps
        self.told_share = self.told_share + (tell - self.told_share) / STEPS_IN_A_RUN
        self.seconds = self.seconds + seconds
        return Attempt(abused, failed + abused, seconds)

    def rest(self, resting: np.ndarray) -> None:
        self.fatigue, self.boredom = self.fatigue * (1 - resting), self.boredom * (1 - resting)
