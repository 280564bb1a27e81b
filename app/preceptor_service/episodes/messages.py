"""The request and response schemas of `/decide` and `/events`."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    SkipValidation,
    TypeAdapter,
    WithJsonSchema,
    model_validator,
)

from preceptor.core.columns import LARGEST_NUMBER, ChosenBy, Level
from preceptor.core.ids import id_text
from preceptor.core.strict import Strict
from preceptor.core.tutor import Label, TutorName
from preceptor_service.web.error_responses import Problem

MOST_EVENTS = 5000
MOST_PIGGYBACKED_EVENTS = 200
TEST_NAME = r"^[A-Za-z0-9_-]{1,32}$"


def _is_plausible(at: datetime) -> datetime:
    if not 1971 <= at.year <= 2200:
        raise ValueError("the year must be from 1971 to 2200")
    return at


def _number_as_text(given: Any) -> Any:
    if type(given) is float and not abs(given) < 2**53:
        raise ValueError("a decimal id must be finite and below 2^53 to be exact; send it as text")
    return id_text(given) if type(given) in (int, float) else given


Id = Annotated[
    Label,
    BeforeValidator(_number_as_text),
    WithJsonSchema({"anyOf": [TypeAdapter(Label).json_schema(), {"type": "number"}]}),
]
Moment = Annotated[datetime, AfterValidator(_is_plausible)]
Number = Annotated[float, Field(strict=True, ge=-LARGEST_NUMBER, le=LARGEST_NUMBER, allow_inf_nan=False)]
Amount = Annotated[float, Field(strict=True, ge=0, le=LARGEST_NUMBER, allow_inf_nan=False)]
Flag = Annotated[bool, Field(strict=True)]
Labels = Annotated[list[Label], Field(max_length=100, fail_fast=True)]
Features = Annotated[dict[str, Number | None], Field(fail_fast=True)]


class Message(Strict):
    tutor: TutorName
    student: Id
    episode: Id | None = Field(None, description="Which pass through the tutor, if a student has several")
    cohort: Id | None = Field(None, description="The semester or class")
    at: Moment | None = Field(None, description="When it happened; by default, when it is received")


class Situation(Message):
    request_id: Id = Field(description="Names the decision within its episode, such as p3 or p3-s2")
    features: Features | None = Field(
        None, description="The state before the action; null is unknown. Leave out for tracked features."
    )
    problem: Id | None = None
    allowed: Labels | None = Field(None, min_length=1, description="By default, all")
    problem_action: Label | None = Field(None, description="For a step; by default, the episode's last")
    skills: Labels | None = Field(None, description="For tracked features: the skills about to be practised")


class Choice(Situation):
    """An action that was shown without `/decide`, or in place of its answer."""

    type: Literal["choice"]
    action: Label
    level: Level | None = Field(None, description="By default, the level that the action belongs to")
    chosen_by: ChosenBy = "tutor"
    probability: float | None = Field(None, strict=True, gt=0, le=1)


class Result(Message):
    """What followed a decision. It may arrive before the decision."""

    type: Literal["result"]
    request_id: Id
    reward: Number | None = None
    correct: Flag | None = None
    seconds: Number | None = None


class Step(Message):
    """A step that the student took or was told, for a tutor with tracked features."""

    type: Literal["step"]
    request_id: Id
    action: Literal["elicit", "tell"]
    problem: Id | None = None
    skills: Labels | None = None
    correct: Flag | None = None
    hints: Amount | None = None
    seconds: Number | None = None


class Score(Message):
    """A test score. A posttest also finishes the episode."""

    type: Literal["test"]
    phase: Literal["pre", "post"]
    score: Amount
    max_score: float = Field(1, strict=True, gt=0, le=LARGEST_NUMBER)
    name: str | None = Field(None, pattern=TEST_NAME, description="For a further posttest")

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.score > self.max_score:
            raise ValueError(f"score {self.score:g} is above max_score {self.max_score:g}")
        if self.name and self.phase == "pre":
            raise ValueError("only a posttest can have a name")
        return self


class End(Message):
    type: Literal["end"]
    finished: Flag = True
    training_minutes: Amount | None = None


Event = Annotated[Choice | Result | Step | Score | End, Field(discriminator="type")]
EVENT: TypeAdapter[Event] = TypeAdapter(Event)
EVENT_FIELDS = {name for kind in (Choice, Result, Step, Score, End) for name in kind.model_fields}
# Each event is checked by itself, so that a bad one is rejected alone; the schema still shows the kinds.
Unchecked = SkipValidation[Choice | Result | Step | Score | End | Any]


class Decide(Situation):
    level: Level = "problem"
    events: list[Unchecked] | None = Field(
        None,
        max_length=MOST_PIGGYBACKED_EVENTS,
        description="Events of this episode, taken before the decision",
    )


class Events(Strict):
    """A list of events. The other fields are the defaults of each."""

    events: list[Unchecked] = Field(max_length=MOST_EVENTS)
    tutor: TutorName | None = None
    student: Id | None = None
    episode: Id | None = None
    cohort: Id | None = None


class EventResult(BaseModel):
    status: Literal["accepted", "duplicate", "rejected"]
    error: Problem | None


class EventResults(BaseModel):
    results: list[EventResult]


class Decision(BaseModel):
    request_id: str
    action: str
    probability: float = Field(description="The chance that this action had of being drawn")
    probabilities: dict[str, float]
    clusters: list[float] = Field(description="The student's weight on each of the policy's strategies")
    policy: str | None = Field(description="The version that chose; null if the frontend reported a choice")
    results: list[EventResult] | None = Field(None, description="For the events that came with the request")
