"""Finds the rows of a gradebook that summarise its students, such as "Class average".

The evidence is of three kinds: the row's label names a statistic, its id is unlike the other ids, and its
numbers are a statistic of the other rows. A label that could be nobody's name is enough by itself.
Otherwise it takes two kinds.
"""

import numpy as np
import pandas as pd

from preceptor.core.tables.raw_table import RawTable
from preceptor.core.tables.vocabulary import NO_LABEL

FULL_MARKS = (
    r"points possible|possible points|out of|full marks|(max|maximum)\.? (points|score|marks?|grade)"
    r"|(total )?(points|marks) available"
)
STATISTIC = (
    r"averages?|avg\.?|mean|median|totals?|sum|(standard|std?\.?) ?dev(\.|iation)?"
    r"|maximum|minimum|highest|lowest"
)
SUMMARY = rf"((overall|group|class|course|section|grand) )?({STATISTIC})( scores?| grades?)?|due date"
# Each of these is also a name or someone's initials, so it counts only at the foot of the table.
SHORT_SUMMARY = r"max\.?|min\.?|high|low|sd|std|n|count|mode|range"
LIKE_USERNAMES = ["avg", "mean", "sum"]  # these count only at the table's head or foot
MOST_UNUSUAL = 10  # with more ids of another form than this, the table simply has two forms
TOLERANCE = 0.05  # standard deviations between a rounded statistic and its exact value


def row_labels(table: RawTable, student: str | None, group: str | None) -> pd.Series:
    """Give each row's id, or else a cell that names a statistic; with no ids, one of its first two cells."""
    labels = pd.Series(np.nan, range(len(table)), dtype="str")
    if student:
        ids = table.strings(student)
        # A formula that was dragged across the id column leaves an error or a fraction there.
        labels = ids.mask(ids.str.lower().isin(NO_LABEL) | ids.str.fullmatch(r"#.*[!?]|\d+[.,]\d*[1-9]\d*"))
    for column in table.columns if student else table.columns[:2]:
        if labels.isna().any():
            cells = table.strings(column).str.rstrip(": ")
            known = matches(cells, f"{FULL_MARKS}|{SUMMARY}|{SHORT_SUMMARY}") | _names_statistic(cells)
            labels = labels.fillna(cells.where(known))
    labels = labels.fillna("").str.rstrip(": ")
    if student:
        return labels
    # A label that recurs within a group is a category, such as an ability of Average.
    pairs = pd.DataFrame({"label": labels, "group": table.strings(group) if group else ""})
    return labels.mask(labels.isin(labels[pairs.duplicated()]), "")


def find_summaries(table: RawTable, labels: pd.Series, student: str | None, group: str | None) -> np.ndarray:
    """Mark the summary rows, given their `row_labels`."""
    certain, phrase = matches(labels, f"{FULL_MARKS}|{SUMMARY}"), matches(labels, r".*\s.*")
    named, short = _names_statistic(labels), matches(labels, SHORT_SUMMARY)
    unusual = _unlike_the_ids(labels, certain | named | short) if student else np.zeros_like(named)
    at_foot = _foot(certain | named | short | unusual)
    at_an_end = at_foot | np.logical_and.accumulate(certain)
    summary = certain & (at_an_end | (bool(student) & ~labels.isin(LIKE_USERNAMES).to_numpy()))
    summary |= unusual & ((named & phrase) | (short & at_foot))

    doubtful = ((named & phrase) | (unusual & (phrase | at_foot))) & ~labels.duplicated(keep=False).to_numpy()
    if (doubtful := doubtful & ~summary).any():
        cells = {name: table.strings(name) for name in table.columns if name not in (student, group)}
        numbers = pd.DataFrame({name: _as_numbers(values) for name, values in cells.items()}, labels.index)
        students = ~(summary | doubtful)
        runs = pd.Series(np.cumsum(np.diff(students, prepend=False) & students))
        groups = table.strings(group).fillna("") if group else runs
        closes_group = groups != groups.where(students).bfill()
        for row in np.flatnonzero(doubtful & closes_group):
            peers = (students, students & (runs == runs[row]), students & (groups == groups[row]))
            may_be_key = unusual[row] and phrase[row]
            summary[row] = any(_is_statistic(numbers.iloc[row], numbers[own], may_be_key) for own in peers)

    # "7A min" goes with "7A mean", "Max" with "Min", and "Weight" with the summaries above it.
    subject = labels.str.replace(rf"(?i)\s({STATISTIC}|{SHORT_SUMMARY})$", "", regex=True)
    subject = subject.where(subject != labels)
    summary |= subject.isin(subject[summary].dropna()).to_numpy()
    foot = _foot(summary | short | unusual)
    words = labels.str.lower().str.rstrip(".").where(foot)
    paired = words.isin(["max", "min"]).to_numpy() & ({"max", "min"} <= set(words))
    return summary | (foot & np.logical_or.accumulate((summary & foot) | paired))


def matches(labels: pd.Series, pattern: str) -> np.ndarray:
    return labels.str.fullmatch(f"(?:{pattern})", case=False).to_numpy()


def _names_statistic(labels: pd.Series) -> np.ndarray:
    return matches(labels, rf"(.*[\s(])?({STATISTIC})([\s:(),].*)?")


def _unlike_the_ids(labels: pd.Series, worded: np.ndarray) -> np.ndarray:
    """Mark words among ids that are codes, such as u17, and summary phrases among ids of one word."""
    ids = ~worded & (labels != "").to_numpy()
    one_word, coded = matches(labels, r"\S*"), matches(labels, r"\S*[\d@]\S*")
    for usual, others in ((coded, labels != ""), (one_word, worded)):
        unlike = ids & ~usual
        if unlike.sum() <= MOST_UNUSUAL and (unlike & ~_foot(~usual)).sum() < (ids & usual).sum():
            return ~usual & np.asarray(others)
    return np.zeros_like(ids)


def _is_statistic(row: pd.Series, students: pd.DataFrame, may_be_key: bool) -> bool:
    """Whether half of a row's numbers are the students' mean, spread or sum, or an answer key's top marks."""
    spread = students.std()
    compared = row.notna() & (spread > 0)
    statistics = [students.mean(), spread, students.std(ddof=0), students.sum()]
    fits = [(row - statistic).abs() <= TOLERANCE * spread for statistic in statistics]
    fits += [row >= students.max()] if may_be_key else []
    return any(fit[compared].mean() >= 0.5 for fit in fits)


def _as_numbers(cells: pd.Series) -> pd.Series:
    return pd.to_numeric(cells.str.replace(",", ".").str.rstrip("% "), errors="coerce")


def _foot(rows: np.ndarray) -> np.ndarray:
    """Mark the unbroken run of these rows that ends the table."""
    return np.logical_and.accumulate(rows[::-1])[::-1]
