"""A study's counts and deviations. The command line, the API, exports and the status page all use these."""

from collections import defaultdict

from pydantic import BaseModel, Field
from sqlalchemy import Connection, select

from preceptor_service import clock
from preceptor_service.enrolment.consent import withheld
from preceptor_service.enrolment.design import Design
from preceptor_service.enrolment.store import read_studies, read_study
from preceptor_service.storage.database import in_pages
from preceptor_service.storage.schema import assignments, releases, studies
from preceptor_service.studies.participation import Participation


class Counts(BaseModel):
    assigned: int = 0
    enrolled: int = Field(0, description="Those assigned whose data may be used")
    started: int = Field(0, description="Those enrolled who were shown anything: the students in the export")
    finished: int = 0
    moved: int = Field(0, description="Those started who were served another policy after a rollback")


class Progress(Design):
    opened_at: clock.StoredTime
    closed_at: clock.StoredTime | None
    counts: dict[str, Counts]
    deviations: list[str]


def all_progress(connection: Connection, tutor: str | None = None) -> list[Progress]:
    return [progress(connection, study.name) for study in read_studies(connection, tutor)]


def progress(connection: Connection, name: str, as_of: int | None = None) -> Progress:
    """Count each condition's students, and list the deviations from the design, as of a stored time."""
    study, as_of = read_study(connection, name), as_of or clock.now()
    opened, closed = connection.execute(
        select(studies.c.opened_at, studies.c.closed_at).where(studies.c.name == name)
    ).one()
    rollbacks = connection.execute(
        select(releases.c.version, releases.c.at)
        .where(releases.c.tutor == study.tutor, ~releases.c.promoted)
        .order_by(releases.c.id)
    ).all()
    episodes = Participation(connection, study, closed, as_of)
    finished, moved = episodes.finished(), episodes.moved({version for version, _ in rollbacks})
    members: defaultdict[str | None, set[str]] = defaultdict(set)
    assigned = select(assignments.c.student, assignments.c.condition).where(
        assignments.c.study == name, assignments.c.at <= as_of
    )
    for student, condition in in_pages(connection, assigned):
        members[condition].add(student)
    left_out, outside, counts = withheld(connection, study.tutor), len(members[None]), {}
    for condition in study.conditions:
        enrolled = members[condition] - left_out
        counts[condition] = Counts(
            assigned=len(members[condition]),
            enrolled=len(enrolled),
            started=len(enrolled & episodes.started),
            finished=len(enrolled & finished),
            moved=len(enrolled & moved),
        )

    deviations = [
        f"Policy {version} of condition {condition} was rolled back "
        f"at {clock.to_datetime(at):%Y-%m-%d %H:%M} UTC; "
        f"{counts[condition].moved} of its students were served another policy."
        for version, at in rollbacks
        if opened <= at <= as_of
        for condition in study.conditions
        if study.conditions[condition] == version and (at <= (closed or as_of) or counts[condition].moved)
    ]
    if outside:
        deviations.append(f"Students who came with no class, and were served outside the study: {outside}.")
    design = study.model_dump(exclude={"seed"})
    return Progress(**design, opened_at=opened, closed_at=closed, counts=counts, deviations=deviations)
