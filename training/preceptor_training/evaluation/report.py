"""An evaluation as a report."""

import pandas as pd

from preceptor_training.evaluation.result import Diagnostics, Estimate, Evaluation
from preceptor_training.evaluation.wording import UNITS, level
from preceptor_training.reports.plots import Plot, bar_plot, interval_plot
from preceptor_training.reports.report import Report, Section, Table

METHOD = (
    "The estimate is doubly robust: a cross-fitted linear model of each action's effect, and of the "
    "situations that it leads to, corrected with importance ratios. "
    "Effects of single decisions are measured from the randomness in the log. Effects "
    "that need several decisions to change together are measured as far as the log allows; for the rest, "
    "the interval holds an allowance. Students are the unit, and the interval includes the model's own "
    "error."
)


def evaluation_report(result: Evaluation) -> Report:
    facts = result.diagnostics
    estimates = {
        "Gain": Estimate(gain=result.gain, low=result.gain_low, high=result.gain_high),
        "If leavers did badly": facts.gain_if_leavers_did_badly,
        "Problem level alone": facts.problem_level_gain,
    }
    gains = pd.DataFrame([{"estimate": name, **vars(found)} for name, found in estimates.items() if found])
    values = pd.DataFrame(
        {
            "policy": [result.policy, result.baseline or "logging policy"],
            "value": [result.value, result.baseline_value],
        }
    )
    actions = pd.DataFrame(map(vars, facts.actions))
    numbers = {name: value for name, value in facts if isinstance(value, int | float)}
    diagnostics = pd.DataFrame(
        {
            "diagnostic": [name.replace("_", " ") for name in numbers],
            "value": list(numbers.values()),
            "meaning": [Diagnostics.model_fields[name].description or "" for name in numbers],
        }
    )
    caption = f"Gain over the baseline, with {level(result.alpha)} intervals."
    unit = UNITS[result.reward]
    gain: list[Table | Plot] = [
        interval_plot(caption, gains["estimate"], gains["gain"], gains["low"], gains["high"], unit, 0),
        Table("gains", gains, "The same in numbers."),
        Table("values", values, f"Value, in {unit}."),
    ]
    shares = "Each action's share of the decisions that left a choice, in the situations that the log holds."
    bars = actions.set_index("action")[["policy", "baseline"]]
    return Report(
        f"Evaluation of {result.policy} on {result.tutor}",
        result.summary,
        [
            Section("Gain", gain),
            Section(
                "How far to trust it", [*result.notes, Table("diagnostics", diagnostics, "Diagnostics.")]
            ),
            Section(
                "Actions",
                [
                    bar_plot(shares, bars, "share of decisions"),
                    Table("actions", actions, "The same in numbers."),
                ],
            ),
            Section("Method", [METHOD]),
        ],
    )
