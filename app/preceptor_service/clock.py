"""Times as they are stored: whole microseconds since 1970 in UTC, in every database and time zone."""

import time
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import BeforeValidator

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SECOND = 1_000_000
SKEW = 10 * SECOND  # the most by which working clocks differ; a time that is further ahead is wrong


def now() -> int:
    return time.time_ns() // 1000


def to_microseconds(moment: datetime) -> int:
    """Convert a time for storage. One that names no zone is read as UTC, never as the server's zone."""
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1)


def to_datetime(microseconds: int) -> datetime:
    return EPOCH + timedelta(microseconds=microseconds)


# A model's field that can be filled straight from a stored time.
StoredTime = Annotated[datetime, BeforeValidator(lambda at: to_datetime(at) if isinstance(at, int) else at)]
