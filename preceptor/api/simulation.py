"""Simulated classes, whose students' true learning is known."""

from dataclasses import dataclass, field
from pathlib import Path

from preceptor.api.policies import check_count, check_seed, load_policy
from preceptor.core.bundle import MANIFEST_FILE
from preceptor.core.errors import InvalidInput, some
from preceptor_training.data.dataset import Dataset
from preceptor_training.simulation.choosers import ChooserLike, named
from preceptor_training.simulation.playing import log_class, true_values
from preceptor_training.simulation.tutors import WORLDS
from preceptor_training.simulation.valuing import TrueValue
from preceptor_training.simulation.world import World


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Dataset):
    """A simulated class's log, which serves wherever a dataset does, with the true value of its policy.

    The figures describe the whole class, and so do those of a part that was split from it.
    """

    truth: TrueValue = field(kw_only=True)

    @property
    def value(self) -> float:
        """The mean reward of all who started, with test noise averaged out."""
        return self.truth.value

    @property
    def gain(self) -> float:
        """The value less the random tutor's, on the same students with the same luck."""
        return self.truth.gain

    @property
    def share_of_gap(self) -> float | None:
        """The gain as a share of that of a reference policy which sees the students' hidden state."""
        return self.truth.share_of_gap

    def summary(self) -> str:
        return f"{super().summary()}\nSimulated; the whole class's true value is {self.value:.4f}"


def simulate(
    tutor: str | World,
    students: int,
    policy: ChooserLike | Path = "random",
    seed: int = 0,
    *,
    forced_steps: bool = True,
) -> Simulation:
    """Play a simulated class, and return its log.

    Args:
        tutor: "its1", "its2", or a world of your own.
        students: How many students start.
        policy: A trained policy, a bundle's folder or a function, as for `predict`. It may also be "random",
            "students" (who choose for themselves), "reference", or a constant such as "PS" or "FWE/tell".
        seed: With `students`, it fixes the students and their luck, whatever the policy.
        forced_steps: Whether to log the steps that leave no choice, which no policy sees.
    """
    world, chooser = _resolve(tutor, students, policy, seed)
    log, values = log_class(world, students, seed, chooser, forced_steps)
    return Simulation(log.tutor, log.table, log.decisions, truth=TrueValue(world, values, seed))


def true_value(
    tutor: str | World, students: int, policy: ChooserLike | Path = "random", seed: int = 0
) -> TrueValue:
    """Return `simulate(...).truth` without keeping a log, which is quicker for a large class."""
    world, chooser = _resolve(tutor, students, policy, seed)
    return TrueValue(world, true_values(world, chooser, students, seed), seed)


def _resolve(
    tutor: str | World, students: int, policy: ChooserLike | Path, seed: int
) -> tuple[World, ChooserLike]:
    world = WORLDS.get(tutor) if isinstance(tutor, str) else tutor
    if world is None or not hasattr(world, "enrol"):
        name = getattr(tutor, "name", tutor)
        raise InvalidInput(f"the tutor to simulate is named by one of {some(list(WORLDS))}, not by {name!r}")
    check_count("students", students, 1)
    check_seed(seed)
    if isinstance(policy, str):
        # A bundle called "random" is meant as a bundle, but a dataset called "students" is not.
        is_named = policy in named(world.tutor) and not Path(policy, MANIFEST_FILE).exists()
        policy = policy if is_named or not Path(policy).exists() else Path(policy)
    return world, load_policy(policy) if isinstance(policy, Path) else policy
