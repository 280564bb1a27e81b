"""Lays out an evaluation as a report."""

from typing import TYPE_CHECKING

import pandas as pd

from preceptor_training.evaluation.wording import UNITS, level
from preceptor_training.reports.plots import Plot, bar_plot, interval_plot
from preceptor_training.reports.report import Report, Section, Table

if TYPE_CHECKING:
    from preceptor_training.evaluation.result import Evaluation

METHOD = (
    "The estimate is doubly robust: a cross-fitted linear model of each action's advantage, corrected with "
    "importance ratios. Effects of single decisions are measured from the randomness in the log. Effects "
    "that need several decisions to change together are measured as far as the log allows; for the rest, "
    "the interval holds an allowance. Students are the unit, and the interval includes the model's own error."
)


def evaluation_report(result: "Evaluation", brief: bool = False) -> Report:
    """Return the whole report, or if `brief`, only the gain and the notes."""
    facts, unit = result.diagnostics, UNITS[result.reward]
    estimates = {
        "Gain": {"gain": result.gain, "low": result.gain_low, "high": result.gain_high},
        "If leavers did badly": facts.gain_if_leavers_did_badly,
        "Problem level alone": facts.problem_level_gain,
    }
    gains = pd.DataFrame([{"estimate": name, **dict(found)} for name, found in estimates.items() if found])
    names = [result.policy, result.baseline or "logging policy"]
    values = pd.DataFrame({"policy": names, "value": [result.value, result.baseline_value]})
    caption = f"Gain over the baseline, with {level(result.alpha)} intervals."
    gain: list[Table | Plot] = [
        interval_plot(caption, gains["estimate"], gains["gain"], gains["low"], gains["high"], unit, 0),
        Table("gains", gains, "The same in numbers."),
        Table("values", values, f"Value, in {unit}."),
    ]
    numbers = [
        (name.replace("_", " "), value, type(facts).model_fields[name].description or "")
        for name, value in facts
        if isinstance(value, int | float)
    ]
    diagnostics = pd.DataFrame(numbers, columns=["diagnostic", "value", "meaning"])
    details = [] if brief else [Table("diagnostics", diagnostics, "Diagnostics.")]
    actions = pd.DataFrame(map(dict, facts.actions))
    caption = "Each action's share of the decisions that left a choice, in the situations that the log holds."
    bars = bar_plot(caption, actions.set_index("action")[["policy", "baseline"]], "share of decisions")
    sections = [
        Section("Gain", gain),
        Section("How far to trust it", [*result.notes, *details]),
        Section("Actions", [bars, Table("actions", actions, "The same in numbers.")]),
        Section("Method", [METHOD]),
    ]
    title = f"Evaluation of {result.policy} on {result.tutor}"
    return Report(title, result.summary, sections[:2] if brief else sections)
