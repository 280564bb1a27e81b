"""Opens and closes studies. A tutor has one open study at most."""

import secrets

from sqlalchemy import Connection, insert, update

from preceptor.core.errors import Conflict
from preceptor_service import clock
from preceptor_service.enrolment.design import Design, Study
from preceptor_service.enrolment.store import open_studies, read_studies, read_study
from preceptor_service.policies.store import check_compatible, read_releases
from preceptor_service.storage import audit
from preceptor_service.storage.schema import studies

# A study is announced as open only after this, when every worker assigns its students.
NOTICE_SECONDS = 1.5 * audit.POLL_SECONDS


def open_study(connection: Connection, actor: str, design: Design) -> None:
    audit.begin_change(connection)
    if any(study.name == design.name for study in read_studies(connection)):
        raise Conflict(f"there is already a study {design.name}", "name")
    if other := open_studies(connection).get(design.tutor):
        raise Conflict(f"tutor {design.tutor} is in study {other.name}; close that one first", "tutor")
    releases = read_releases(connection)[design.tutor]
    for version in design.conditions.values():
        check_compatible(connection, design.tutor, version)
        if version in releases.withdrawn:
            raise Conflict(f"policy {version} was rolled back, so it cannot be a condition", "conditions")
    if releases.live is None:
        raise Conflict(f"tutor {design.tutor} needs a live policy, for students outside the study", "tutor")
    study = Study(**design.model_dump(), seed=secrets.token_hex(16)).model_dump(mode="json")
    connection.execute(
        insert(studies).values(name=design.name, tutor=design.tutor, design=study, opened_at=clock.now())
    )
    audit.record(connection, actor, "study open", **design.model_dump(mode="json"))


def close_study(connection: Connection, actor: str, name: str) -> None:
    """Stop enrolling students. Episodes under way stay in their conditions."""
    audit.begin_change(connection)
    read_study(connection, name)
    still_open = studies.c.name == name, studies.c.closed_at.is_(None)
    if connection.execute(update(studies).where(*still_open).values(closed_at=clock.now())).rowcount:
        audit.record(connection, actor, "study close", study=name)
