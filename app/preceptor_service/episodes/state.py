"""The state of an episode between requests, and the bytes that the cache holds of it."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import orjson

from preceptor.core.runtime import BundlePolicy
from preceptor_service import clock
from preceptor_service.episodes.entries import Entry
from preceptor_service.episodes.log import Row
from preceptor_service.tutors.registered import RegisteredTutor

HEADER = struct.Struct("<iqq?dqqBI")


class LastRow(NamedTuple):
    """What identifies an episode's last row in the log. The defaults stand for an empty episode."""

    sequence: int = -1
    idempotency_key: int = 0
    received_at: int = 0

    @classmethod
    def of(cls, rows: Sequence[Row]) -> Self:
        return cls(rows[-1].sequence, rows[-1].idempotency_key, rows[-1].received_at) if rows else cls()


class Draw(NamedTuple):
    """An action that a policy sampled, as the columns of its row."""

    action: str
    chosen_by: str
    allowed: str
    probability: float
    policy: str


@dataclass(slots=True)
class EpisodeState:
    """All that the next decision needs to know of an episode's rows."""

    tutor: RegisteredTutor
    policy: BundlePolicy
    last: LastRow
    pinned: bool = False  # whether this policy version has decided here, and so serves the episode to its end
    # Each of the next two holds the bytes of a NumPy record, or is empty until the log is replayed.
    policy_state: bytes = b""
    tracker_state: bytes = b""
    pretest: float = math.nan  # the one that `policy_state` was computed with
    roster_revision: int = -1  # in a study, the configuration's revision when its roster was read
    finished_at: int = 0  # when the backend finished the episode, if it has

    # The fields from here on are not cached.
    rows: dict[int, Row] = field(default_factory=dict)  # those read or added, by idempotency key
    # Whether `last` was checked against the log. If so, `rows` holds every row that the batch duplicates.
    verified: bool = False
    study: str | None = None  # the study that the next decision enrols the episode in

    @property
    def has_all_rows(self) -> bool:
        return len(self.rows) > self.last.sequence

    @property
    def needs_replay(self) -> bool:
        return not self.policy_state or self.lacks_tracker_state

    @property
    def lacks_tracker_state(self) -> bool:
        return not self.tracker_state and self.tutor.tracker is not None

    def copy(self) -> "EpisodeState":
        """Return a copy that a plan may change. `dataclasses.replace` would take five times as long."""
        cached = (self.last, self.pinned, self.policy_state, self.tracker_state, self.pretest)
        rest = (self.roster_revision, self.finished_at, self.rows.copy(), self.verified, self.study)
        return EpisodeState(self.tutor, self.policy, *cached, *rest)

    def verify(self, rows: Sequence[Row]) -> Self:
        """Attach rows read from the log, whose last one is `self.last`, and mark the state as verified."""
        self.rows, self.verified = {row.idempotency_key: row for row in rows}, True
        return self

    def rows_after(self, earlier: Row) -> list[Row]:
        return [row for row in self.rows.values() if row.sequence > earlier.sequence]

    def append(
        self, entry: Entry, features: bytes | None, detail: dict[str, Any], draw: Draw | None = None
    ) -> Row:
        """Add the row for an entry. The caller updates the policy's and the tracker's state."""
        last, now = self.last, clock.now()
        # Times increase within an episode, despite clock skew between replicas. A previous time that is more
        # than SKEW in the future came from a wrong clock, and is ignored.
        received_at = last.received_at + 1 if now <= last.received_at < now + clock.SKEW else now
        sequence, key = last.sequence + 1, entry.idempotency_key
        row = Row._make(
            (
                *entry.key,
                *(sequence, last.idempotency_key if sequence else None, key, entry.request, entry.kind),
                *(entry.happened_at(received_at), received_at, entry.cohort, entry.level, entry.problem),
                *(draw or (entry.action, entry.chosen_by, entry.allowed, entry.probability, entry.policy)),
                *(features, orjson.dumps(detail).decode(), entry.by_token, entry.claimed_cohort),
            )
        )
        self.last, self.rows[key] = LastRow(sequence, key, received_at), row
        return row

    def pack(self) -> bytes:
        version = self.policy.version.encode()
        numbers = (*self.last, self.pinned, self.pretest, self.roster_revision, self.finished_at)
        header = HEADER.pack(*numbers, len(version), len(self.policy_state))
        return b"".join((header, version, self.policy_state, self.tracker_state))


def unpack_state(packed: bytes) -> tuple[str, tuple[Any, ...]]:
    """Return the policy's version, and the cached fields of `EpisodeState` that follow the policy."""
    sequence, key, received_at, pinned, *numbers, version_size, state_size = HEADER.unpack_from(packed)
    start = HEADER.size + version_size
    end = start + state_size
    fields = (LastRow(sequence, key, received_at), pinned, packed[start:end], packed[end:], *numbers)
    return packed[HEADER.size : start].decode(), fields
