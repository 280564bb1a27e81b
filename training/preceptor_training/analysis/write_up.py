"""Lays out the findings of an analysis as a report."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from preceptor_training.analysis.anova import ALPHA, Anova
from preceptor_training.analysis.findings import Findings
from preceptor_training.analysis.study_data import StudyData, Variable
from preceptor_training.reports.plots import COLOURS, Plot, bar_plot, interval_plot, label
from preceptor_training.reports.report import Report, Section, Table, cell, p_value

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Parts = list[str | Table | Plot]
MOST_DOTS = 300  # in a group
MOST_NAMED = 3  # contrasts in the first paragraph
EXPLORATORY = "The tests after the first are exploratory: they are not corrected for the number of outcomes."
DEFINITIONS = (
    "Scores run from 0 to 1. NLG is (posttest - pretest) / sqrt(1 - pretest), not clipped, with 1 - "
    "pretest at least 0.05. Learning efficiency is the score gained per hour of training; posttest per "
    "hour is what the MTL-BIM paper's study calls by that name; its covariate, as there, depends on the "
    "time taken, so read it with care. Times are of those who finished."
)


def analysis_report(result: Findings, study: StudyData, brief: bool) -> Report:
    """A brief report has no section for each secondary outcome."""
    comparisons = [result, *result.other_outcomes]
    sections = [
        Section("Deviations from the plan", result.deviations),
        Section("Cautions", result.notes),
        Section(f"Primary outcome: {result.outcome}", _outcome(result, study, study.outcomes[0], "primary")),
        Section("Baseline and attrition", _baseline(result)),
    ]
    if result.other_outcomes:
        tests = Table("tests", _tests(comparisons), EXPLORATORY)
        means = Table("means", _means([*result.balance, *comparisons]), "Mean (SD).")
        students = Table("students", study.students, "Each student's values, without ids.", listed=False)
        sections.append(Section("All outcomes", [means, tests, DEFINITIONS, students]))
    secondary = [] if brief else zip(result.other_outcomes, study.outcomes[1:], strict=True)
    for number, (other, measure) in enumerate(secondary, 2):
        title = other.outcome[0].upper() + other.outcome[1:]
        sections.append(Section(title, _outcome(other, study, measure, f"outcome-{number}")))
    sections.append(Section("What students were shown", _shown(study)))
    return Report(f"Analysis of {result.name}", headline(result), [s for s in sections if s.parts])


def _statement(result: Anova) -> str:
    if result.p is None or result.df is None:
        return f"There is no test of {result.outcome}: {result.untested}."
    adjusted = f", adjusted for {result.covariate}" if result.covariate else ""
    finding = "The groups differ" if result.p < ALPHA else "No significant difference was found"
    if result.p < ALPHA and result.rests_on_equal_spreads:
        finding = "Welch's test leaves it open whether the groups differ"
    return (
        f"{finding} in {result.outcome}{adjusted}: {result.test}, "
        f"F({result.df[0]}, {result.df[1]}) = {cell(result.f)}, {_p(result.p)}."
    )


def _p(p: float) -> str:
    return f"p = {p_value(p)}".replace("= <", "<")


def headline(result: Findings) -> str:
    """State the primary test and its clearest contrasts."""
    lines = [_statement(result)]
    clear = sorted((c for c in result.contrasts if c.p_holm < ALPHA), key=lambda contrast: contrast.p)
    if result.rests_on_equal_spreads:
        clear = []
    for contrast in clear[:MOST_NAMED]:
        higher, lower = (contrast.first, contrast.second)[:: 1 if contrast.difference > 0 else -1]
        lines.append(
            f"{higher} is above {lower} by {cell(abs(contrast.difference))} "
            f"(g = {abs(contrast.g):.2f}, corrected {_p(contrast.p_holm)})."
        )
    if len(clear) > MOST_NAMED:
        lines.append(f"The contrasts below show {len(clear) - MOST_NAMED} more.")
    if result.unit == "class":
        lines.append("The class is the unit: each counts once, by its students' mean.")
    return " ".join(lines)


def _groups(result: Anova) -> pd.DataFrame:
    table = pd.DataFrame([{"group": name, **vars(group)} for name, group in result.groups.items()])
    same = ["students"] if table["students"].equals(table["n"]) else []
    return table.drop(columns=same).dropna(axis=1, how="all")


def _outcome(result: Anova, study: StudyData, measure: Variable, name: str) -> Parts:
    parts: Parts = [
        _statement(result),
        _spread_plot(result, study.frame(measure).dropna(), study.unit),
        Table(f"{name}-groups", _groups(result), "By group, with the 95% interval of the mean."),
    ]
    if result.contrasts:
        pairs = pd.DataFrame(map(vars, result.contrasts))
        names = [f"{label(c.first, 12)} - {label(c.second, 12)}" for c in result.contrasts]
        caption = "Contrasts, with Holm's correction and Hedges' g. Each 95% interval is for its pair alone."
        parts.append(Table(f"{name}-contrasts", pairs, caption))
        if name == "primary":
            sizes = pairs["g"], pairs["g_low"], pairs["g_high"]
            parts.append(interval_plot("Effect sizes, with 95% intervals.", names, *sizes, "Hedges' g", 0))
    if result.test:
        checks = pd.DataFrame(map(vars, result.checks)).dropna(axis=1, how="all")
        tests = pd.concat([_tests([result]).drop(columns=["outcome", "covariate"]), checks])
        parts.append(
            Table(f"{name}-tests", tests, "The test, its effect size with a 95% interval, and checks.")
        )
    return parts


def _tests(results: list[Anova]) -> pd.DataFrame:
    rows = [
        {"outcome": r.outcome, "covariate": r.covariate, "test": r.test, "statistic": r.f}
        | dict(zip(["df", "df_error"], r.df or (None, None), strict=True))
        | {"p": r.p, "eta_squared": r.eta_squared, "low": r.eta_squared_low, "high": r.eta_squared_high}
        for r in results
    ]
    return pd.DataFrame(rows).astype(dict.fromkeys(list(rows[0])[3:], float))


def _means(results: list[Anova]) -> pd.DataFrame:
    rows = [
        {"group": name}
        | {r.outcome: f"{cell(r.groups[name].mean)} ({cell(r.groups[name].sd)})" for r in results}
        for name in results[0].groups
    ]
    return pd.DataFrame(rows)


def _baseline(result: Findings) -> Parts:
    parts: Parts = []
    for measure in result.balance:
        parts += [_statement(measure), Table("balance", _groups(measure), f"Baseline: {measure.outcome}.")]
    flow = pd.DataFrame([{"group": name, **vars(counts)} for name, counts in result.attrition.items()])
    test = "" if result.attrition_p is None else f" Test of equal shares lost: {_p(result.attrition_p)}."
    return [*parts, Table("attrition", flow, f"Students, from assignment to analysis.{test}")]


def _shown(study: StudyData) -> Parts:
    if study.actions is None:
        return []
    fallbacks = "Decisions that left a choice. In a fallback, the tutor chose in place of the policy."
    parts: Parts = [] if study.delivery is None else [Table("fallbacks", study.delivery, fallbacks)]
    for level, rows in study.actions.groupby("level"):
        counts = rows.pivot_table(index="group", columns="action", values="mean")
        parts.append(bar_plot(f"Actions at {level} level.", counts, "mean count per student"))
    if len(study.actions):
        parts.append(
            Table("actions", study.actions, "How often a student who finished was given each action.")
        )
    return parts


def _spread_plot(result: Anova, students: pd.DataFrame, unit: str) -> Plot:
    units = students.groupby(["group", "unit"])["y"].mean().reset_index()

    def draw(axes: "Axes") -> None:
        rng = np.random.default_rng(0)
        for row, (name, group) in enumerate(result.groups.items()):
            values = units["y"][units["group"] == name].sample(frac=1, random_state=rng)[:MOST_DOTS]
            height = row + rng.uniform(-0.25, 0.25, len(values))
            axes.plot(values, height, "o", color=COLOURS[row % len(COLOURS)], alpha=0.3, ms=4, mew=0)
            if group.mean is not None:
                axes.errorbar(group.mean, row, xerr=group.se, fmt="o", color="#1c2630", ms=4, capsize=7)
        axes.set_yticks(range(len(result.groups)), [label(name, 20) for name in result.groups])
        axes.set(xlabel=label(result.outcome, 56), ylim=(len(result.groups) - 0.5, -0.5))
        axes.grid(axis="x")

    caption = f"Mean and standard error, with a dot for each {unit} (up to {MOST_DOTS} a group)."
    return Plot(caption, draw, 0.9 + 0.55 * len(result.groups))
