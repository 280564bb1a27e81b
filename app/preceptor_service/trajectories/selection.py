"""Selects an export's episodes. Filters take or leave whole episodes, so the result is fit to train on."""

from typing import Literal

from pydantic import Field
from sqlalchemy import Connection, select

from preceptor.core.errors import InvalidInput, NotFound
from preceptor.core.strict import Strict
from preceptor.core.tutor import Label, TutorName
from preceptor_service import clock
from preceptor_service.enrolment.consent import withheld
from preceptor_service.enrolment.store import read_study
from preceptor_service.episodes import log
from preceptor_service.episodes.messages import Moment
from preceptor_service.storage import audit
from preceptor_service.storage.schema import policies
from preceptor_service.tutors.store import read_tutor

Format = Literal["csv", "jsonl", "parquet"]


class Selection(Strict):
    tutor: TutorName
    format: Format = "csv"
    since: Moment | None = Field(None, description="Episodes whose first action was at this time or later")
    until: Moment | None = Field(None, description="Episodes whose first action was before this time")
    cohort: Label | None = None
    policy: Label | None = Field(None, description="Episodes in which this version made a decision")
    study: TutorName | None = None
    finished: bool | None = None
    as_of: Moment | None = Field(None, description="Only what had been received by then; by default, now")


def begin_export(connection: Connection, actor: str, selection: Selection) -> Selection:
    """Check and audit the selection, and fix its `as_of`, so that it can be repeated."""
    read_tutor(connection, selection.tutor)
    if selection.study and read_study(connection, selection.study).tutor != selection.tutor:
        raise InvalidInput(f"study {selection.study} is not on tutor {selection.tutor}", "study")
    if selection.policy and selection.policy not in connection.scalars(select(policies.c.version)).all():
        raise NotFound(f"there is no policy {selection.policy}", "policy")
    as_of = clock.to_microseconds(selection.as_of) if selection.as_of else clock.now()
    if as_of > clock.now():
        raise InvalidInput("as_of is in the future, so the export could not be repeated", "as_of")
    selection = selection.model_copy(update={"as_of": clock.to_datetime(as_of)})
    audit.record(connection, actor, "export", **selection.model_dump(mode="json", exclude_none=True))
    return selection


def withheld_notice(connection: Connection, tutor: str) -> str:
    """Return a line that says how many students an export leaves out, or "" if there are none."""
    left_out = withheld(connection, tutor)
    count = len(left_out and left_out.intersection(connection.scalars(log.episodes_of(tutor))))
    return f"{count:,} students of {tutor} are left out, for lack of consent\n" if count else ""
