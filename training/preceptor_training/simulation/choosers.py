"""Who decides in a simulated class. A chooser serves one class at a time, from `start` on."""

import numpy as np

from preceptor.core import fold
from preceptor.core.columns import POLICY, PROBLEM, STUDENT, TUTOR
from preceptor.core.errors import InvalidInput, some
from preceptor.core.tutor import Tutor
from preceptor_training.prediction import PolicyLike, as_policy
from preceptor_training.simulation.course import CourseClass
from preceptor_training.simulation.world import Classroom, Turn


class Chooser:
    """Draws uniformly among the allowed actions. Subclasses choose in other ways."""

    chosen_by = TUTOR

    def start(self, tutor: Tutor, count: int, rng: np.random.Generator) -> None:
        self.tutor = tutor

    def weights(self, classroom: Classroom, turn: Turn) -> np.ndarray:
        """Return unnormalised probabilities. A row with none on an allowed action gets a uniform draw."""
        return np.ones(turn.allowed.shape)

    def observe(self, action: np.ndarray) -> None:
        """Take note of the actions that were drawn from the last weights."""

    def labels(self) -> dict[str, np.ndarray | str]:
        """Return further dataset columns, for each student or for all."""
        return {}


ChooserLike = Chooser | PolicyLike | str


class Constant(Chooser):
    """Takes the same action at each level whenever it is allowed."""

    def __init__(self, action: str, step: str | None = None) -> None:
        self.actions = (action, step or "")

    def weights(self, classroom: Classroom, turn: Turn) -> np.ndarray:
        return self.tutor.mask([self.actions[turn.level]])


class Reference(Chooser):
    """Follows the world's reference policy, which sees the hidden state."""

    def weights(self, classroom: Classroom, turn: Turn) -> np.ndarray:
        return np.eye(turn.allowed.shape[1])[classroom.reference()]


class PolicyChooser(Chooser):
    """Lets a policy choose, through the fold that the service uses."""

    chosen_by = POLICY

    def __init__(self, policy: PolicyLike, tutor: Tutor) -> None:
        self.policy = as_policy(policy, tutor)

    def start(self, tutor: Tutor, count: int, rng: np.random.Generator) -> None:
        self._states = fold.initial_states(self.policy, count)

    def weights(self, classroom: Classroom, turn: Turn) -> np.ndarray:
        level = np.full(len(turn.present), turn.level)
        self._asked = asked = turn.present & ~fold.is_forced_step(level, turn.allowed)
        inputs = fold.policy_inputs(classroom.features()[asked], classroom.pretest[asked])
        self._output = self.policy.step(
            self._states[asked], inputs, level[asked], turn.allowed[asked], np.full(len(inputs), turn.problem)
        )
        weights = np.zeros(turn.allowed.shape)
        weights[asked] = self._output.probabilities
        return weights

    def observe(self, action: np.ndarray) -> None:
        asked = self._asked
        chooser = np.full(asked.sum(), POLICY)
        self._states[asked] = fold.advance(self._states[asked], self._output, action[asked], chooser)

    def labels(self) -> dict[str, np.ndarray | str]:
        return {"policy": self.policy.version}


class StudentChooser(Chooser):
    """Students who choose for themselves. Each one's strategy is logged as their `condition`."""

    chosen_by = STUDENT
    NAMES = ("independent", "example-first", "self-regulated", "coasting")
    EFFORT = (("WE", -1), ("tell", -1), ("PS", 1), ("elicit", 1))  # FWE lies between, at 0
    SHARPNESS = 1.5  # how strongly a student prefers the action nearest to the effort that they want
    STRUGGLING = 0.2  # the recent share of wrong steps at which a student feels that it is going badly

    def start(self, tutor: Tutor, count: int, rng: np.random.Generator) -> None:
        self._effort = np.array([dict(self.EFFORT).get(name, 0) for name in tutor.action_names])
        self._strategy = rng.integers(len(self.NAMES), size=count)

    def weights(self, classroom: Classroom, turn: Turn) -> np.ndarray:
        if not isinstance(classroom, CourseClass):
            raise InvalidInput("students choose for themselves only in the shipped tutors")
        problems = classroom.course.problems
        progress = problems.index(classroom.upcoming.problem) / (len(problems) - 1)
        struggle = np.tanh(8 * (classroom.students.frustration - self.STRUGGLING))
        # Always solve; study first and solve later; study when struggling; study when it is going well.
        wishes = np.broadcast_arrays(0.7, 2 * progress - 1, -struggle, 0.4 * struggle - 0.2)
        wanted: np.ndarray = np.choose(self._strategy, wishes)
        sharpness = self.SHARPNESS if turn.level == PROBLEM else self.SHARPNESS / 2
        return np.exp(-sharpness * (self._effort - wanted[:, None]) ** 2)

    def labels(self) -> dict[str, np.ndarray | str]:
        return {"condition": np.array(self.NAMES)[self._strategy]}


def constants(tutor: Tutor) -> dict[str, Constant]:
    """Return every constant policy, named ACTION or ACTION/STEP. The first draws its steps evenly."""
    choosers = {}
    for action, steps in tutor.actions.items():
        choosers[action] = Constant(action)
        choosers |= {f"{action}/{step}": Constant(action, step) for step in steps if len(steps) > 1}
    return choosers


def named(tutor: Tutor) -> dict[str, Chooser]:
    return {"random": Chooser(), "students": StudentChooser(), "reference": Reference(), **constants(tutor)}


def make_chooser(who: ChooserLike, tutor: Tutor) -> Chooser:
    if isinstance(who, Chooser):
        return who
    if not isinstance(who, str):
        return PolicyChooser(who, tutor)
    choosers = named(tutor)
    if who not in choosers:
        raise InvalidInput(f"{who} is no bundle folder, nor one of {some(list(choosers), most=20)}")
    return choosers[who]
