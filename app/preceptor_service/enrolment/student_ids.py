"""Guards against a student id that a person or a spreadsheet has changed."""

import re
from collections.abc import Collection, Iterable

from sqlalchemy import Connection, Table, select

from preceptor.core.errors import InvalidInput
from preceptor.core.tables.spelling import ROUNDED_ID, ROUNDED_ID_REASON
from preceptor_service.access.pseudonyms import Pseudonyms
from preceptor_service.storage.schema import assignments, erasures, events

IDS_A_QUERY = 5000  # well under either database's limit on parameters
TRACES = (events, assignments, erasures)


def refuse_rounded(students: Iterable[str], field: str = "student") -> None:
    """Raise for an id such as 1.23457E+11, which no longer says who the student is."""
    for student in students:
        if re.fullmatch(ROUNDED_ID, student.strip()):
            raise InvalidInput(f"the id {student} {ROUNDED_ID_REASON}", field)


def spellings(student: str) -> list[str]:
    """An id in the usual letter cases, with lower case first, and without the .0 that pandas adds.

    Ids are stored only as hashes, so another spelling can be found only by trying it.
    """
    student = re.sub(r"^(\d+)\.0$", r"\1", student.strip())
    return list(dict.fromkeys([student.lower(), student.upper(), student.capitalize(), student.title()]))


def on_record(
    connection: Connection, students: Collection[str], tables: Iterable[Table] = TRACES
) -> set[str]:
    """Those of these ids that the tables hold: by default, whoever was logged, assigned or erased."""
    pseudonyms = Pseudonyms.read(connection)
    names = {pseudonyms.student(student): student for student in students}
    wanted, found = list(names), set()
    for table in tables:
        for start in range(0, len(wanted), IDS_A_QUERY):
            query = select(table.c.student).where(table.c.student.in_(wanted[start : start + IDS_A_QUERY]))
            found |= {names[pseudonym] for pseudonym in connection.scalars(query.distinct())}
    return found


def strangers(connection: Connection, students: Collection[str]) -> dict[str, str | None]:
    """The ids that match nobody, each with a spelling that does match, if there is one."""
    known = on_record(connection, students)
    others = {student: spellings(student) for student in students if student not in known}
    known = on_record(connection, {other for own in others.values() for other in own})
    return {
        student: next((other for other in own if other in known), None) for student, own in others.items()
    }


def with_hint(student: str, known: str | None) -> str:
    return f"{student} (did you mean {known}?)" if known else student
