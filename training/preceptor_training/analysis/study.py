"""A dataset with conditions, such as a study's export, as a design with one unit for each student."""

from pathlib import Path
from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, NonNegativeInt, ValidationError

from preceptor.core.columns import STUDY_FILE
from preceptor.core.errors import InvalidInput
from preceptor_training.analysis.behaviour import action_counts, delivery
from preceptor_training.analysis.design import Design, Measure
from preceptor_training.analysis.measures import baseline, pick, study_measures
from preceptor_training.data.dataset import Dataset
from preceptor_training.data.folder import read_dataset

LABELS = ("condition", "cohort")


class StudyFacts(BaseModel):
    name: str
    unit: Literal["student", "class"] | None = None
    conditions: dict[str, str] = {}
    assigned: dict[str, NonNegativeInt] = {}
    enrolled: dict[str, NonNegativeInt] = {}
    deviations: list[str] = []

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / STUDY_FILE
        try:
            return (
                cls.model_validate_json(path.read_bytes())
                if path.exists()
                else cls(name=folder.resolve().name)
            )
        except ValidationError as error:
            raise InvalidInput.from_validation(error, str(path)) from None


def read_study(
    folder: Path,
    group: str | None = None,
    outcome: str | None = None,
    covariate: str | None = None,
    classes: str | None = None,
) -> Design:
    """Unless another is named, the primary outcome is the tutor's reward, fixed before the study."""
    dataset, facts = read_dataset(folder), StudyFacts.read(folder)
    group = pick(group or "condition", list(LABELS))
    if group != "condition":
        facts = StudyFacts(name=facts.name, deviations=facts.deviations)
    notes: list[str] = []
    dataset = _first_episodes(dataset, group, notes)
    students = dataset.episodes
    if classes is None and group == "condition" and _assigned_by_class(students, facts, notes):
        classes = "cohort"

    pretest = students["pretest"]
    whole = {
        "training_minutes": students["training_minutes"].where(
            students["finished"] | students["posttest"].notna()
        ),
        "reward": students["reward"].where(students["finished"] & (dataset.tutor.reward == "logged")),
    }
    measures = study_measures(students.assign(**whole), notes)
    primary = {"nlg": "NLG", "learning_efficiency": "learning efficiency", "logged": "reward"}[
        dataset.tutor.reward
    ]
    if outcome:
        primary = pick(outcome, [*measures, "pretest"])
    elif measures and primary not in measures:
        notes.append(f"No student has a value for {primary}, the tutor's reward, so another outcome leads.")
        primary = next(iter(measures))
    columns = {name: measure.values for name, measure in measures.items()} | {"pretest": baseline(pretest)}
    nothing_yet = pd.Series(np.nan, students.index, name=primary)
    leading = measures.pop(primary, Measure(pretest if primary == "pretest" else nothing_yet))
    if covariate:
        leading = Measure(leading.values, columns[pick(covariate, list(columns))])
    return Design(
        name=facts.name,
        group=students[group],
        classes=students[pick(classes, list(LABELS))] if classes else None,
        outcomes=[leading, *measures.values()],
        baselines=[Measure(pretest)] if pretest.notna().any() else [],
        assigned=facts.assigned,
        enrolled=facts.enrolled,
        notes=notes,
        deviations=facts.deviations,
        delivery=delivery(dataset, students[group], facts.conditions),
        actions=action_counts(dataset, students[group]),
    )


def _first_episodes(dataset: Dataset, group: str, notes: list[str]) -> Dataset:
    """A second pass through the tutor is neither a new student nor a fresh test of the condition."""
    episodes = dataset.episodes
    placed = episodes[group].notna()
    if not placed.any():
        raise InvalidInput(f"no student in the dataset has a {group}; export a study, or try --group cohort")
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
