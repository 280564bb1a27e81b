"""A course of problems made of steps, and a class that takes it: the world of both shipped tutors."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple, Protocol

import numpy as np

from preceptor.core.columns import NONE, PROBLEM, STEP
from preceptor.core.tracking.steps import Steps, problem_keys
from preceptor.core.tutor import Tutor
from preceptor_training.simulation import reference
from preceptor_training.simulation.parameters import CourseProblem, Parameters, ReferenceWeights
from preceptor_training.simulation.scoring import pretest_score, take_tests
from preceptor_training.simulation.students import Students, skill_of
from preceptor_training.simulation.world import Scores, Turn

TERM_STARTS = datetime(2026, 9, 7, tzinfo=UTC).timestamp()
DAYS_TO_START = 7


class Upcoming(NamedTuple):
    """The problem or step that the pending decision is about."""

    level: int
    problem: CourseProblem
    skills: tuple[int, ...]


class Event(NamedTuple):
    """One step as the class took it. Only the rows of those present really happened."""

    problem: CourseProblem
    present: np.ndarray
    steps: Steps


class Frontend(Protocol):
    """Computes a class's features, as a tutor's frontend does."""

    def __init__(self, course: "Course", count: int) -> None: ...

    def see(self, event: Event) -> None: ...

    def features(self, upcoming: Upcoming) -> np.ndarray: ...


@dataclass(frozen=True)
class Course:
    """A `World` in which every student takes the same problems in the same order."""

    tutor: Tutor
    skills: tuple[str, ...]
    problems: tuple[CourseProblem, ...]
    parameters: Parameters
    weights: ReferenceWeights
    frontend: type[Frontend]

    @property
    def tracked_tutor(self) -> Tutor:
        """The same tutor for a frontend that sends raw steps in place of features."""
        return Tutor.model_validate(self.tutor.model_dump(exclude={"features"}) | {"skills": self.skills})

    def enrol(self, count: int, rng: np.random.Generator) -> "CourseClass":
        return CourseClass(self, count, rng)


class CourseClass:
    """A `Classroom` that also shows its hidden `students`, what is `upcoming` and the raw `events` so far.

    A drop-out is scored on leaving, but is still simulated, so that random draws never depend on the actions.
    """

    def __init__(self, course: Course, count: int, rng: np.random.Generator) -> None:
        self.course, self._count, self._rng = course, count, rng
        self.students = Students(course.parameters, len(course.skills), count, rng)
        self.events: list[Event] = []
        self._frontend, self._seen = course.frontend(course, count), 0
        self._present = np.ones(count, dtype=bool)
        self._idle = TERM_STARTS + rng.uniform(0, DAYS_TO_START * 86400, count)
        self._action = np.full(count, NONE)
        self._remaining = 1.0
        self._before = self._after = self.students.score()
        self._minutes = self._progress = np.zeros(count)
        self._noise = rng.normal(0, course.parameters.test_noise, (3, count))
        self.pretest = pretest_score(self._before, self._noise)
        self._turns = self._run()
        self._turn = next(self._turns, None)

    def pending(self) -> Turn | None:
        return self._turn

    def take(self, action: np.ndarray) -> None:
        self._action = action
        self._turn = next(self._turns, None)

    def features(self) -> np.ndarray:
        for event in self.events[self._seen :]:
            self._frontend.see(event)
        self._seen = len(self.events)
        return self._frontend.features(self.upcoming)

    def reference(self) -> np.ndarray:
        tutor, trade_off = self.course.tutor, (self.course.weights, self._remaining)
        if self.upcoming.level == STEP:
            assert self._turn is not None
            elicit = reference.should_elicit(self.students, self._step, *trade_off)
            wanted = np.where(elicit, tutor.action_names.index("elicit"), tutor.action_names.index("tell"))
            allowed = self._turn.allowed
            return np.where(allowed[np.arange(self._count), wanted], wanted, allowed.argmax(axis=1))
        problem, actions = self.upcoming.problem, sorted(tutor.actions)
        return np.argmax(
            [reference.action_value(self.students, problem, name, *trade_off) for name in actions], axis=0
        )

    def scores(self) -> Scores:
        return take_tests(
            self.course.tutor.reward,
            (self._before, self._after),
            self._minutes,
            self._progress,
            self._noise,
            self.course.parameters,
        )

    def _run(self) -> Iterator[Turn]:
        """Run the course, pausing at each decision until `take` has set the action."""
        tutor, problems, students = self.course.tutor, self.course.problems, self.students
        names = np.array(tutor.action_names)
        for number, problem in enumerate(problems, start=1):
            self._remaining = 1 - number / len(problems)
            yield self._ask(Upcoming(PROBLEM, problem, tuple(sorted(problem.skills))), self._action)
            shown_as = self._action
            students.begin(problem, faded=(names == "FWE")[shown_as])
            for step in range(problem.steps):
                self._step = students.step_model(problem, step)
                if tutor.step_actions:
                    yield self._ask(Upcoming(STEP, problem, (skill_of(problem, step),)), shown_as)
                self._work(problem, np.isin(names, ("PS", "elicit"))[self._action])
            self._close(number / len(problems))

    def _ask(self, upcoming: Upcoming, shown_as: np.ndarray) -> Turn:
        self.upcoming = upcoming
        allowed = self.course.tutor.permitted_actions(np.full(self._count, upcoming.level), shown_as)
        # A drop-out's last action is arbitrary, and their row still needs an allowed action.
        allowed[~self._present] = self.course.tutor.permitted_actions(upcoming.level)
        return Turn(upcoming.level, upcoming.problem.name, self._present, allowed, self._now())

    def _work(self, problem: CourseProblem, elicit: np.ndarray) -> None:
        p = self.course.parameters
        delay = self._rng.lognormal(-(p.seconds_spread**2) / 2, p.seconds_spread, self._count)
        abused, wrong, seconds = self.students.work(self._step, elicit, self._draw, delay)
        asked = self._draw(p.hint_chance) * self._rng.integers(1, p.abuse_hints, self._count)
        steps = Steps(
            problem=problem_keys([problem.name]).repeat(self._count),
            skills=np.full((self._count, 1), self._step.skill, dtype=np.int32),
            elicit=elicit,
            correct=np.where(elicit, 1 - wrong, np.nan),
            hints=np.where(abused, p.abuse_hints, wrong * asked).astype(np.float64),
            seconds=seconds,
            at=self._now(),
        )
        self.events.append(Event(problem, self._present, steps))

    def _close(self, progress: float) -> None:
        p, students, present = self.course.parameters, self.students, self._present
        self._after = np.where(present, students.score(), self._after)
        self._minutes = np.where(present, students.seconds / 60, self._minutes)
        self._progress = np.where(present, progress, self._progress)
        self._present = present & ~self._draw(students.leaving_chance())
        resting = self._draw(p.break_chance)
        students.rest(resting)
        self._idle = self._idle + resting * 3600 * (1 + self._rng.exponential(p.break_hours, self._count))

    def _draw(self, chance: np.ndarray | float) -> np.ndarray:
        return self._rng.random(self._count) < chance

    def _now(self) -> np.ndarray:
        return self._idle + self.students.seconds
