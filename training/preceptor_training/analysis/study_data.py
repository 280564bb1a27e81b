"""The input of an analysis, whether it came from a table or from a dataset."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import pandas as pd

from preceptor.core.errors import InvalidInput, some
from preceptor_training.analysis.anova import Anova, compare

MOST_GROUPS = 30


@dataclass(frozen=True)
class AnalysisOptions:
    """The columns and switches that `preceptor.analyze` was given, which it describes."""

    group: str | None
    outcome: str | None
    covariate: str | None
    classes: str | None
    student: list[str]
    row_per_student: bool
    ignore_classes: bool
    max_score: float | None


class Variable(NamedTuple):
    """An outcome or a baseline, with the covariate that its test adjusts for."""

    values: pd.Series  # a value for each student; its name is shown
    covariate: pd.Series | None = None


@dataclass(frozen=True)
class StudyData:
    """A study's groups, outcomes and baselines. Every series has an entry for each student who started."""

    name: str
    group: pd.Series
    classes: pd.Series | None  # where whole classes were assigned
    outcomes: list[Variable]  # the primary one first
    baselines: list[Variable]
    assigned: dict[str, int] = field(default_factory=dict)  # includes those whose data may not be used
    enrolled: dict[str, int] = field(default_factory=dict)  # includes those who never started
    notes: list[str] = field(default_factory=list)
    deviations: list[str] = field(default_factory=list)
    delivery: pd.DataFrame | None = None  # a row for each group
    actions: pd.DataFrame | None = None  # a row for each group and action

    def __post_init__(self) -> None:
        column, names = self.group.name, self.names
        if len(names) < 2:
            raise InvalidInput(
                f"column {column} holds {some(names) or 'nothing'}; a comparison needs two groups"
            )
        if len(names) > MOST_GROUPS:
            raise InvalidInput(
                f"column {column} has {len(names):,} different values ({some(names, 3)}), and at most "
                f"{MOST_GROUPS} groups can be compared; name the column that holds the condition"
            )
        if self.classes is None:
            return
        if missing := int(self.classes.isna().sum()):
            raise InvalidInput(f"the class is the unit, but {missing:,} students have no {self.classes.name}")
        spans = self.group.groupby(self.classes).nunique()
        if mixed := list(spans.index[spans > 1]):
            raise InvalidInput(
                f"the class cannot be the unit: {self.classes.name} {some(mixed)} has students in several "
                "groups. If these are different classes, give each a name of its own"
            )

    @property
    def names(self) -> list[str]:
        return sorted({*self.group.unique(), *self.assigned, *self.enrolled})

    @property
    def unit(self) -> Literal["student", "class"]:
        return "student" if self.classes is None else "class"

    @property
    def students(self) -> pd.DataFrame:
        """The values that are compared, with a row for each student and no ids."""
        measured = [measure.values for measure in (*self.baselines, *self.outcomes)]
        columns = {
            series.name: series for series in (self.group, self.classes, *measured) if series is not None
        }
        return pd.DataFrame(columns)

    def frame(self, measure: Variable) -> pd.DataFrame:
        unit = self.group.index if self.classes is None else self.classes
        frame = pd.DataFrame({"group": self.group, "unit": unit, "y": measure.values})
        return frame if measure.covariate is None else frame.assign(x=measure.covariate)

    def compare(self, measure: Variable) -> Anova:
        covariate = None if measure.covariate is None else str(measure.covariate.name)
        return compare(self.frame(measure), self.names, str(measure.values.name), covariate)
