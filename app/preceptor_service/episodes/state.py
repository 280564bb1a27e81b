"""An episode between requests: what the cache holds, and how it is rebuilt from the log."""

import math
import struct
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import orjson

from preceptor.core.columns import CHOOSERS, LEVELS
from preceptor.core.fold import Decisions, advance, initial_states, policy_inputs, replay, state_type
from preceptor.core.policy import PolicyOutput
from preceptor.core.runtime import BundlePolicy
from preceptor.core.tracking.steps import make_steps
from preceptor_service.clock import SECOND
from preceptor_service.episodes import history
from preceptor_service.episodes.log import Row
from preceptor_service.tutors.registered import RegisteredTutor

HEADER = struct.Struct("<iqq?dqBI")


class Head(NamedTuple):
    """An episode's last row in the log."""

    sequence: int = -1
    mark: int = 0
    received_at: int = 0


def head_of(rows: Sequence[Row]) -> Head:
    return Head(rows[-1].sequence, rows[-1].mark, rows[-1].received_at) if rows else Head()


@dataclass(slots=True)
class Episode:
    tutor: RegisteredTutor
    policy: BundlePolicy
    head: Head
    pinned: bool  # whether the policy has made a decision here, and so keeps the episode
    folded: bytes  # the fold's record; empty if the log must be replayed before the next decision
    tracked: bytes  # the tracker's record
    pretest: float = math.nan  # as of the fold's record
    roster_revision: int = -1  # in a study, the config's revision when its roster was read for a pretest
    # What the present batch has added; and if `checked` against the log, at least the rows that it repeats.
    rows: list[Row] = field(default_factory=list)
    checked: bool = False
    study: str | None = None  # for the first decision to record

    def copy(self) -> "Episode":
        state = (self.tutor, self.policy, self.head, self.pinned, self.folded, self.tracked)
        return Episode(*state, self.pretest, self.roster_revision, self.rows.copy(), self.checked, self.study)

    @property
    def has_all_rows(self) -> bool:
        return len(self.rows) > self.head.sequence

    def to_bytes(self) -> bytes:
        version = self.policy.version.encode()
        header = HEADER.pack(
            *self.head, self.pinned, self.pretest, self.roster_revision, len(version), len(self.folded)
        )
        return b"".join((header, version, self.folded, self.tracked))


def from_bytes(packed: bytes) -> tuple[str, Head, bool, bytes, bytes, float, int]:
    """The policy's version, and the fields of `Episode` that follow the policy."""
    sequence, mark, received_at, pinned, pretest, revision, version_size, folded_size = HEADER.unpack_from(
        packed
    )
    start = HEADER.size + version_size
    end = start + folded_size
    version = packed[HEADER.size : start].decode()
    return (
        version,
        Head(sequence, mark, received_at),
        pinned,
        packed[start:end],
        packed[end:],
        pretest,
        revision,
    )


def rebuild(logs: Sequence[tuple[RegisteredTutor, BundlePolicy, list[Row], float]]) -> list[Episode]:
    """Replay each episode from its rows. The number is its roster's pretest, which a logged one overrules."""
    episodes = []
    for tutor, policy, rows, pretest in logs:
        tracked = tutor.tracker.initial_states(1).tobytes() if tutor.tracker else b""
        pinned = history.last_policy(rows) == policy.version
        episodes.append(
            Episode(tutor, policy, head_of(rows), pinned, b"", tracked, pretest, rows=rows, checked=True)
        )
    for group in by_policy(episodes):
        refold(group)
        steps = [[(episode, row) for row in episode.rows if row.kind == "step"] for episode in group]
        for turn in zip_longest(*steps):
            track([(episode, row, orjson.loads(row.detail)) for episode, row in filter(None, turn)])
    return episodes


def by_policy(episodes: Sequence[Episode]) -> list[list[Episode]]:
    groups = defaultdict(list)
    for episode in episodes:
        groups[episode.policy].append(episode)
    return list(groups.values())


def refold(episodes: Sequence[Episode]) -> None:
    """Fold the whole of these episodes afresh. They share a policy."""
    tutor, policy = episodes[0].tutor, episodes[0].policy
    shown = [history.shown(episode.rows) for episode in episodes]
    for episode in episodes:
        tests = (row for row in episode.rows if row.kind == "test")
        episode.pretest = history.reported(tests)[None].get("pretest", episode.pretest)
    states = initial_states(policy, len(episodes))
    if rows := [row for own in shown for row in own]:
        numbers = np.repeat(np.arange(len(episodes)), [len(own) for own in shown])
        pretests = np.array([episode.pretest for episode in episodes])
        decisions = Decisions(
            episode=numbers,
            inputs=policy_inputs(tutor.unpack([row.features for row in rows]), pretests[numbers]),
            level=np.array([LEVELS.index(row.level) for row in rows]),
            allowed=np.array(
                [tutor.mask(spelled) for own in shown for spelled in history.open_actions(tutor, own)]
            ),
            action=np.array([tutor.position[row.action] for row in rows]),
            chooser=np.array([CHOOSERS.index(row.chosen_by) for row in rows]),
        )
        states = replay(policy, decisions, len(episodes)).states
    for episode, folded in zip(episodes, records(states), strict=True):
        episode.folded = folded


def replace_last_action(episode: Episode, correction: Row) -> None:
    """Fold in a correction that changes only the last action, which the memory has not taken in yet."""
    tutor = episode.tutor
    states = np.frombuffer(episode.folded, state_type(episode.policy.memory_size))
    level, allowed = np.array([LEVELS.index(correction.level)]), tutor.mask(correction.allowed)[None]
    outlook = PolicyOutput(np.empty(0), states["memory"], np.empty(0), level, allowed)
    action, chooser = tutor.position[correction.action], CHOOSERS.index(correction.chosen_by)
    episode.folded = advance(states, outlook, np.array([action]), np.array([chooser])).tobytes()


def track(steps: Sequence[tuple[Episode, Row, dict[str, Any]]]) -> None:
    """Add a step, with its detail, to each episode's tracked features. They share a tutor."""
    episodes, rows, details = zip(*steps, strict=True)
    tutor = episodes[0].tutor
    states = tracker_states(episodes)
    skills, correct, hints, seconds = (
        [d[name] for d in details] for name in ("skills", "correct", "hints", "seconds")
    )
    problems, elicit = [row.problem for row in rows], [row.action == "elicit" for row in rows]
    at = [row.at / SECOND for row in rows]
    tutor.tracker.update(
        states, make_steps(tutor.definition, problems, skills, elicit, correct, hints, seconds, at)
    )
    for episode, tracked in zip(episodes, records(states), strict=True):
        episode.tracked = tracked


def tracker_states(episodes: Sequence[Episode]) -> np.ndarray:
    tracker = episodes[0].tutor.tracker
    assert tracker is not None
    return np.frombuffer(bytearray().join([episode.tracked for episode in episodes]), tracker.state_type)


def records(array: np.ndarray) -> list[bytes]:
    """The bytes of each row."""
    whole, size = array.tobytes(), array.nbytes // len(array)
    return [whole[number * size : (number + 1) * size] for number in range(len(array))]
