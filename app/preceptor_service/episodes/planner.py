"""Works out, in memory, the rows and answers that a batch of entries adds to its episodes."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from preceptor.core.columns import LEVELS
from preceptor.core.errors import PreceptorError
from preceptor_service.episodes import timeline
from preceptor_service.episodes.admission import admit, changes_only_last_action
from preceptor_service.episodes.deciding import Group, current_features, decision_answer, take_actions
from preceptor_service.episodes.entries import Entry, Outcome
from preceptor_service.episodes.log import EpisodeKey, Row
from preceptor_service.episodes.replaying import replace_last_action, replay_episodes, track_steps
from preceptor_service.episodes.state import EpisodeState

NEW_ACTIONS = ("decision", "choice")


class BatchPlan:
    """Applies entries to copies of their episodes' states.

    The plan is void if `needs_log` names any episode: load those from the log, and make a new plan.
    """

    def __init__(self, states: Mapping[EpisodeKey, EpisodeState], rng: np.random.Generator) -> None:
        self._before, self._rng = states, rng
        self.states = {key: state.copy() for key, state in states.items()}
        self.outcomes: dict[Entry, Outcome] = {}
        self.needs_log: set[EpisodeKey] = set()

    def apply(self, entries: Sequence[Entry]) -> None:
        for entries_of_round in _rounds(entries):
            groups, sent = defaultdict(list), {}
            for entry in entries_of_round:
                state, before = self.states[entry.key], self._before[entry.key]
                if not before.verified and entry.idempotency_key == before.last.idempotency_key:
                    # This repeats the cached last row. If the log lacks that row, the new row's `previous`
                    # would refer to itself, and no constraint would catch the stale cache.
                    self.needs_log.add(entry.key)
                elif isinstance(admitted := admit(entry, state), Entry):
                    groups[state.policy, admitted.kind in NEW_ACTIONS].append((admitted, state))
                    sent[admitted] = entry
                else:
                    self._set_outcome(entry, admitted)
            for (_, are_actions), group in groups.items():
                outcomes = self._apply_actions(group) if are_actions else _apply_events(group)
                for admitted, outcome in outcomes.items():
                    self._set_outcome(sent[admitted], outcome)

    def new_rows(self) -> list[Row]:
        return [
            row
            for key, state in self.states.items()
            for row in state.rows.values()
            if row.idempotency_key not in self._before[key].rows
        ]

    def _set_outcome(self, entry: Entry, outcome: Outcome) -> None:
        self.outcomes[entry] = outcome
        # A refusal writes nothing, so no constraint would reveal that it rested on a stale cache.
        if isinstance(outcome, PreceptorError) and not self.states[entry.key].verified:
            self.needs_log.add(entry.key)

    def _apply_actions(self, group: Group) -> dict[Entry, Outcome]:
        """Replay the episodes whose state is needed and missing, and then take their actions."""
        outcomes: dict[Entry, Outcome] = {}
        ready, stale = [], []
        for entry, state in group:
            if not (state.needs_replay or entry.replaces):
                ready.append((entry, state))
            elif entry.kind == "choice" and not state.lacks_tracker_state:
                # Logging a choice needs no policy state, so the replay is put off until the next decision.
                (features,) = current_features([(entry, state)], np.array([LEVELS.index(entry.level)]))
                state.append(entry, features, {})
                outcomes[entry] = "accepted"
            elif state.has_all_rows:
                stale.append((entry, state))
            else:
                self.needs_log.add(entry.key)
        if stale:
            replay_episodes([state for _, state in stale], [entry.request for entry, _ in stale])
        if ready or stale:
            outcomes |= take_actions(ready + stale, self._rng)
        for entry, state in stale:
            if entry.replaces and isinstance(outcomes[entry], PreceptorError):
                # The replay left out the action to be replaced, but the replacement was refused.
                state.policy_state = b""
        return outcomes


def _rounds(entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    """Yield the next entry of many episodes at a time, so that each episode's entries stay in order."""
    by_episode: defaultdict[EpisodeKey, deque[Entry]] = defaultdict(deque)
    for entry in entries:
        by_episode[entry.key].append(entry)
    queues = list(by_episode.values())
    while queues:
        # Other events go first, so that the decisions behind them share one run of the policy.
        ready = [queue for queue in queues if queue[0].kind not in NEW_ACTIONS] or queues
        yield [queue.popleft() for queue in ready]
        queues = [queue for queue in queues if queue]


def _apply_events(group: Group) -> dict[Entry, Outcome]:
    """Log steps, reports and corrections, and update or drop the part of the state that each one changes."""
    outcomes: dict[Entry, Outcome] = {}
    steps = []
    for entry, state in group:
        is_last_action = entry.kind == "correction" and changes_only_last_action(entry, state)
        row = state.append(entry, entry.features, entry.detail)
        # Only the correction that confirms a token's draw has a policy, and it answers a `/decide`.
        outcomes[entry] = decision_answer(row, entry.detail) if entry.policy else "accepted"
        if entry.kind == "step":
            if entry.replaces:
                state.tracker_state = b""
            elif state.tracker_state:
                steps.append((state, row))
        elif is_last_action and state.policy_state:
            replace_last_action(state, row)
        elif entry.kind == "correction" or "pretest" in entry.detail:
            state.policy_state = b""  # the replay takes a late pretest as known all along
        elif not state.finished_at and entry.kind != "result":
            state.finished_at = timeline.finished_at([row])
    if steps:
        track_steps(steps)
    return outcomes
