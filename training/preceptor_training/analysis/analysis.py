"""Analyses a study or any table: balance, attrition, and each outcome by group."""

from math import comb
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pydantic import BaseModel, Field
from scipy import stats

from preceptor.core.errors import InvalidInput, some
from preceptor_training.analysis.comparison import ALPHA, Comparison
from preceptor_training.analysis.design import Design, Measure
from preceptor_training.analysis.plain import TableOptions, read_plain
from preceptor_training.analysis.study import read_study

SMALLEST_EXPECTED = 5  # below this count in a cell, chi-square is a poor approximation
RESAMPLES = 9999


class Attrition(BaseModel):
    assigned: int
    enrolled: int = Field(description="Those assigned whose data may be used")
    started: int
    analysed: int = Field(description="With all that the primary test needs")
    lost: float | None = Field(description="The share of those assigned who were not analysed")


class Analysis(Comparison):
    """The primary outcome's comparison, and all else that was measured."""

    name: str
    unit: Literal["student", "class"]
    balance: list[Comparison]
    attrition: dict[str, Attrition]
    attrition_p: float | None = Field(description="Whether the groups lost different shares")
    other_outcomes: list[Comparison]
    delivery: list[dict[str, Any]]
    actions: list[dict[str, Any]]
    deviations: list[str]
    notes: list[str]


def read_design(
    path: Path,
    group: str | None = None,
    outcome: str | None = None,
    covariate: str | None = None,
    classes: str | None = None,
    max_score: float | None = None,
    options: TableOptions = TableOptions(),  # noqa: B008
) -> Design:
    if not path.is_dir():
        return read_plain(path, group, outcome, covariate, classes, max_score, options)
    if max_score not in (None, 1):
        raise InvalidInput(f"{path} is a dataset, whose scores are fractions already; leave out --max-score")
    if options not in (TableOptions(), TableOptions(student="student")):
        raise InvalidInput(
            f"{path} is a dataset, which names its own students; "
            "it takes only --group, --outcome, --covariate and --class"
        )
    return read_study(path, group, outcome, covariate, classes)


def analyze(design: Design) -> Analysis:
    primary, *others = map(design.compare, design.outcomes)
    # A study still has its counts to show; of a table, the test is all that was asked.
    if primary.untested and design.actions is None:
        raise InvalidInput(f"{primary.outcome} cannot be compared by {design.group.name}: {primary.untested}")
    attrition = {}
    for name, group in primary.groups.items():
        started = int((design.group == name).sum())
        enrolled = max(design.enrolled.get(name, 0), started)
        assigned = max(design.assigned.get(name, 0), enrolled)
        lost = 1 - group.students / assigned if assigned else None
        attrition[name] = Attrition(
            assigned=assigned, enrolled=enrolled, started=started, analysed=group.students, lost=lost
        )
    result = Analysis(
        **dict(primary),
        name=design.name,
        unit=design.unit,
        balance=[design.compare(measure) for measure in design.baselines],
        attrition=attrition,
        attrition_p=_attrition_p(design, attrition),
        other_outcomes=others,
        delivery=_records(design.delivery),
        actions=_records(design.actions),
        deviations=design.deviations,
        notes=design.notes,
    )
    result.notes = [*design.notes, *_cautions(result, design)]
    return result


def _attrition_p(design: Design, attrition: dict[str, Attrition]) -> float | None:
    if design.classes is not None:
        lost = design.frame(design.outcomes[0]).isna().any(axis=1)
        return design.compare(Measure(lost.astype(float))).p
    counts = pd.DataFrame([(a.analysed, a.assigned - a.analysed) for a in attrition.values() if a.assigned])
    if len(counts) < 2 or not counts.sum().all():
        return None
    if len(counts) == 2:
        return float(stats.fisher_exact(counts).pvalue)
    sparse = stats.contingency.expected_freq(counts).min() < SMALLEST_EXPECTED
    method = stats.MonteCarloMethod(RESAMPLES, rng=0) if sparse else None
    return float(stats.chi2_contingency(counts, correction=False, method=method).pvalue)


def _records(table: pd.DataFrame | None) -> list[dict[str, Any]]:
    return [] if table is None else table.to_dict("records")


def _cautions(result: Analysis, design: Design) -> list[str]:
    def clear(p: float | None) -> bool:
        return p is not None and p < ALPHA

    checks = {check.test: check.p for check in result.checks}
    lost = sum(group.enrolled - group.analysed for group in result.attrition.values())
    withheld = sum(group.assigned - group.enrolled for group in result.attrition.values())
    covariate = design.outcomes[0].covariate
    alone = [repr(name) for name, group in result.attrition.items() if group.assigned == 1]
    pairs = comb(sum(group.n > 0 for group in result.groups.values()), 2)
    cautions = {
        f"A group of one student may be a misspelt label: {some(alone)}.": bool(alone),
        f"Assigned, but left out for lack of consent: {withheld:,} of the students.": withheld > 0,
        f"Left out of the primary test for a missing value: {lost:,} of the students.": lost > 0,
        "The groups lost different shares of students, so the rest may not be comparable.": clear(
            result.attrition_p
        ),
        "A pair of groups with no spread to test against has no contrast.": bool(result.test)
        and len(result.contrasts) < pairs,
        "The groups already differed at baseline.": any(clear(measure.p) for measure in result.balance),
        "The covariate does not vary, so nothing is adjusted for.": covariate is not None
        and not result.covariate,
        "The covariate's slope differs between groups, so the effect depends on the baseline.": clear(
            checks.get("Equal slopes")
        ),
        "Welch's test, which allows for unequal spreads, does not confirm the ANOVA.": (
            result.rests_on_equal_spreads
        ),
    }
    return [text for text, applies in cautions.items() if applies]
