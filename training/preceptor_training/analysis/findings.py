"""Tests a study's baseline balance, its attrition, and each of its outcomes by group."""

from collections.abc import Iterator
from math import comb
from typing import Any, Literal

import pandas as pd
from pydantic import BaseModel, Field
from scipy import stats

from preceptor.core.errors import InvalidInput, some
from preceptor_training.analysis.anova import ALPHA, Anova
from preceptor_training.analysis.study_data import StudyData, Variable

SMALLEST_EXPECTED = 5  # below this count in a cell, chi-square is a poor approximation
RESAMPLES = 9999


class Attrition(BaseModel):
    """The number of a group's students at each stage, from assignment to analysis."""

    assigned: int
    enrolled: int = Field(description="Those assigned whose data may be used")
    started: int
    analysed: int = Field(description="With all that the primary test needs")
    lost: float | None = Field(description="The share of those assigned who were not analysed")


class Findings(Anova):
    """The primary outcome's test, with the balance, attrition and secondary outcomes beside it."""

    name: str
    unit: Literal["student", "class"]
    balance: list[Anova]
    attrition: dict[str, Attrition]
    attrition_p: float | None = Field(description="Whether the groups lost different shares")
    other_outcomes: list[Anova]
    delivery: list[dict[str, Any]]
    actions: list[dict[str, Any]]
    deviations: list[str]
    notes: list[str]


def find(study: StudyData) -> Findings:
    """Test every outcome, the baselines and attrition, and list the cautions that apply."""
    primary, *others = map(study.compare, study.outcomes)
    # A dataset with no test still has counts worth showing, but a table has nothing else to show.
    if primary.untested and study.actions is None:
        raise InvalidInput(f"{primary.outcome} cannot be compared by {study.group.name}: {primary.untested}")
    attrition = {}
    for name, group in primary.groups.items():
        started = int((study.group == name).sum())
        enrolled = max(study.enrolled.get(name, 0), started)
        assigned = max(study.assigned.get(name, 0), enrolled)
        lost = 1 - group.students / assigned if assigned else None
        attrition[name] = Attrition(
            assigned=assigned, enrolled=enrolled, started=started, analysed=group.students, lost=lost
        )
    result = Findings(
        **dict(primary),
        name=study.name,
        unit=study.unit,
        balance=[study.compare(measure) for measure in study.baselines],
        attrition=attrition,
        attrition_p=_attrition_p(study, attrition),
        other_outcomes=others,
        delivery=_records(study.delivery),
        actions=_records(study.actions),
        deviations=study.deviations,
        notes=study.notes,
    )
    result.notes = [*study.notes, *_cautions(result, study)]
    return result


def _attrition_p(study: StudyData, attrition: dict[str, Attrition]) -> float | None:
    if study.classes is not None:
        lost = study.frame(study.outcomes[0]).isna().any(axis=1)
        return study.compare(Variable(lost.astype(float))).p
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


def _cautions(result: Findings, study: StudyData) -> Iterator[str]:
    def significant(p: float | None) -> bool:
        return p is not None and p < ALPHA

    slopes = {check.test: check.p for check in result.checks}.get("Equal slopes")
    lost = sum(group.enrolled - group.analysed for group in result.attrition.values())
    withheld = sum(group.assigned - group.enrolled for group in result.attrition.values())
    alone = [repr(name) for name, group in result.attrition.items() if group.assigned == 1]
    pairs = comb(sum(group.n > 0 for group in result.groups.values()), 2)
    if alone:
        yield f"A group of one student may be a misspelt label: {some(alone)}."
    if withheld:
        yield f"Assigned, but left out for lack of consent: {withheld:,} of the students."
    if lost:
        yield f"Left out of the primary test for a missing value: {lost:,} of the students."
    if significant(result.attrition_p):
        yield "The groups lost different shares of students, so the rest may not be comparable."
    if result.test and len(result.contrasts) < pairs:
        yield "A pair of groups with no spread to test against has no contrast."
    if any(significant(measure.p) for measure in result.balance):
        yield "The groups already differed at baseline."
    if study.outcomes[0].covariate is not None and not result.covariate:
        yield "The covariate does not vary, so nothing is adjusted for."
    if significant(slopes):
        yield "The covariate's slope differs between groups, so the effect depends on the baseline."
    if result.rests_on_equal_spreads:
        yield "Welch's test, which allows for unequal spreads, does not confirm the ANOVA."
