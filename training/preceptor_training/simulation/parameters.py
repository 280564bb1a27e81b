"""Every number of the simulated tutors and their students. Published results rest on them: make a variant
with `dataclasses.replace`, and leave these as they are.

Mastery runs from 0 to 1. Readiness is mastery of a step's skill, less the problem's difficulty.
"""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Parameters:
    # Who enrols. Mastery is normal on the logit scale; traits are log-normal about 1.
    prior_mastery: float = -0.1
    student_spread: float = 1.4
    skill_spread: float = 0.5
    aptitude_spread: float = 0.15
    self_explanation_spread: float = 0.25
    pace_spread: float = 0.15
    stamina_spread: float = 0.4

    # A step closes this share of the distance to full mastery, times the effects below.
    learning_rate: float = 0.023
    # Examples help novices and stop helping experts, for whom practice takes over.
    reversal_readiness: float = 0.47
    reversal_width: float = 0.05
    example_effect: float = 1.0
    practice_effect: float = 2.4
    novice_practice_effect: float = 0.05
    # Fading helps in between, as far as told and elicited steps alternate. Otherwise it only interrupts.
    fading_effect: float = 1.7
    fading_width: float = 0.1
    interruption: float = 0.4
    # A long run of told steps is read with less care.
    boredom: float = 0.15
    mood_steps: float = 25  # boredom and frustration follow about this many steps

    # Fatigue, from 0 to 1, builds with elicited steps, and eases with told steps and breaks.
    tiring: float = 0.006
    resting: float = 0.004
    fatigue_learning_loss: float = 0.6
    fatigue_errors: float = 0.15
    fatigue_slowing: float = 0.5
    break_chance: float = 0.12  # after each problem
    break_hours: float = 14

    # Some students click through to the last hint and learn nothing, the more so when frustrated or tired.
    abuser_share: float = 0.2
    abuse_chance: float = 0.35
    abuse_under_strain: float = 0.6
    abuse_seconds: float = 4
    abuse_hints: int = 4

    # What the tutor sees of a step.
    guess: float = 0.15
    slip: float = 0.05
    passing_readiness: float = 0.4  # halfway between guessing and slipping
    passing_width: float = 0.15
    hint_chance: float = 0.55  # after a wrong answer
    tell_seconds: float = 16
    elicit_seconds: float = 15
    error_slowing: float = 1.0
    novice_slowing: float = 1.0
    seconds_spread: float = 0.5
    problem_seconds: float = 35  # reading the statement, whatever the action

    # The log-odds of leaving after a problem. Frustration is the recent share of steps that went wrong.
    dropout: float = -6.3
    dropout_frustration: float = 3.5

    # Tests score mean mastery, between these bounds, with normal noise.
    lowest_score: float = 0.1
    highest_score: float = 0.92
    test_noise: float = 0.075


class ReferenceWeights(NamedTuple):
    """What the reference policy weighs against learning; see `reference.py`."""

    hour: float = 0
    fatigue: float = 0
    boredom: float = 0
    leaving: float = 0
    effort: float = 0
    alternation: float = 0


class CourseProblem(NamedTuple):
    name: str
    steps: int
    difficulty: float
    skills: tuple[int, ...]  # positions in the tutor's list; the steps go round them in runs
    unit: str | None = None  # ITS1's level


STEPS_IN_A_RUN = 3

ITS1_SKILLS = (
    "modus_ponens",
    "simplification",
    "conjunction",
    "addition",
    "modus_tollens",
    "disjunctive_syllogism",
    "hypothetical_syllogism",
    "de_morgan",
)
ITS1_PROBLEMS = (
    CourseProblem("1.1", 6, -0.10, (0, 1), "1"),
    CourseProblem("1.2", 9, -0.06, (1, 2), "1"),
    CourseProblem("1.3", 9, -0.02, (0, 2), "1"),
    CourseProblem("1.4", 9, 0.02, (0, 1, 2), "1"),
    CourseProblem("2.1", 9, -0.08, (3, 0), "2"),
    CourseProblem("2.2", 9, -0.04, (4, 1), "2"),
    CourseProblem("2.3", 9, 0.00, (3, 4), "2"),
    CourseProblem("2.4", 12, 0.04, (2, 3, 4), "2"),
    CourseProblem("3.1", 9, -0.06, (5, 3), "3"),
    CourseProblem("3.2", 9, -0.02, (5, 4), "3"),
    CourseProblem("3.3", 12, 0.02, (6, 0), "3"),
    CourseProblem("3.4", 12, 0.06, (6, 5), "3"),
    CourseProblem("4.1", 9, -0.04, (7, 1), "4"),
    CourseProblem("4.2", 12, 0.00, (7, 6), "4"),
    CourseProblem("4.3", 12, 0.04, (2, 5), "4"),
    CourseProblem("4.4", 12, 0.08, (7, 4, 3), "4"),
    CourseProblem("5.1", 12, -0.02, (6, 1), "5"),
    CourseProblem("5.2", 12, 0.02, (7, 2), "5"),
    CourseProblem("5.3", 15, 0.06, (0, 3, 5), "5"),
    CourseProblem("5.4", 15, 0.10, (4, 6, 7), "5"),
)
ITS1_STUDENTS = Parameters(learning_rate=0.04, tiring=0.012, resting=0.008, mood_steps=15, dropout=-6.8)
ITS1_WEIGHTS = ReferenceWeights(hour=0.91, fatigue=0.24, boredom=0.005, leaving=2.8)

ITS2_SKILLS = (
    "complement",
    "addition_of_two",
    "addition_of_three",
    "de_morgan",
    "mutual_exclusion",
    "independence",
    "conditional_probability",
    "multiplication",
    "total_probability",
    "bayes",
)
ITS2_PROBLEMS = (
    CourseProblem("p01", 20, -0.08, (0, 1)),
    CourseProblem("p02", 24, -0.06, (4, 2)),
    CourseProblem("p03", 27, -0.02, (3, 0, 1)),
    CourseProblem("p04", 24, -0.05, (5, 7)),
    CourseProblem("p05", 33, 0.03, (2, 3, 4)),
    CourseProblem("p06", 30, -0.03, (6, 7)),
    CourseProblem("p07", 36, 0.02, (8, 6, 5)),
    CourseProblem("p08", 33, 0.00, (9, 8)),
    CourseProblem("p09", 42, 0.06, (1, 2, 3, 0)),
    CourseProblem("p10", 39, 0.02, (5, 4, 7)),
    CourseProblem("p11", 45, 0.08, (9, 6, 8)),
    CourseProblem("p12", 50, 0.10, (9, 3, 2, 1, 0)),
)
ITS2_STUDENTS = Parameters()
ITS2_WEIGHTS = ReferenceWeights(fatigue=0.25, boredom=0.007, leaving=2.5, effort=0.5, alternation=0.11)
