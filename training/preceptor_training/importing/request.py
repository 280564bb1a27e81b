"""What a user asks of an import."""

from dataclasses import dataclass, field
from typing import Any, Literal

from preceptor.core.columns import Kind
from preceptor.core.errors import InvalidInput
from preceptor.core.tutor import Tutor

# What a table of raw steps has besides the dataset's columns.
STEP_COLUMNS: dict[str, Kind] = {
    "problem_action": "text",
    "problem_chosen_by": "text",
    "problem_probability": "number",
    "skills": "text",
    "correct": "flag",
    "hints": "number",
    "seconds": "number",
}


@dataclass(frozen=True)
class Request:
    columns: dict[str, str]  # dataset column -> the file's column
    name: str | None = None
    tutor: Tutor | None = None
    steps: bool = False
    state: Literal["before", "after"] | None = None
    reward_kind: Literal["nlg", "learning_efficiency", "logged"] | None = None
    max_score: float | None = None
    features: list[str] | None = None  # here and below: names, patterns, or lists of them with commas
    keep: list[str] = field(default_factory=list)
    ignore: list[str] = field(default_factory=list)
    order: str | None = None  # a column of numbers that orders the rows
    repeats: Literal["drop", "keep"] | None = None
    skill_separator: str | None = None  # empty where a cell is one skill

    @property
    def chooses_features(self) -> bool:
        return self.features is not None or self.state is not None or self.tutor is not None

    def __post_init__(self) -> None:
        if not (self.name or self.tutor):
            raise InvalidInput("name the tutor with --name, or give its definition with --tutor")
        if self.tutor and self.features is not None:
            raise InvalidInput("--tutor lists the features already; leave out --features")


class Undecided(InvalidInput):
    """The file can be read in several ways. Each choice maps a condition to the options that it calls for."""

    def __init__(self, message: str, choices: dict[str, dict[str, Any]]) -> None:
        super().__init__(message)
        self.choices = choices


def flag(column: str) -> str:
    return "--" + column.replace("_", "-")
