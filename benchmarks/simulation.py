"""The simulator's calibration and speed, and the tracker's speed.

python -m benchmarks.simulation [speed] [large] [calibration] [reference] [tracker]
"""

import argparse
import os
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np

from preceptor.core.columns import PROBLEM, STEP
from preceptor.core.tracking.offline import track
from preceptor.core.tracking.steps import Steps, make_steps
from preceptor.core.tracking.tracker import Tracker
from preceptor_training.simulation.choosers import Chooser, constants
from preceptor_training.simulation.course import Course
from preceptor_training.simulation.playing import simulate, true_values
from preceptor_training.simulation.tutors import ITS2, WORLDS
from preceptor_training.simulation.valuing import TrueValue, standard_error
from preceptor_training.simulation.world import Classroom, Turn

CLASS_SIZES = {"its1": 786, "its2": 1148}
SEED = 101  # not one of those that the parameters were set on


class Schedule(Chooser):
    """The same action for everyone on each problem: all that can be done without adapting."""

    def __init__(self, plan: dict[str, str]) -> None:
        self.plan = plan

    def weights(self, classroom: Classroom, turn: Turn) -> np.ndarray:
        return self.tutor.mask([self.plan[turn.problem]])


def best_schedule(world: Course) -> Schedule:
    """By coordinate ascent, on other students than those that it is then valued on."""
    plan = {problem.name: "WE" for problem in world.problems}
    for name in 2 * list(reversed(plan)):
        trials = [plan | {name: action} for action in world.tutor.actions]
        plan = max(trials, key=lambda trial: true_values(world, Schedule(trial), 500).value.mean())
    return Schedule(plan)


def calibration() -> None:
    for name, world in WORLDS.items():
        logged = simulate(world, 4000, SEED).episodes[["pretest", "posttest", "training_minutes", "reward"]]
        print(f"{name} under random choice\n{logged.agg(['mean', 'std']).round(3)}")
        print(
            f"{'chooser':14} {'value':>6} {'gain':>7} {'its SE':>7} {'in SD':>6} {'of gap':>7} {'finish':>7}"
        )
        choosers = {who: who for who in ("random", "reference", "students", *constants(world.tutor))}
        for label, chooser in (choosers | {"best schedule": best_schedule(world)}).items():
            found = TrueValue(world, true_values(world, chooser, 4000, SEED), SEED).to_dict()
            print(
                f"{label:14} {found['value']:6.3f} {found['gain']:+7.3f} {found['gain_standard_error']:7.4f} "
                f"{found['gain'] / logged['reward'].std():+6.2f} {found['share_of_gap']:7.0%} "
                f"{found['completion']:7.1%}",
                flush=True,
            )


class SharedLuck:
    """A generator whose draws are copied along the last axis: each student gets that of their `twin`."""

    def __init__(self, twin: np.ndarray) -> None:
        self.twin, self._rng = twin, np.random.default_rng(SEED)

    def __getattr__(self, name: str) -> Callable[..., np.ndarray]:
        return lambda *arguments: getattr(self._rng, name)(*arguments)[..., self.twin]


def planning_gain(world: Course, problem: str, students: int, futures: int) -> np.ndarray:
    """What each student gains if this problem's action is picked by trying them all on simulated futures.

    Half of the futures pick the action and the other half value it, so that picking gains nothing by luck.
    """
    shape = (len(world.tutor.actions), futures, students)
    shift, future, student = np.indices(shape).reshape(3, -1)
    luck = SharedLuck(student)
    classroom = world.enrol(len(student), luck)
    while turn := classroom.pending():
        action = classroom.reference()
        if (turn.level, turn.problem) == (PROBLEM, problem):
            action, luck.twin = (action + shift) % shape[0], future * students + student
        classroom.take(action)
    values = classroom.scores().value.reshape(shape)
    picking, valuing = values[:, ::2].mean(axis=1), values[:, 1::2].mean(axis=1)
    return valuing[picking.argmax(axis=0), np.arange(students)] - valuing[0]


def reference() -> None:
    """One round of policy improvement at the problem level shows how far the reference is from the best."""
    for name, world in WORLDS.items():
        gap = TrueValue(world, true_values(world, "reference", 2000, SEED), SEED).gain
        shares = sum(planning_gain(world, problem.name, 100, 32) for problem in world.problems) / gap
        print(
            f"{name}: planning adds {shares.mean():.1%} of the gap (SE {standard_error(shares):.1%})",
            flush=True,
        )


def run_command(tutor: str, students: int, *options: str) -> None:
    with TemporaryDirectory() as folder:
        arguments = ["simulate", tutor, "--students", str(students), *options]
        started = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "preceptor", *arguments, "--out", folder], stdout=subprocess.DEVNULL
        )
        _, status, used = os.wait4(process.pid, 0)
        process.returncode = status
        if status:
            sys.exit("the command failed")
        print(
            f"{' '.join(arguments)}: {time.perf_counter() - started:.1f} s, "
            f"{used.ru_utime + used.ru_stime:.1f} CPU-s, {used.ru_maxrss / 1e6:.1f} GB",
            flush=True,
        )


def speed() -> None:
    for tutor, students in CLASS_SIZES.items():
        run_command(tutor, students)


def large() -> None:
    run_command("its2", 23_000, "--no-forced-steps")


def random_steps(count: int, students: int) -> Steps:
    """Students take turns, on problems of 30 steps with one or two skills each."""
    rng, skills = np.random.default_rng(SEED), ITS2.skills
    problems = [f"p{row // students // 30}" for row in range(count)]
    named = [skills[first : first + 2] for first in rng.integers(len(skills), size=count)]
    elicit, correct = rng.random((2, count)) < 0.6
    numbers = rng.poisson(0.3, count), rng.exponential(20, count), np.arange(count)
    return make_steps(ITS2.tracked_tutor, problems, named, elicit, correct, *numbers)


def tracker() -> None:
    tutor = ITS2.tracked_tutor
    tracking = Tracker(tutor)
    print(f"state: {tracking.state_type.itemsize} bytes with {len(ITS2.skills)} skills")
    for count in (1, 60):
        states, steps, level = (
            tracking.initial_states(count),
            random_steps(count, count),
            np.full(count, STEP),
        )
        calls = {
            "update": partial(tracking.update, states, steps),
            "read": partial(tracking.read, states, level, steps.problem, steps.skills),
        }
        for name, call in calls.items():
            seconds = timeit.timeit(call, timer=time.process_time, number=2000) / 2000
            print(f"{name}, {count} students: {1e6 * seconds:.0f} CPU-microseconds", flush=True)
    for students in (2500, 25):
        steps, started = random_steps(10**6, students), time.process_time()
        track(tutor, np.arange(10**6) % students, steps)
        print(
            f"a million steps by {students} students: {time.process_time() - started:.1f} CPU-s", flush=True
        )


# A child's peak memory starts from its parent's, so the commands are measured first.
PARTS = {part.__name__: part for part in (speed, large, calibration, reference, tracker)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    chosen = parser.parse_args().parts or PARTS
    if unknown := set(chosen) - set(PARTS):
        parser.error(f"there is no part {', '.join(unknown)}")
    for part in sorted(chosen, key=list(PARTS).index):
        PARTS[part]()
