"""Guards against a student id that a person or a spreadsheet has changed."""

import re
from collections.abc import Iterable

from app.errors import InvalidInput
from app.tables.spelling import ROUNDED_ID, ROUNDED_ID_REASON


def refuse_rounded(students: Iterable[str], field: str = "student") -> None:
    """Raise for an id such as 1.23457E+11, which no longer says who the student is."""
    for student in students:
        if re.fullmatch(ROUNDED_ID, student.strip()):
            raise InvalidInput(f"the id {student} {ROUNDED_ID_REASON}", field)


def spellings(student: str) -> list[str]:
    """An id in the usual letter cases, with lower case first.

    Ids are stored only as hashes, so another spelling can be found only by trying it.
    """
    student = student.strip()
    return list(dict.fromkeys([student.lower(), student.upper(), student.capitalize(), student.title()]))
