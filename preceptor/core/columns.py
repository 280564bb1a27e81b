"""The dataset format: its files, its columns, and the words and numbers that they may hold."""

from datetime import timedelta
from typing import Literal, get_args

TUTOR_FILE = "tutor.toml"
PARQUET_FILE = "trajectories.parquet"
CSV_FILE = "trajectories.csv"
STUDY_FILE = "study.json"
DATASET_FILES = (PARQUET_FILE, TUTOR_FILE, STUDY_FILE)

Level = Literal["problem", "step"]
ChosenBy = Literal["policy", "student", "tutor"]
# Arrays and policy graphs hold a level or a chooser as its position here.
LEVELS: tuple[Level, ...] = get_args(Level)
CHOOSERS: tuple[ChosenBy, ...] = get_args(ChosenBy)
PROBLEM, STEP = range(2)
POLICY, STUDENT, TUTOR = range(3)
NONE = -1

# Beyond any count, duration or timestamp in milliseconds, and its square still fits a 32-bit float.
LARGEST_NUMBER = 1e15
ALLOWED_SEPARATOR = "|"
NAMED_POSTTEST = "posttest_"

Kind = Literal["text", "number", "flag", "time"]
COLUMNS: dict[str, Kind] = {
    "student": "text",
    "episode": "text",
    "cohort": "text",
    "condition": "text",
    "at": "time",
    "level": "text",
    "problem": "text",
    "action": "text",
    "chosen_by": "text",
    "allowed": "text",
    "probability": "number",
    "policy": "text",
    "reward": "number",
    "result_correct": "flag",
    "result_seconds": "number",
    "pretest": "number",
    "posttest": "number",
    "training_minutes": "number",
    "finished": "flag",
    "episode_in_progress": "flag",
}
ABANDONED_AFTER = timedelta(days=14)  # an episode that is idle for this long is no longer in progress


def kind_of(column: str) -> Kind | None:
    """Return the type of a dataset column, or None for any other name, which a feature may have."""
    return "number" if column.startswith(NAMED_POSTTEST) else COLUMNS.get(column)
