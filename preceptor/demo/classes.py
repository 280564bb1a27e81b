"""The demo's simulated classes, and a frontend that plays their lessons through the service."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np

from preceptor.client import Client
from preceptor.core.columns import LEVELS, PROBLEM, STEP
from preceptor.core.fold import is_forced_step
from preceptor.core.tutor import Tutor
from preceptor_training.simulation.course import Course
from preceptor_training.simulation.tutors import ITS1, ITS2
from preceptor_training.simulation.world import Scores

# The page's tutor: ITS2's course, for a frontend that sends raw steps and computes no features.
PROBABILITY = replace(
    ITS2, tutor=Tutor.model_validate(ITS2.tracked_tutor.model_dump() | {"name": "probability"})
)
CLASSES = ((ITS1, "random"), (ITS2, "random"), (PROBABILITY, "students"))
THREADS = 16


class Lessons:
    """A frontend that takes a simulated class through the service, with its students' requests in parallel.

    The default seed is 1, since the demo trains on the students of seed 0.
    """

    def __init__(
        self, course: Course, client: Client, students: int, seed: int = 1, cohort: str = "simulated"
    ) -> None:
        self._course, self._client, self._students = course, client, range(students)
        self._cohort = cohort
        self.classroom = course.enrol(students, np.random.default_rng(seed))
        self._steps: list[list[dict[str, Any]]] = [[] for _ in self._students]

    def play(self) -> Counter[str]:
        """Take the whole course, and count the problem-level actions that were shown."""
        classroom, names = self.classroom, self._course.tutor.action_names
        shown: Counter[str] = Counter()
        with ThreadPoolExecutor(THREADS) as pool:
            number = 0
            while turn := classroom.pending():
                number += 1
                action, level = turn.allowed.argmax(axis=1), np.full(len(self._students), turn.level)
                asking = np.flatnonzero(turn.present & ~is_forced_step(level, turn.allowed)).tolist()
                situations = self._situations(asking, turn.at)
                drawn = list(pool.map(self._decide, asking, [f"d{number}"] * len(asking), situations))
                action[asking] = [names.index(name) for name in drawn]
                shown.update(drawn if turn.level == PROBLEM else [])
                classroom.take(action)
                if self._course.tutor.skills and turn.level == STEP:
                    self._queue_steps(f"d{number}")
            list(pool.map(partial(self._finish, classroom.scores()), self._students))
        return shown

    def _situations(self, asking: list[int], at: Any) -> list[dict[str, Any]]:
        course, upcoming = self._course, self.classroom.upcoming
        where: dict[str, Any] = {
            "level": LEVELS[upcoming.level],
            "problem": upcoming.problem.name,
            "cohort": self._cohort,
        }
        situations = [where | {"at": _timestamp(at[student])} for student in asking]
        if course.tutor.skills:
            skills = [course.skills[skill] for skill in upcoming.skills]
            return [situation | {"skills": skills} for situation in situations]
        for situation, row in zip(situations, self.classroom.features()[asking].tolist(), strict=True):
            situation["features"] = dict(zip(course.tutor.features, row, strict=True))
        return situations

    def _decide(self, student: int, request_id: str, situation: dict[str, Any]) -> str:
        steps, self._steps[student] = self._steps[student], []
        return self._client.decide(f"{self._cohort}-{student}", request_id, events=steps, **situation).action

    def _queue_steps(self, request_id: str) -> None:
        problem, present, steps = self.classroom.events[-1]
        for student in np.flatnonzero(present):
            self._steps[student].append(
                {
                    "type": "step",
                    "request_id": request_id,
                    "problem": problem.name,
                    "skills": [self._course.skills[skill] for skill in steps.skills[student]],
                    "action": "elicit" if steps.elicit[student] else "tell",
                    "correct": bool(steps.correct[student]) if steps.elicit[student] else None,
                    "hints": steps.hints[student],
                    "seconds": steps.seconds[student],
                    "at": _timestamp(steps.at[student]),
                }
            )

    def _finish(self, scores: Scores, student: int) -> None:
        tests = [
            {"type": "test", "phase": phase, "score": score}
            for phase in ("pre", "post")
            if not np.isnan(score := scores.logged[f"{phase}test"][student])
        ]
        minutes = scores.logged["training_minutes"][student]
        end = {"type": "end", "finished": scores.finished[student], "training_minutes": minutes}
        self._client.send(f"{self._cohort}-{student}", *self._steps[student], *tests, end)


def _timestamp(seconds: float) -> datetime:
    """Convert the simulation's time, from which the tracker tells one session from the next."""
    return datetime.fromtimestamp(seconds, UTC)
