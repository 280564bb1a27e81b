"""Stratified block randomisation. A student's condition, once written, never changes."""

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
    student: str  # a pseudonym
    cohort: str | None
    pretest: float | None
    spellings: Sequence[str] = ()  # the pseudonyms of the id in other letter cases, lower case first


def enrol(connection: Connection, name: str, newcomers: Sequence[Newcomer]) -> dict[str, str | None]:
    """Each student's condition; none for those who refused, lack a class in a class study, or come late."""
    # Writing the study's row locks it, so that replicas draw slots one at a time.
    still_open = studies.c.name == name, studies.c.closed_at.is_(None)
    if not connection.execute(update(studies).where(*still_open).values(closed_at=None)).rowcount:
        return {}
    study, own = read_study(connection, name), assignments.c.study == name
    wanted = {name for newcomer in newcomers for name in (newcomer.student, *newcomer.spellings)}
    query = select(assignments).where(own, assignments.c.student.in_(wanted))
    known = {row.student: row for row in connection.execute(query)}
    conditions = {student: row.condition for student, row in known.items()}
    if again := [
        one for one in newcomers if one.student in conditions and (one.cohort or one.pretest is not None)
    ]:
        _fill_in(connection, name, again)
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
        waiting = _in_one_spelling(waiting, placed)
    else:
        for one in waiting.values():
            if twin := next(filter(None, map(known.get, one.spellings)), None):
                placed[_unit(study, one)] = twin.stratum, twin.slot

    rows: list[dict[str, Any]] = []
    for unit, members in _units(study, list(waiting.values())):
        if unit not in placed:
            stratum = study.stratum(members[0].pretest)
            last[stratum] = last.get(stratum, -1) + 1
            placed[unit] = stratum, last[stratum]
        stratum, slot = placed[unit]
        place = {"stratum": stratum, "slot": slot, "condition": study.condition(stratum, slot)}
        rows += [_facts(member) | place for member in members]
    # Those with no class are noted too: the study's rule of consent covers them, and its counts show them.
    if study.unit == "class":
        outside = {"stratum": "outside", "slot": 0, "condition": None}
        rows += [_facts(one) | outside for one in waiting.values() if one.cohort is None]
    if rows:
        connection.execute(insert(assignments).values(study=name, at=clock.now()), rows)
    return conditions | {row["student"]: row["condition"] for row in rows}


def _fill_in(connection: Connection, name: str, newcomers: list[Newcomer]) -> None:
    """A roster may come after a student's first decision. It adds what was unknown, and moves no one."""
    known = {
        fact: func.coalesce(assignments.c[fact], bindparam(f"new_{fact}", type_=assignments.c[fact].type))
        for fact in ("cohort", "pretest")
    }
    theirs = update(assignments).where(
        assignments.c.study == name, assignments.c.student == bindparam("new_student")
    )
    connection.execute(
        theirs.values(known), [{f"new_{k}": v for k, v in _facts(one).items()} for one in newcomers]
    )


def _in_one_spelling(waiting: dict[str, Newcomer], classes: Iterable[str]) -> dict[str, Newcomer]:
    """A class keeps its first spelling, or 7a and 7A would be randomised apart."""
    spelling = {name.lower(): name for name in classes} | {name: name for name in classes}
    return {
        student: one._replace(
            cohort=one.cohort
            and (spelling.get(one.cohort) or spelling.setdefault(one.cohort.lower(), one.cohort))
        )
        for student, one in waiting.items()
    }


def _unit(study: Study, newcomer: Newcomer) -> str:
    """What is randomised: a class, or a student in every letter case. Empty if a class is lacking."""
    if study.unit == "class":
        return newcomer.cohort or ""
    return newcomer.spellings[0] if newcomer.spellings else newcomer.student


def _units(study: Study, newcomers: list[Newcomer]) -> list[tuple[str, list[Newcomer]]]:
    """Students or classes in order of pretest, so that each block of a roster holds near equals."""
    units = defaultdict(list)
    for newcomer in newcomers:
        if unit := _unit(study, newcomer):
            units[unit].append(newcomer)

    def rank(unit: str) -> tuple[float, bytes]:
        pretests = [member.pretest for member in units[unit] if member.pretest is not None]
        return fmean(pretests or [-1]), study.draw(unit)

    return [(unit, units[unit]) for unit in sorted(units, key=rank)]


def _facts(newcomer: Newcomer) -> dict[str, Any]:
    return {"student": newcomer.student, "cohort": newcomer.cohort, "pretest": newcomer.pretest}
