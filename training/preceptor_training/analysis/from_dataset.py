"""Prepares a dataset with conditions, such as a study's export, for analysis."""

from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, NonNegativeInt, ValidationError

from preceptor.core.columns import STUDY_FILE
from preceptor.core.errors import InvalidInput
from preceptor.core.options import option
from preceptor_training.analysis.delivery import action_counts, delivery
from preceptor_training.analysis.measures import mean_imputed, pick, study_measures
from preceptor_training.analysis.study_data import AnalysisOptions, StudyData, Variable
from preceptor_training.data.completion import complete_outcomes
from preceptor_training.data.dataset import Dataset

LABELS = ("condition", "cohort")
REWARD_OUTCOMES = {"nlg": "NLG", "learning_efficiency": "learning efficiency", "logged": "reward"}


class StudyFacts(BaseModel):
    """What an export's study.json records about the assignment."""

    name: str
    unit: Literal["student", "class"] | None = None
    conditions: dict[str, str] = {}
    assigned: dict[str, NonNegativeInt] = {}
    enrolled: dict[str, NonNegativeInt] = {}
    deviations: list[str] = []

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        if not dataset.origin:
            return cls(name=dataset.tutor.name)
        folder, rows, study = dataset.origin
        try:
            facts = cls(name=folder.name) if study is None else cls.model_validate_json(study)
        except ValidationError as error:
            raise InvalidInput.from_validation(error, str(folder / STUDY_FILE)) from None
        # Against the whole study's counts, the students outside a part of it would look like attrition.
        return facts if len(dataset) == rows else facts.model_copy(update={"assigned": {}, "enrolled": {}})


def study_from_dataset(dataset: Dataset, options: AnalysisOptions) -> StudyData:
    """Unless another is named, the primary outcome is the tutor's reward, fixed before the study."""
    group, classes = pick(options.group or "condition", list(LABELS)), options.classes
    facts = StudyFacts.of(dataset)
    if group != "condition":
        facts = StudyFacts(name=facts.name, deviations=facts.deviations)
    notes: list[str] = []
    dataset = _first_episodes(dataset, group, notes)
    students = complete_outcomes(dataset)
    if classes is None and group == "condition" and _assigned_by_class(students, facts, notes):
        classes = "cohort"

    pretest = students["pretest"]
    if dataset.tutor.reward != "logged":
        students = students.drop(columns="reward")
    measures = study_measures(students, notes)
    primary = REWARD_OUTCOMES[dataset.tutor.reward]
    if options.outcome:
        primary = pick(options.outcome, [*measures, "pretest"])
    elif measures and primary not in measures:
        notes.append(f"No student has a value for {primary}, the tutor's reward, so another outcome leads.")
        primary = next(iter(measures))
    columns = {name: measure.values for name, measure in measures.items()}
    columns["pretest"] = mean_imputed(pretest)
    nothing_yet = pd.Series(np.nan, students.index, name=primary)
    leading = measures.pop(primary, Variable(pretest if primary == "pretest" else nothing_yet))
    if options.covariate:
        leading = Variable(leading.values, columns[pick(options.covariate, list(columns))])
    return StudyData(
        name=facts.name,
        group=students[group],
        classes=students[pick(classes, list(LABELS))] if classes else None,
        outcomes=[leading, *measures.values()],
        baselines=[Variable(pretest)] if pretest.notna().any() else [],
        assigned=facts.assigned,
        enrolled=facts.enrolled,
        notes=notes,
        deviations=facts.deviations,
        delivery=delivery(dataset, students[group], facts.conditions),
        actions=action_counts(dataset, students[group]),
    )


def _first_episodes(dataset: Dataset, group: str, notes: list[str]) -> Dataset:
    """Keep each student's first episode in a group, since later ones are not independent of it."""
    episodes = dataset.episodes
    placed = episodes[group].notna()
    if not placed.any():
        raise InvalidInput(
            f"no student in the dataset has a {group}; export a study, or try {option('group', 'cohort')}"
        )
    first = placed & ~episodes["student"].where(placed).duplicated()
    if outside := episodes["student"].nunique() - int(first.sum()):
        notes.append(f"Students with no {group}, who are left out: {outside:,}.")
    if again := int(placed.sum() - first.sum()):
        notes.append(f"Each student's first episode counts. Later ones, which are left out: {again:,}.")
    return dataset.select(first.to_numpy())


def _assigned_by_class(students: pd.DataFrame, facts: StudyFacts, notes: list[str]) -> bool:
    if facts.unit:
        return facts.unit == "class"
    if students["cohort"].isna().any() or students.groupby("cohort")["condition"].nunique().max() > 1:
        return False
    if students.groupby("condition")["cohort"].nunique().min() > 1:
        notes.append("Every cohort lies within one condition, so the cohort is taken as the unit.")
        return True
    notes.append(
        "No cohort holds two conditions, so a difference between conditions may be one between cohorts."
    )
    return False
