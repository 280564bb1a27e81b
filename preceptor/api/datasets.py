"""Datasets from a folder, a DataFrame or a file."""

from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from preceptor.core.errors import InvalidInput
from preceptor.core.tables.read_options import ReadOptions
from preceptor.core.tables.reading import read_table
from preceptor.core.tutor import Tutor
from preceptor_training.data.dataset import Dataset as Dataset
from preceptor_training.data.folder import read_dataset
from preceptor_training.importing.decisions import import_decisions
from preceptor_training.importing.raw_steps import holds_steps, import_steps
from preceptor_training.importing.request import Ambiguous, ImportOptions, Request


def load_dataset(path: str | Path) -> Dataset:
    """Read a dataset folder, as `Dataset.save`, `preceptor import` and `preceptor export` write it.

    Args:
        path: The folder. A tutor's TOML file gives a dataset with no rows.
    """
    return read_dataset(Path(path))


def from_frame(frame: pd.DataFrame, **options: Unpack[ImportOptions]) -> Dataset:
    """Make a dataset from a tutor's log, as `preceptor import` does. The DataFrame is left unchanged.

    A column that has a keyword's own name needs no keyword, and a named index counts as a column. Where the
    table can be read in several ways, `InvalidInput` gives a call for each. `summary()` reports the reading.

    Args:
        frame: A row for each decision, or for each raw step.
        name: The tutor's name, unless `tutor` gives it.
        tutor: A `Tutor` or its TOML file, which fixes the actions and the features.
        student, action: The columns of the student's id, and of what they were shown.
        features: The columns that were known before each decision: names, or patterns such as "Prior*".
        state: Whether a row's features were recorded "before" or "after" its action. Without `features`,
            every other numeric column becomes one.
        ignore: Columns to leave out: names or patterns.
        keep: Features to accept, though they look like ids or outcomes.
        reward, result_correct, result_seconds: The columns of what followed each decision.
        pretest, posttest, training_minutes, finished: The columns that describe a whole episode.
        named_posttest: Further posttests and their columns, such as {"isomorphic": "iso"}.
        max_score: The tests' full marks, if not 1.
        reward_kind: By default "nlg" where both tests are given, or else "logged"; or "learning_efficiency".
        probability, allowed, chosen_by, policy: The columns that tell how each action was chosen.
        level, problem, episode, cohort, condition: The columns that place a decision.
        at, order: The columns of times, and of a counter, that order each episode's rows.
        repeats: Whether to "drop" or "keep" rows that repeat an earlier one.
        steps: Whether the rows are raw steps, whose features the tracker computes.
        skills, correct, hints, seconds: The columns of a raw step.
        problem_action, problem_chosen_by, problem_probability: The columns of a raw step's problem.
        skill_separator: What joins a step's skills; "" if a cell is one skill.
    """
    if not isinstance(frame, pd.DataFrame):
        raise InvalidInput(f"from_frame takes a pandas DataFrame, and not a {type(frame).__name__}")
    return _import(frame, {}, options, "from_frame(frame")


def from_file(
    path: str | Path,
    *,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    **options: Unpack[ImportOptions],
) -> Dataset:
    """Make a dataset from a tutor's log in a file, as `preceptor import` does.

    Args:
        path: A CSV, TSV, Excel, Parquet or JSON Lines file.
        encoding: The encoding of a text file that is not UTF-8, such as "cp1252".
        delimiter: The character between columns, where the file does not show it.
        decimal: The decimal mark, "." or ",", where the file does not show it.
        sheet: The sheet to read, where several have the columns.
        **options: The keywords of `from_frame`.
    """
    reading = {"encoding": encoding, "delimiter": delimiter, "decimal": decimal, "sheet": sheet}
    return _import(Path(path), reading, options, f"from_file({str(path)!r}")


def _import(
    source: pd.DataFrame | Path, reading: dict[str, Any], options: ImportOptions, call: str
) -> Dataset:
    request = Request.of(options)
    table = read_table(source, ["student", "action", *request.columns.values()], ReadOptions(**reading))

    def spell(changes: dict[str, Any]) -> str:
        # The validated lists are plain, where the caller's may be an Index or a spent generator.
        validated = vars(request) | request.columns
        given = {key: validated.get(key) for key, value in options.items() if value is not None}
        given["tutor"] = tutor if isinstance(tutor := options.get("tutor"), Tutor | None) else str(tutor)
        keywords = (
            "tutor=tutor" if isinstance(value, Tutor) else f"{key}={value!r}"
            for key, value in (given | reading | changes).items()
            if value is not None
        )
        return f"preceptor.{call}, {', '.join(keywords)})"

    try:
        return (import_steps if holds_steps(table, request) else import_decisions)(table, request)
    except Ambiguous as error:
        raise Ambiguous(error.question, error.choices, spell) from None
