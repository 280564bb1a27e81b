"""Reads the append-only log, which is the only source of truth about episodes."""

from collections.abc import Collection, Iterable, Sequence
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import JSON, Connection, Executable, Select, and_, bindparam, cast, column, func, select

from preceptor_service.storage.schema import erasures, events


class EpisodeKey(NamedTuple):
    tutor: str
    student: str
    episode: str


class Row(NamedTuple):
    """A row of the `events` table, in which `idempotency_key` is stored as `mark`."""

    tutor: str
    student: str
    episode: str
    sequence: int
    previous: int | None  # the idempotency key of the row before
    idempotency_key: int
    request: int | None
    kind: str  # one of ACTIONS or REPORTS, or "step"
    at: int
    received_at: int
    cohort: str | None
    level: Any
    problem: str | None
    action: Any
    chosen_by: Any
    allowed: str | None
    probability: float | None
    policy: str | None
    features: bytes | None
    detail: str
    by_token: bool = False
    claimed_cohort: str | None = None


COLUMNS = [events.c["mark" if name == "idempotency_key" else name] for name in Row._fields]
Logs = dict[EpisodeKey, list[Row]]
ACTIONS = ("decision", "choice", "correction")  # a correction replaces an earlier row of its request
REPORTS = ("result", "test", "end")  # these kinds neither need an episode's state nor change it
KEY, PLACE, STUDENT_AND_KEY = EpisodeKey._fields, Row._fields[:4], ("student", "mark")
FOLLOWING_ROWS = 50  # how many rows after a decision are searched for a sign that it was shown
ERASED = select(erasures.c.student).where(erasures.c.student.in_(bindparam("students", expanding=True)))
JSON_ELEMENTS = {"sqlite": func.json_each, "postgresql": func.json_array_elements}


def episodes_of(tutor: str) -> Select[str, str]:
    """Return a query for the student and episode of each first row."""
    return select(events.c.student, events.c.episode).where(events.c.tutor == tutor, events.c.sequence == 0)


def read(connection: Connection, keys: Collection[EpisodeKey]) -> Logs:
    """Return each episode's rows in commit order. An erased student's episodes are left out."""
    return _as_logs(connection, keys, _find(connection, KEY, keys))


def read_excerpts(
    connection: Connection,
    keys: Collection[EpisodeKey],
    idempotency_keys: Collection[tuple[str, int]],
    choices: Collection[int] = (),
    requests: Collection[tuple[Any, ...]] = (),
) -> Logs:
    """Like `read`, but return only each episode's last row, and the rows with these students' keys.

    It also returns the rows that `admission` needs to judge a repeat: an undated report's other values, the
    rows after a decision whose request is among `choices`, and every row of these episodes' `requests`.
    """
    last, repeated = (
        _find(connection, KEY, keys, last=True),
        _find(connection, STUDENT_AND_KEY, idempotency_keys),
    )
    earlier = set(repeated) - set(last)
    undated = [row for row in earlier if row.kind in REPORTS and row.at == row.received_at]
    disputed = [row for row in earlier if row.policy and row.request in choices]
    requests = {*requests, *((*key_of(row), row.request or 0) for row in undated)}
    places = {(*key_of(row), row.sequence + 1 + n) for row in disputed for n in range(FOLLOWING_ROWS)}
    context = _find(connection, (*KEY, "request"), requests) + _find(connection, PLACE, places)
    return _as_logs(connection, keys, {*last, *repeated, *context})


def find_clashes(connection: Connection, rows: Sequence[Row]) -> set[EpisodeKey]:
    """Return the episodes in which these rows' sequence numbers or idempotency keys are already taken."""
    by_place = _find(connection, PLACE, [row[:4] for row in rows])
    by_key = _find(connection, STUDENT_AND_KEY, [(row.student, row.idempotency_key) for row in rows])
    return set(map(key_of, by_place + by_key))


def with_rising_times(rows: Iterable[Row]) -> list[Row]:
    """Return an episode's rows, with any time from a fast clock moved back to before the next row's."""
    rows = list(rows)
    for number in reversed(range(len(rows) - 1)):
        row, latest = rows[number], rows[number + 1].received_at - 1
        if row.received_at > latest:
            rows[number] = row._replace(
                received_at=latest, at=latest if row.at == row.received_at else row.at
            )
    return rows


def _as_logs(connection: Connection, keys: Collection[EpisodeKey], rows: Iterable[Row]) -> Logs:
    erased = set(connection.scalars(ERASED, {"students": [key.student for key in keys]}))
    found = {key: with_rising_times(own) for key, own in groupby(sorted(rows), itemgetter(0, 1, 2))}
    return {key: found.get(key, []) for key in keys if key.student not in erased}


def _find(
    connection: Connection, names: tuple[str, ...], wanted: Collection[tuple[Any, ...]], last: bool = False
) -> list[Row]:
    """Return the rows whose columns of these names hold one of the wanted tuples."""
    if not wanted:
        return []
    query = _lookup_query(connection.dialect.name, names, last)
    found = connection.execute(query, {"wanted": list(wanted), "count": len(wanted)})
    return list(map(Row._make, found.all()))


@cache
def _lookup_query(dialect: str, names: tuple[str, ...], last: bool) -> Executable:
    """Return a join to a JSON list of tuples, which takes one index look-up for each.

    Given `IN` lists, Postgres reads all of a tutor that its statistics do not know yet.
    """
    listed = JSON_ELEMENTS[dialect](bindparam("wanted", type_=JSON)).table_valued(column("value", JSON))
    each = select(listed).limit(bindparam("count")).subquery()  # or the planner would assume a hundred
    values: dict[str, Any] = {
        name: cast(each.c.value[number].as_string(), type(events.c[name].type))
        for number, name in enumerate(names)
    }
    if last:
        other = events.alias()
        own = select(func.max(other.c.sequence)).where(*(other.c[name] == values[name] for name in names))
        values["sequence"] = own.scalar_subquery()
    columns = {**events.c, "request": func.coalesce(events.c.request, 0)}  # tests and ends have none
    same = and_(*(columns[name] == value for name, value in values.items()))
    return select(*COLUMNS).select_from(each).join(events, same)


def key_of(row: Row) -> EpisodeKey:
    return EpisodeKey(row.tutor, row.student, row.episode)


def as_columns(row: Row) -> dict[str, Any]:
    return {stored.name: value for stored, value in zip(COLUMNS, row, strict=True)}
