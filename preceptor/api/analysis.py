"""The analysis of a classroom study, or of any table of groups and outcomes."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from preceptor.core.errors import InvalidInput
from preceptor.core.options import option
from preceptor.core.tables.read_options import ReadOptions
from preceptor_training.analysis.findings import Findings, find
from preceptor_training.analysis.from_dataset import study_from_dataset
from preceptor_training.analysis.from_table import study_from_table
from preceptor_training.analysis.study_data import AnalysisOptions, StudyData
from preceptor_training.analysis.write_up import analysis_report, headline
from preceptor_training.data.dataset import Dataset
from preceptor_training.data.folder import read_dataset
from preceptor_training.reports.report import Report


class Analysis(Findings):
    """The result of `analyze`. Its fields are those of `preceptor analyze --json`.

    `groups`, `f`, `df`, `p` and `contrasts` belong to the primary outcome, and `notes` holds the cautions.
    """

    _study: StudyData

    def __repr__(self) -> str:
        cautions = f" Cautions in .notes: {len(self.notes)}." if self.notes else ""
        return f"<Analysis of {self.name}: {headline(self)}{cautions}>"

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return self.report(brief=True)._repr_html_()

    @property
    def students(self) -> pd.DataFrame:
        """The values that were compared, with a row for each student and no ids."""
        return self._study.students

    def save(self, folder: str | Path) -> Path:
        """Write the report as an HTML page with its tables as CSV, and return the page's path."""
        return self.report().write(folder)

    def report(self, brief: bool = False) -> Report:
        """Give the tables and figures, to display or to print.

        Args:
            brief: Whether to leave out the details of each secondary outcome.
        """
        return analysis_report(self, self._study, brief)


def analyze(
    data: pd.DataFrame | Dataset | str | Path,
    group: str | None = None,
    outcome: str | None = None,
    covariate: str | None = None,
    classes: str | None = None,
    *,
    student: str | Sequence[str] | None = None,
    row_per_student: bool = False,
    ignore_classes: bool = False,
    max_score: float | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
) -> Analysis:
    """Compare groups: balance, attrition, ANOVA or ANCOVA, corrected contrasts and effect sizes.

    Args:
        data: A table, as a DataFrame or a file; or a dataset, in memory or as a folder. A study's export
            also records the unit of assignment, who was assigned, and any deviations.
        group: The column of conditions, by default `condition`.
        outcome: What to compare. By default it is all that the tests and training times yield.
        covariate: A baseline to adjust for, such as the pretest.
        classes: The column of classes, if whole classes were assigned.
        student: The column of students' ids, or several that together identify them. Each student counts
            once, by the mean of their rows.
        row_per_student: Whether every row is a different student.
        ignore_classes: Whether students were assigned singly, though each class lies in one group.
        max_score: What the tests' marks are out of; by default what the table says, or 1.
        encoding: A text file's encoding, if it is not UTF-8.
        delimiter: A text file's separator, if it is not a comma, semicolon, tab or `|`.
        decimal: The decimal mark, "." or ",", where 1,234 could be read either way.
        sheet: The workbook's sheet.
    """
    if not isinstance(data, pd.DataFrame | Dataset | str | Path):
        raise InvalidInput(f"analyze takes a DataFrame, a Dataset or a path, and not a {type(data).__name__}")
    ids = [student] if isinstance(student, str) else list(student or [])
    file = ReadOptions(encoding, delimiter, decimal, sheet)
    options = AnalysisOptions(
        group, outcome, covariate, classes, ids, row_per_student, ignore_classes, max_score
    )
    if isinstance(data, pd.DataFrame) or not (isinstance(data, Dataset) or Path(data).is_dir()):
        study = study_from_table(data, options, file)
    else:
        told = {
            "student": ids not in ([], ["student"]),
            "row_per_student": row_per_student,
            "ignore_classes": ignore_classes,
            "max_score": max_score not in (None, 1),
        }
        if needless := [option(name) for name, given in (told | vars(file)).items() if given]:
            raise InvalidInput(f"a dataset has its own students and scale; leave out {', '.join(needless)}")
        study = study_from_dataset(data if isinstance(data, Dataset) else read_dataset(Path(data)), options)
    result = Analysis(**dict(find(study)))
    result._study = study
    return result
