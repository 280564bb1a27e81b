"""Computes the policy's and the tracker's state of episodes from their rows, for many episodes at once."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import orjson

from preceptor.core.columns import CHOOSERS, LEVELS
from preceptor.core.fold import Decisions, advance, initial_states, policy_inputs, replay, state_type
from preceptor.core.policy import PolicyOutput
from preceptor.core.tracking.steps import make_steps
from preceptor_service.clock import SECOND
from preceptor_service.episodes import timeline
from preceptor_service.episodes.entries import STEP_DETAILS
from preceptor_service.episodes.log import Row
from preceptor_service.episodes.state import EpisodeState

LONG_REPLAY = 200  # rows


async def in_thread_if_long(states: Iterable[EpisodeState], work: Callable[..., None], *args: Any) -> None:
    """Do work that may replay these episodes, in a thread if it could hold up the event loop."""
    if max((len(state.rows) for state in states), default=0) > LONG_REPLAY:
        await asyncio.to_thread(work, *args)
    else:
        work(*args)


def replay_episodes(states: Sequence[EpisodeState], left_out: Sequence[int | None] = ()) -> None:
    """Compute what these states lack. They share a policy, and have all their rows.

    `left_out` may give a request for each episode whose action is ignored, as it is about to be replaced.
    """
    tutor, policy = states[0].tutor, states[0].policy
    taken = [
        [row for row in timeline.actions_taken(state.rows.values()) if row.request != request]
        for state, request in zip_longest(states, left_out)
    ]
    for state in states:
        tests = (row for row in state.rows.values() if row.kind == "test")
        state.pretest = timeline.reported_values(tests)[None].get("pretest", state.pretest)
    final = initial_states(policy, len(states))
    if rows := [row for own in taken for row in own]:
        episode = np.repeat(np.arange(len(states)), [len(own) for own in taken])
        pretests = np.array([state.pretest for state in states])
        allowed = [names for own in taken for names in timeline.allowed_actions(tutor, own)]
        decisions = Decisions(
            episode=episode,
            inputs=policy_inputs(tutor.unpack([row.features for row in rows]), pretests[episode]),
            level=np.array([LEVELS.index(row.level) for row in rows]),
            allowed=np.array(list(map(tutor.mask, allowed))),
            action=np.array([tutor.position[row.action] for row in rows]),
            chooser=np.array([CHOOSERS.index(row.chosen_by) for row in rows]),
        )
        final = replay(policy, decisions, len(states)).states
    for state, record in zip(states, to_records(final), strict=True):
        state.policy_state = record

    steps = []
    for state in states:
        if tutor.tracker and not state.tracker_state:
            state.tracker_state = tutor.tracker.initial_states(1).tobytes()
            steps.append([(state, row) for row in timeline.steps_taken(state.rows.values())])
    for together in zip_longest(*steps):
        track_steps(list(filter(None, together)))


def replace_last_action(state: EpisodeState, correction: Row) -> None:
    """Apply a correction that changes only the last action, which the policy's memory has not taken in."""
    tutor = state.tutor
    before = np.frombuffer(state.policy_state, state_type(state.policy.memory_size))
    level, allowed = np.array([LEVELS.index(correction.level)]), tutor.mask(correction.allowed)[None]
    output = PolicyOutput(np.empty(0), before["memory"], np.empty(0), level, allowed)
    action, chooser = tutor.position[correction.action], CHOOSERS.index(correction.chosen_by)
    state.policy_state = advance(before, output, np.array([action]), np.array([chooser])).tobytes()


def track_steps(steps: Sequence[tuple[EpisodeState, Row]]) -> None:
    """Add one step to the tracker's state of each episode. They share a tutor."""
    states, rows = zip(*steps, strict=True)
    tutor, trackers = states[0].tutor, tracker_states(states)
    details = [orjson.loads(row.detail) for row in rows]
    skills, correct, hints, seconds = ([detail[name] for detail in details] for name in STEP_DETAILS)
    problems, elicit = [row.problem for row in rows], [row.action == "elicit" for row in rows]
    at = [row.at / SECOND for row in rows]
    tutor.tracker.update(
        trackers, make_steps(tutor.definition, problems, skills, elicit, correct, hints, seconds, at)
    )
    for state, record in zip(states, to_records(trackers), strict=True):
        state.tracker_state = record


def tracker_states(states: Sequence[EpisodeState]) -> np.ndarray:
    tracker = states[0].tutor.tracker
    assert tracker is not None
    return np.frombuffer(bytearray().join([state.tracker_state for state in states]), tracker.state_type)


def to_records(array: np.ndarray) -> list[bytes]:
    """Return the bytes of each row of an array."""
    whole, size = array.tobytes(), array.nbytes // len(array)
    return [whole[number * size : (number + 1) * size] for number in range(len(array))]
