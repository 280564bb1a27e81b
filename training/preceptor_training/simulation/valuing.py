"""A policy's true value, beside the random tutor and the reference on the same students."""

import numpy as np

from preceptor_training.simulation.playing import Values, true_values
from preceptor_training.simulation.world import World


def summarise(world: World, values: Values, seed: int) -> dict[str, float | None]:
    """`values` are a class's, played with this seed. One student gives no standard error."""
    students = len(values.value)
    random, reference = (true_values(world, name, students, seed).value for name in ("random", "reference"))
    gain, gap = values.value - random, (reference - random).mean()
    return {
        "students": students,
        "value": float(values.value.mean()),
        "value_standard_error": standard_error(values.value),
        "completion": float(values.finished.mean()),
        "random_value": float(random.mean()),
        "reference_value": float(reference.mean()),
        "gain": float(gain.mean()),
        "gain_standard_error": standard_error(gain),
        "share_of_gap": float(gain.mean() / gap) if gap > 0 else None,
    }


def standard_error(values: np.ndarray) -> float | None:
    return float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else None


def describe(summary: dict[str, float | None], reward: str) -> str:
    def figure(key: str, form: str = ".4f") -> str:
        return "unknown" if summary[key] is None else format(summary[key], form)

    return (
        f"True {reward} (simulated, over all who start): {figure('value')}, "
        f"standard error {figure('value_standard_error')}\n"
        f"Completion: {figure('completion', '.1%')} of {figure('students', ',')} students\n"
        f"Gain over random: {figure('gain', '+.4f')}, standard error {figure('gain_standard_error')}\n"
        f"Share of the gap from random ({figure('random_value')}) to the reference "
        f"({figure('reference_value')}): {figure('share_of_gap', '.0%')}"
    )
