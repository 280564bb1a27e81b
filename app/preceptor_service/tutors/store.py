"""Registers tutors. A tutor may gain features and change its reward range, and may change in no other way."""

from sqlalchemy import Connection, insert, select, update

from preceptor.core.errors import Conflict, NotFound, some
from preceptor.core.tutor import Tutor
from preceptor_service import clock
from preceptor_service.storage import audit
from preceptor_service.storage.schema import tutors
from preceptor_service.tutors.registered import RegisteredTutor


def read_tutors(connection: Connection) -> dict[str, RegisteredTutor]:
    rows = connection.execute(select(tutors).order_by(tutors.c.name))
    return {
        row.name: RegisteredTutor(Tutor.model_validate(row.definition), row.first_features) for row in rows
    }


def read_tutor(connection: Connection, name: str) -> RegisteredTutor:
    if tutor := read_tutors(connection).get(name):
        return tutor
    raise unknown_tutor(name)


def unknown_tutor(name: str) -> NotFound:
    return NotFound(f"there is no tutor {name}; `preceptor tutor add` or `policy add` registers one", "tutor")


def add_tutor(connection: Connection, actor: str, tutor: Tutor) -> str:
    """Register or update a tutor, and return a sentence that says what happened."""
    audit.begin_change(connection)
    registered = read_tutors(connection).get(tutor.name)
    if registered is None:
        definition = tutor.model_dump(mode="json")
        connection.execute(
            insert(tutors).values(name=tutor.name, definition=definition, first_features=len(tutor.features))
        )
        audit.record(connection, actor, "tutor add", tutor=tutor.name)
        return f"Registered tutor {tutor.name}, with {len(tutor.features)} features"

    old = registered.definition
    changed = [
        field for field in ("reward", "actions", "skills") if getattr(old, field) != getattr(tutor, field)
    ]
    if lost := [name for name in old.features if name not in tutor.features]:
        changed.append(f"features (it would lose {some(lost)})")
    if changed:
        raise Conflict(
            f"tutor {tutor.name} is registered with other {', '.join(changed)}; "
            "it may only gain features or change its reward_range, and any other change needs a new name"
        )
    gained = [name for name in tutor.features if name not in old.features]
    changes = [f"gained {some(gained)}"] if gained else []
    if (bounds := tutor.reward_range) != old.reward_range:
        changes.append(f"now has reward_range {list(bounds)}" if bounds else "now has no reward_range")
    if not changes:
        return f"Tutor {tutor.name} is already registered"
    # New features go last, whatever the file's order, because the log stores values by position.
    definition = old.model_dump(mode="json") | {"features": [*old.features, *gained], "reward_range": bounds}
    own = update(tutors).where(tutors.c.name == tutor.name)
    connection.execute(own.values(definition=definition, changed_at=clock.now()))
    audit.record(connection, actor, "tutor add", tutor=tutor.name, gained=gained, reward_range=bounds)
    return f"Tutor {tutor.name} {', and '.join(changes)}"
