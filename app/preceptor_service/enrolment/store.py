"""Reads the studies."""

from sqlalchemy import Connection, select

from preceptor.core.errors import NotFound
from preceptor_service.enrolment.design import Study
from preceptor_service.storage.schema import studies


def read_studies(connection: Connection, tutor: str | None = None) -> list[Study]:
    designs = connection.scalars(select(studies.c.design).order_by(studies.c.opened_at))
    return [study for study in map(Study.model_validate, designs) if tutor in (None, study.tutor)]


def read_study(connection: Connection, name: str) -> Study:
    if design := connection.scalar(select(studies.c.design).where(studies.c.name == name)):
        return Study.model_validate(design)
    raise NotFound(f"there is no study {name}", "study")


def open_studies(connection: Connection) -> dict[str, Study]:
    """Return each tutor's open study."""
    designs = connection.scalars(select(studies.c.design).where(studies.c.closed_at.is_(None)))
    return {study.tutor: study for study in map(Study.model_validate, designs)}
