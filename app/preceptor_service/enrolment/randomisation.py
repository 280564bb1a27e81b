"""Stratified permuted-block randomisation of students or whole classes.

Each new unit takes the next slot of its stratum, and `Study.condition` maps the slot to a condition. An
assignment, once written, never changes.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, func, insert, select, update

from preceptor_service import clock
from preceptor_service.enrolment.consent import refused
from preceptor_service.enrolment.design import Study
from preceptor_service.enrolment.store import read_study
from preceptor_service.storage.schema import assignments, studies


class Newcomer(NamedTuple):
    """A student who is to be assigned, with what is known of them."""

    student: str  # a pseudonym
    cohort: str | None
    pretest: float | None
    spellings: Sequence[str] = ()  # the pseudonyms of the id in other letter cases, lower case first


def enrol(connection: Connection, name: str, newcomers: Sequence[Newcomer]) -> dict[str, str | None]:
    """Assign the newcomers who have no condition yet, and return each student's condition.

    Nobody gets one who refused consent, has no class in a study of classes, or comes after the study closed.
    """
    # Writing the study's row locks it, so that replicas draw slots one at a time.
    still_open = studies.c.name == name, studies.c.closed_at.is_(None)
    if not connection.execute(update(studies).where(*still_open).values(closed_at=None)).rowcount:
        return {}
    study, own = read_study(connection, name), assignments.c.study == name
    wanted = {name for newcomer in newcomers for name in (newcomer.student, *newcomer.spellings)}
    query = select(assignments).where(own, assignments.c.student.in_(wanted))
    known = {row.student: row for row in connection.execute(query)}
    conditions = {student: row.condition for student, row in known.items()}
    _backfill(connection, name, [newcomer for newcomer in newcomers if newcomer.student in known])
    settled = refused(connection) | conditions.keys()
    waiting = {newcomer.student: newcomer for newcomer in newcomers if newcomer.student not in settled}

    last_slots = (
        select(assignments.c.stratum, func.max(assignments.c.slot)).where(own).group_by(assignments.c.stratum)
    )
    last = dict(connection.execute(last_slots).all())
    placed: dict[str, tuple[str, int]] = {}  # the stratum and slot of each unit that has them
    if study.unit == "class":
        classes = select(assignments.c.cohort, assignments.c.slot).where(
            own, assignments.c.stratum == "class"
        )
        placed = {cohort: ("class", slot) for cohort, slot in connection.execute(classes.distinct())}
        waiting = _merge_class_spellings(waiting, placed)
    else:
        for one in waiting.values():
            if same_student := next(filter(None, map(known.get, one.spellings)), None):
                placed[_unit(study, one)] = same_student.stratum, same_student.slot

    rows: list[dict[str, Any]] = []
    for unit, members in _units(study, list(waiting.values())):
        if unit not in placed:
            stratum = study.stratum(members[0].pretest)
            last[stratum] = last.get(stratum, -1) + 1
            placed[unit] = stratum, last[stratum]
        stratum, slot = placed[unit]
        place = {"stratum": stratum, "slot": slot, "condition": study.condition(stratum, slot)}
        rows += [_columns(member) | place for member in members]
    # Those with no class are noted too: the study's rule of consent covers them, and its counts show them.
    if study.unit == "class":
        outside = {"stratum": "outside", "slot": 0, "condition": None}
        rows += [_columns(one) | outside for one in waiting.values() if one.cohort is None]
    if rows:
        connection.execute(insert(assignments).values(study=name, at=clock.now()), rows)
    return conditions | {row["student"]: row["condition"] for row in rows}


def _backfill(connection: Connection, name: str, newcomers: list[Newcomer]) -> None:
    """Add a missing cohort or pretest to existing assignments, as when a roster comes after a lesson."""
    for column in (assignments.c.cohort, assignments.c.pretest):
        given = [{"who": one.student, "value": getattr(one, column.name)} for one in newcomers]
        if given := [row for row in given if row["value"] is not None]:
            own = assignments.c.study == name, assignments.c.student == bindparam("who"), column.is_(None)
            connection.execute(update(assignments).where(*own).values({column: bindparam("value")}), given)


def _merge_class_spellings(waiting: dict[str, Newcomer], classes: Iterable[str]) -> dict[str, Newcomer]:
    """Give each class its first spelling, so that 7a and 7A are randomised as one."""
    spelling = {name.lower(): name for name in classes} | {name: name for name in classes}
    return {
        student: one._replace(
            cohort=one.cohort
            and (spelling.get(one.cohort) or spelling.setdefault(one.cohort.lower(), one.cohort))
        )
        for student, one in waiting.items()
    }


def _unit(study: Study, newcomer: Newcomer) -> str:
    """Return the unit of randomisation: the class ("" if unknown), or the student in any letter case."""
    if study.unit == "class":
        return newcomer.cohort or ""
    return newcomer.spellings[0] if newcomer.spellings else newcomer.student


def _units(study: Study, newcomers: list[Newcomer]) -> list[tuple[str, list[Newcomer]]]:
    """Group newcomers by unit, in order of pretest, so that each block of a roster holds near equals."""
    units = defaultdict(list)
    for newcomer in newcomers:
        if unit := _unit(study, newcomer):
            units[unit].append(newcomer)

    def rank(unit: str) -> tuple[float, bytes]:
        pretests = [member.pretest for member in units[unit] if member.pretest is not None]
        return fmean(pretests or [-1]), study.random_key(unit)

    return [(unit, units[unit]) for unit in sorted(units, key=rank)]


def _columns(newcomer: Newcomer) -> dict[str, Any]:
    return {"student": newcomer.student, "cohort": newcomer.cohort, "pretest": newcomer.pretest}
