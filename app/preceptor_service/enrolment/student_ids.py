"""Guards against a student id that a person or a spreadsheet has changed."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import product

from sqlalchemy import Connection, Table, select

from preceptor.core.errors import InvalidInput
from preceptor.core.tables.vocabulary import ROUNDED_ID, ROUNDED_ID_REASON
from preceptor_service.access.pseudonyms import Pseudonyms
from preceptor_service.storage.schema import assignments, erasures, events

IDS_PER_QUERY = 5000  # well under either database's limit on parameters
STUDENT_TABLES = (events, assignments, erasures)


def refuse_rounded(students: Iterable[str], field: str = "student") -> None:
    """Raise for an id such as 1.23457E+11, which no longer says who the student is."""
    for student in students:
        if re.fullmatch(ROUNDED_ID, student.strip()):
            raise InvalidInput(f"the id {student} {ROUNDED_ID_REASON}", field)


def spellings(student: str) -> list[str]:
    """Return an id in the usual letter cases, lower case first, and without the .0 that pandas adds.

    Ids are stored only as hashes, so another spelling can be found only by trying it.
    """
    student = re.sub(r"^(\d+)\.0$", r"\1", student.strip())
    return list(dict.fromkeys([student.lower(), student.upper(), student.capitalize(), student.title()]))


def stored_pseudonyms(
    connection: Connection, pseudonyms: Sequence[str], tables: Iterable[Table] = STUDENT_TABLES
) -> set[str]:
    """Return those of the pseudonyms that the tables hold: by default, the logged, assigned or erased."""
    found: set[str] = set()
    for table, start in product(tables, range(0, len(pseudonyms), IDS_PER_QUERY)):
        wanted = table.c.student.in_(pseudonyms[start : start + IDS_PER_QUERY])
        found.update(connection.scalars(select(table.c.student).where(wanted).distinct()))
    return found


def on_record(
    connection: Connection, students: Iterable[str], tables: Iterable[Table] = STUDENT_TABLES
) -> set[str]:
    """Return those of a frontend's ids whose pseudonyms the tables hold."""
    pseudonyms = Pseudonyms.read(connection)
    ids = {pseudonyms.student(student): student for student in students}
    return {ids[pseudonym] for pseudonym in stored_pseudonyms(connection, list(ids), tables)}


def unmatched_ids(connection: Connection, students: Collection[str]) -> dict[str, str | None]:
    """Map each id that matches nobody to another spelling of it that does, or to None."""
    known = on_record(connection, students)
    others = {student: spellings(student) for student in students if student not in known}
    known = on_record(connection, {other for own in others.values() for other in own})
    return {
        student: next((other for other in own if other in known), None) for student, own in others.items()
    }


def with_suggestion(student: str, known: str | None) -> str:
    return f"{student} (did you mean {known}?)" if known else student
