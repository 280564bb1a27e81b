"""Feature drift of each live policy. It is read from the log, so every worker reports the same."""

from sqlalchemy import Connection, select

from preceptor.core.columns import ALLOWED_SEPARATOR
from preceptor_service.config.cache import ConfigCache
from preceptor_service.storage.database import Database
from preceptor_service.storage.schema import events

RECENT = 2000
# Below either of these, chance alone looks like drift.
FEWEST_DECISIONS, FEWEST_STUDENTS = 200, 30


async def feature_drift(config: ConfigCache, database: Database, name: str) -> dict[str, float]:
    """Return the drift of each of the live policy's inputs; none for a rule, or with too few decisions."""
    policy = await config.policy(name, config.version_for(name))
    if policy.profile is None:
        return {}
    recent = await database.with_timeout(_recent_features, name)
    if len(recent) < FEWEST_DECISIONS or len({student for student, _ in recent}) < FEWEST_STUDENTS:
        return {}
    tutor = config.tutors[name]
    columns = [tutor.features.index(feature) for feature in policy.features]
    distances = policy.profile.drift(tutor.unpack([packed for _, packed in recent])[:, columns])
    return dict(zip(policy.features, distances.tolist(), strict=True))


def _recent_features(connection: Connection, tutor: str) -> list[tuple[str, bytes | None]]:
    """Read the latest decisions that had several allowed actions, as those in the training profile did."""
    query = select(events.c.student, events.c.features, events.c.allowed).where(
        events.c.tutor == tutor, events.c.kind == "decision"
    )
    rows = connection.execute(query.order_by(events.c.received_at.desc()).limit(RECENT))
    return [(student, features) for student, features, allowed in rows if ALLOWED_SEPARATOR in allowed]
