"""The options of an import, and the refusal that offers other options."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypedDict

from pydantic import BeforeValidator, Field, ValidationError

from preceptor.core.columns import COLUMNS, NAMED_POSTTEST, Kind
from preceptor.core.errors import InvalidInput, some
from preceptor.core.options import option
from preceptor.core.strict import Strict
from preceptor.core.tables.frames import header_text
from preceptor.core.tables.raw_table import RawTable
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

State = Literal["before", "after"]
RewardKind = Literal["nlg", "learning_efficiency", "logged"]
Repeats = Literal["drop", "keep"]
Choices = dict[str, dict[str, Any]]  # a condition -> the options to change if it holds


class ImportOptions(TypedDict, total=False):
    """The keywords of `from_frame` and `from_file`. Each `Hashable` is the name of a column."""

    name: str
    tutor: Tutor | str | Path
    features: Iterable[Hashable]
    ignore: Iterable[Hashable]
    keep: Iterable[Hashable]
    state: State
    reward_kind: RewardKind
    max_score: float
    repeats: Repeats
    steps: bool
    skill_separator: str
    student: Hashable
    action: Hashable
    reward: Hashable
    level: Hashable
    problem: Hashable
    episode: Hashable
    cohort: Hashable
    condition: Hashable
    at: Hashable
    order: Hashable
    chosen_by: Hashable
    allowed: Hashable
    probability: Hashable
    policy: Hashable
    result_correct: Hashable
    result_seconds: Hashable
    pretest: Hashable
    posttest: Hashable
    named_posttest: Mapping[str, Hashable]
    training_minutes: Hashable
    finished: Hashable
    problem_action: Hashable
    problem_chosen_by: Hashable
    problem_probability: Hashable
    skills: Hashable
    correct: Hashable
    hints: Hashable
    seconds: Hashable


def _label(name: Any) -> str:
    if not isinstance(name, Hashable):
        raise ValueError(f"give a column's name, and not a {type(name).__name__}")
    return header_text(name)


def _listed(names: Any) -> Any:
    return names if isinstance(names, Iterable) and not isinstance(names, str) else [names]


Column = Annotated[str, BeforeValidator(_label)]
Columns = Annotated[list[Column], BeforeValidator(_listed)]  # names, patterns, or lists of them with commas


class Request(Strict, frozen=True):
    """`ImportOptions` once they are validated, with the columns gathered by their roles."""

    columns: dict[str, Column]  # a dataset column -> the table's column
    named_posttest: dict[str, Column] = Field(default_factory=dict)
    name: str | None = None
    tutor: Tutor | None = None
    steps: bool = False
    state: State | None = None
    reward_kind: RewardKind | None = None
    max_score: float | None = None
    features: Columns | None = None
    keep: Columns = Field(default_factory=list)
    ignore: Columns = Field(default_factory=list)
    order: Column | None = None
    repeats: Repeats | None = None
    skill_separator: str | None = None  # empty where a cell is one skill

    @classmethod
    def of(cls, options: ImportOptions) -> Self:
        if unknown := next((key for key in options if key not in ImportOptions.__annotations__), None):
            close = get_close_matches(unknown, ImportOptions.__annotations__, 1)
            hint = f"; did you mean {option(close[0])}?" if close else ""
            raise InvalidInput(f"an import has no option {option(unknown)}{hint}")
        given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
        columns = {role: given.pop(role) for role in COLUMNS | STEP_COLUMNS if role in given}
        if isinstance(given.get("tutor"), str | Path):
            if not (file := Path(given["tutor"])).is_file():
                raise InvalidInput(f"{option('tutor')} takes a tutor's TOML file, and {file} is not a file")
            given["tutor"] = Tutor.read(file)
        try:
            request = cls.model_validate({"columns": columns, **given})
        except ValidationError as error:
            raise InvalidInput.from_validation(error) from None
        if not (request.name or request.tutor):
            raise InvalidInput(
                f"name the tutor with {option('name')}, or give its definition with {option('tutor')}"
            )
        if request.tutor and request.features is not None:
            raise InvalidInput(
                f"{option('tutor')} lists the features already; leave out {option('features')}"
            )
        columns = request.columns | {
            NAMED_POSTTEST + test: name for test, name in request.named_posttest.items()
        }
        return request.model_copy(update={"columns": {role: name for role, name in columns.items() if name}})

    @property
    def chooses_features(self) -> bool:
        return self.features is not None or self.state is not None or self.tutor is not None

    def ignoring(self, *columns: str) -> dict[str, Any]:
        """Return the change of options that ignores these columns too."""
        return {"ignore": [*self.ignore, *columns]}


class Ambiguous(InvalidInput):
    """The table can be read in several ways, and the user has to choose one."""

    def __init__(self, question: str, choices: Choices, spell: Callable[[dict[str, Any]], str] = str) -> None:
        """`spell` turns a change of options into the whole call or command, for the user to paste."""
        super().__init__(
            "\n".join([question, *(f"{when}:\n  {spell(how)}" for when, how in choices.items())])
        )
        self.question, self.choices = question, choices


def select(table: RawTable, entries: list[str], among: list[str] | None = None) -> tuple[list[str], set[str]]:
    """Return the columns that names and patterns such as Prior* stand for, and which of them were named.

    An entry is a list with commas, unless the whole of it is a column's name. A pattern matches only the
    columns in `among`, and is passed over without them.
    """
    columns, named = [], set()
    lists = ([entry] if entry in table.columns else entry.split(",") for entry in entries)
    for entry in filter(None, (name.strip() for names in lists for name in names)):
        if table.get(entry) or not {"*", "?"} & set(entry):
            columns.append(table.find(entry))
            named.add(columns[-1])
        elif among is not None:
            pattern = re.escape(entry).replace(r"\*", ".*").replace(r"\?", ".")
            if not (matches := [name for name in among if re.fullmatch(pattern, name, re.IGNORECASE)]):
                raise InvalidInput(f"{entry} matches none of the columns {some(among, 20)}")
            columns += matches
    return list(dict.fromkeys(columns)), named
