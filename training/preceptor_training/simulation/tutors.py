"""The two shipped tutors, and how each one's frontend computes its features."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from preceptor.core.columns import STEP
from preceptor.core.tracking.features import FEATURES
from preceptor.core.tracking.steps import problem_keys
from preceptor.core.tracking.tracker import Tracker
from preceptor.core.tutor import Tutor
from preceptor_training.simulation import parameters
from preceptor_training.simulation.course import Course, Event, Upcoming

FOLDER = Path(__file__).parent


class TrackedFeatures:
    """ITS2 sends the tracker's features as they are."""

    def __init__(self, course: Course, count: int) -> None:
        self._tracker = Tracker(course.tracked_tutor)
        self._states = self._tracker.initial_states(count)

    def see(self, event: Event) -> None:
        self._tracker.update(self._states, event.steps)

    def features(self, upcoming: Upcoming) -> np.ndarray:
        count = len(self._states)
        problem = problem_keys([upcoming.problem.name]).repeat(count)
        skills = np.tile(upcoming.skills, (count, 1))
        return self._tracker.read(self._states, np.full(count, upcoming.level), problem, skills)


ITS1_WORDS = {
    "pct": "percent",
    "n": "num",
    "avg": "mean",
    "time": "minutes",
    "elicit": "solved",
    "tell": "shown",
    "skill": "rule",
    "skills": "rules",
    "problem": "level",
    "problems": "levels",
}
ITS1_FEATURES = tuple(
    "_".join(ITS1_WORDS.get(word, word) for word in re.sub("(?=[A-Z])", " ", name).lower().split())
    for name in FEATURES
)
ITS1_UNITS = np.array(
    [100 if "percent" in name else 1 / 60 if "minutes" in name else 1 for name in ITS1_FEATURES], np.float32
)


class LevelFeatures(TrackedFeatures):
    """ITS1 counts by level where ITS2 counts by problem, in minutes and percentages; undefined is -1."""

    def see(self, event: Event) -> None:
        level = problem_keys([event.problem.unit]).repeat(len(event.steps))
        super().see(event._replace(steps=replace(event.steps, problem=level)))

    def features(self, upcoming: Upcoming) -> np.ndarray:
        level = upcoming.problem._replace(name=upcoming.problem.unit or "")
        return np.nan_to_num(super().features(Upcoming(STEP, level, upcoming.skills)) * ITS1_UNITS, nan=-1)


ITS1 = Course(
    Tutor.read(FOLDER / "its1.toml"),
    parameters.ITS1_SKILLS,
    parameters.ITS1_PROBLEMS,
    parameters.ITS1_STUDENTS,
    parameters.ITS1_WEIGHTS,
    LevelFeatures,
)
ITS2 = Course(
    Tutor.read(FOLDER / "its2.toml"),
    parameters.ITS2_SKILLS,
    parameters.ITS2_PROBLEMS,
    parameters.ITS2_STUDENTS,
    parameters.ITS2_WEIGHTS,
    TrackedFeatures,
)
WORLDS = {"its1": ITS1, "its2": ITS2}
