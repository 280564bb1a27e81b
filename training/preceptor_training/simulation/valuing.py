"""A policy's true value, beside the random tutor's and the reference's on the same students."""

from functools import cached_property

import numpy as np
import pandas as pd

from preceptor_training.simulation.playing import Values, true_values
from preceptor_training.simulation.world import World


class TrueValue:
    """The mean reward of a simulated class, with test noise averaged out.

    The same students are played again under the random tutor when `gain` is first read, and under the
    reference policy when `share_of_gap` is.
    """

    def __init__(self, world: World, values: Values, seed: int) -> None:
        self._world, self._values, self._seed = world, values, seed
        self.students = len(values.value)
        self.value = float(values.value.mean())
        self.completion = float(values.finished.mean())

    @cached_property
    def _random(self) -> np.ndarray:
        return true_values(self._world, "random", self.students, self._seed).value

    @cached_property
    def _reference(self) -> np.ndarray:
        return true_values(self._world, "reference", self.students, self._seed).value

    @property
    def gain(self) -> float:
        """The value less the random tutor's."""
        return float((self._values.value - self._random).mean())

    @property
    def share_of_gap(self) -> float | None:
        """The gain as a share of the reference policy's; None if that gained nothing."""
        gap = float((self._reference - self._random).mean())
        return self.gain / gap if gap > 0 else None

    def to_dict(self) -> dict[str, float | None]:
        """Return every figure, as the command's JSON has them. One student gives no standard error."""
        return {
            "students": self.students,
            "value": self.value,
            "value_standard_error": standard_error(self._values.value),
            "completion": self.completion,
            "random_value": float(self._random.mean()),
            "reference_value": float(self._reference.mean()),
            "gain": self.gain,
            "gain_standard_error": standard_error(self._values.value - self._random),
            "share_of_gap": self.share_of_gap,
        }

    def summary(self) -> str:
        figures = self.to_dict()

        def figure(key: str, form: str = ".4f") -> str:
            return "unknown" if figures[key] is None else format(figures[key], form)

        return (
            f"True {self._world.tutor.reward} (simulated, over all who start): {figure('value')}, "
            f"standard error {figure('value_standard_error')}\n"
            f"Completion: {figure('completion', '.1%')} of {figure('students', ',')} students\n"
            f"Gain over random: {figure('gain', '+.4f')}, standard error {figure('gain_standard_error')}\n"
            f"Share of the gap from random ({figure('random_value')}) to the reference "
            f"({figure('reference_value')}): {figure('share_of_gap', '.0%')}"
        )

    def __repr__(self) -> str:
        return f"<TrueValue {self.value:.4f}, over {self.students:,} simulated students>"

    def _repr_html_(self) -> str:
        return pd.DataFrame(self.to_dict(), index=["simulated"]).to_html(float_format="{:.4f}".format)


def standard_error(values: np.ndarray) -> float | None:
    return float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else None
