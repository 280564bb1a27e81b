"""Stored times are microseconds since 1970 in UTC: the same in every database and time zone."""

import time
from datetime import UTC, datetime, timedelta

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SECOND = 1_000_000
SKEW = 10 * SECOND  # the most by which working clocks differ; a time that is further ahead is wrong


def now() -> int:
    return time.time_ns() // 1000


def to_microseconds(moment: datetime) -> int:
    """A time that names no zone is read as UTC, never as the server's own."""
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1)


def to_datetime(microseconds: int) -> datetime:
    return EPOCH + timedelta(microseconds=microseconds)
