"""Works out, in memory, the rows and answers that a batch of entries adds to its episodes."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import orjson

from preceptor.core.columns import CHOOSERS, LEVELS, NONE, POLICY
from preceptor.core.errors import Conflict, InvalidInput, PreceptorError, TooLarge
from preceptor.core.fold import advance, policy_inputs, sample, state_type
from preceptor.core.tracking.steps import problem_keys, skill_positions
from preceptor_service import clock
from preceptor_service.episodes import repeats
from preceptor_service.episodes.entries import Entry, EpisodeKey, fingerprint
from preceptor_service.episodes.log import Row
from preceptor_service.episodes.state import (
    Episode,
    Head,
    records,
    refold,
    replace_last_action,
    track,
    tracker_states,
)

LONGEST_EPISODE = 20_000
LONGEST_TOKEN_REPLAY = 500  # rows; a replay holds up other students, so a token cannot cause a long one
SHOWN = ("decision", "choice")

# A decision's answer, an event's status, or why either was refused.
Outcome = dict[str, Any] | str | PreceptorError
Turn = list[tuple[Entry, Episode]]


class Plan:
    """The episodes are changed in place. If `unsure` names any, load them from the log and plan again."""

    def __init__(self, episodes: Mapping[EpisodeKey, Episode], rng: np.random.Generator) -> None:
        self.episodes = episodes
        self.rows: list[Row] = []
        self.outcomes: dict[Entry, Outcome] = {}
        self.unsure: set[EpisodeKey] = set()
        self._rng = rng
        self._now = clock.now()
        self._marked = {(key, row.mark): row for key, episode in episodes.items() for row in episode.rows}
        self._cached_heads = {(key, one.head.mark) for key, one in episodes.items() if not one.checked}
        self._latest: dict[EpisodeKey, int] = {}  # the time that a token's next `at` has to follow

    def take(self, entries: Sequence[Entry]) -> None:
        """Each episode's entries go in order, and each turn takes the next one of many episodes together."""
        queues: defaultdict[EpisodeKey, deque[Entry]] = defaultdict(deque)
        for entry in entries:
            queues[entry.key].append(entry)
        waiting = list(queues.values())
        while waiting:
            # Other events go first, so that the decisions behind them share one run of the policy.
            ready = [queue for queue in waiting if queue[0].kind not in SHOWN] or waiting
            turns = defaultdict(list)
            for queue in ready:
                entry = queue.popleft()
                episode = self.episodes[entry.key]
                if self._is_new(entry, episode):
                    turns[episode.policy].append((entry, episode))
            for turn in turns.values():
                (self._show if turn[0][0].kind in SHOWN else self._note)(turn)
            waiting = [queue for queue in waiting if queue]

    def _is_new(self, entry: Entry, episode: Episode) -> bool:
        if (entry.key, entry.mark) in self._cached_heads:
            # A repeat; or, if the log has lost that row, one that would pass as its own predecessor.
            self._need_log(entry)
        elif (earlier := self._marked.get((entry.key, entry.mark))) and not repeats.restores_value(
            entry, episode.rows
        ):
            self.outcomes[entry] = self._repeat(entry, episode, earlier)
        elif episode.head.sequence >= (most := _most_rows(entry)):
            self._refuse(
                entry, TooLarge(f"this credential can fill an episode to {most} events; start another")
            )
        elif entry.kind == "decision" and not episode.policy.version:
            self.outcomes[entry] = Conflict(
                f"tutor {entry.key.tutor} has no live policy; add one with --live"
            )
        else:
            return True
        return False

    def _refuse(self, entry: Entry, error: PreceptorError) -> None:
        """A refusal writes nothing, so no constraint would reveal that it rested on a stale cache."""
        self.outcomes[entry] = error
        self._need_log(entry)

    def _need_log(self, entry: Entry) -> None:
        if not self.episodes[entry.key].checked:
            self.unsure.add(entry.key)

    def _note(self, turn: Turn) -> None:
        steps = []
        for entry, episode in turn:
            if (
                entry.key,
                entry.mark,
            ) in self._marked:  # it restores a value, so the earlier row has its mark
                row = self._append(
                    replace(entry, mark=fingerprint(f"{entry.mark}/{episode.head.mark}")),
                    episode,
                    entry.detail,
                )
            else:
                row = self._append(entry, episode, entry.detail)
            if "pretest" in entry.detail:
                episode.folded = b""  # the memory is folded again, as if the pretest had been known all along
            self.outcomes[entry] = "accepted"
            if entry.kind == "step":
                steps.append((episode, row, entry.detail))
        if steps:
            track(steps)

    def _show(self, turn: Turn) -> None:
        if not all(episode.folded for _, episode in turn) and not (turn := self._fold(turn)):
            return
        tutor, policy = turn[0][1].tutor, turn[0][1].policy
        states = np.frombuffer(
            b"".join([episode.folded for _, episode in turn]), state_type(policy.memory_size)
        )
        unders = states["problem_action"].tolist()
        spelled = [self._open_actions(*pair, under) for pair, under in zip(turn, unders, strict=True)]
        if not all(spelled):
            if remaining := [pair for pair, allowed in zip(turn, spelled, strict=True) if allowed]:
                self._show(remaining)
            return

        level = np.array([LEVELS.index(entry.level) for entry, _ in turn])
        packed = _features(turn, level)
        inputs = policy_inputs(tutor.unpack(packed), np.array([episode.pretest for _, episode in turn]))
        outlook = policy.step(states, inputs, level, np.array(list(map(tutor.mask, spelled))))
        if not np.isfinite(outlook.probabilities).all():
            raise PreceptorError(f"policy {policy.version} gave probabilities that are not numbers")
        actions, choosers = sample(outlook.probabilities, self._rng).tolist(), [POLICY] * len(turn)
        probabilities, clusters = outlook.probabilities.tolist(), outlook.clusters.tolist()
        for number, (entry, episode) in enumerate(turn):
            if entry.kind == "choice":
                actions[number], choosers[number] = (
                    tutor.position[entry.action],
                    CHOOSERS.index(entry.chosen_by),
                )
                self._append(entry, episode, {}, features=packed[number])
                self.outcomes[entry] = "accepted"
                continue
            chances, action = probabilities[number], actions[number]
            detail = {
                "probabilities": {name: chances[position] for name, position in tutor.at_level[entry.level]},
                "clusters": clusters[number],
            }
            if episode.study:
                detail["study"], episode.study = episode.study, None
            drawn = (tutor.actions[action], "policy", spelled[number], chances[action], policy.version)
            self.outcomes[entry] = _answer(
                self._append(entry, episode, detail, packed[number], drawn), detail
            )
            episode.pinned = True
        after = advance(states, outlook, np.array(actions), np.array(choosers))
        for (_, episode), folded in zip(turn, records(after), strict=True):
            episode.folded = folded

    def _fold(self, turn: Turn) -> Turn:
        """Replay the episodes whose memory a decision needs, and return the entries that have one.

        A choice needs none, so a run of corrections and choices costs one replay, at the next decision.
        """
        due = []
        for entry, episode in turn:
            if episode.folded:
                continue
            if entry.kind == "choice":
                (features,) = _features([(entry, episode)], np.array([LEVELS.index(entry.level)]))
                self._append(entry, episode, {}, features)
                self.outcomes[entry] = "accepted"
            elif episode.has_all_rows:
                due.append(episode)
            else:
                self.unsure.add(entry.key)
        if due:
            refold(due)
        return [(entry, episode) for entry, episode in turn if episode.folded]

    def _open_actions(self, entry: Entry, episode: Episode, under: int) -> str:
        """What is open, given the episode's last problem action; if nothing, the entry is refused."""
        tutor = episode.tutor
        if entry.kind == "choice":
            return entry.allowed or tutor.open_to_choice(entry.level, under, entry.action)
        permitted = tutor.permitted(entry.level, under)
        if entry.narrowing is not None:
            permitted = tutor.spell(entry.narrowing & tutor.mask(permitted))
        elif entry.allowed:
            return entry.allowed
        elif entry.level == "step" and under == NONE:
            message = (
                "this episode has no problem-level action yet; ask for one first, or send problem_action"
            )
            self._refuse(entry, InvalidInput(message, "problem_action"))
            return ""
        if not permitted:
            self._refuse(entry, InvalidInput(f"{tutor.actions[under]} leaves no step action open", "allowed"))
        return permitted

    def _repeat(self, entry: Entry, episode: Episode, earlier: Row) -> Outcome:
        if entry.kind not in SHOWN:
            return "duplicate"
        if earlier.level != entry.level or len({earlier.problem, entry.problem} - {None}) > 1:
            return Conflict("this request_id was already used for another level or problem", "request_id")
        corrections = (self._marked.get((entry.key, entry.correction_mark(token))) for token in (False, True))
        shown = next(filter(None, corrections), earlier)
        if entry.kind == "decision":
            return _answer(shown, orjson.loads(shown.detail) or _certain(episode, shown))
        if (shown.action, shown.chosen_by) == (entry.action, entry.chosen_by):
            return "duplicate"
        following = [row for row in episode.rows if row.sequence > earlier.sequence]
        return repeats.refuse_correction(entry, shown, following) or self._correct(
            entry, episode, shown, following
        )

    def _correct(self, entry: Entry, episode: Episode, shown: Row, following: list[Row]) -> Outcome:
        """Log that the student saw another action than `shown` has, and put the memory right."""
        entry = replace(entry, kind="correction", mark=entry.correction_mark(entry.by_token))
        entry.at, entry.problem = (
            (None if entry.by_token else entry.at) or shown.at,
            entry.problem or shown.problem,
        )
        if entry.allowed is None and episode.tutor.opens(shown.allowed or "", entry.action):
            entry.allowed = shown.allowed
        features = entry.features or shown.features
        only_last_action = (
            shown.kind == "decision"
            and (features, entry.allowed) == (shown.features, shown.allowed)
            and len(following) == episode.head.sequence - shown.sequence
            and not any(row.kind in SHOWN for row in following)
        )
        if entry.by_token and not only_last_action and episode.head.sequence > LONGEST_TOKEN_REPLAY:
            return Conflict(
                "in so long an episode, a token can correct only the last decision's action", "action"
            )
        row = self._append(entry, episode, {}, features)
        if only_last_action and episode.folded:
            replace_last_action(episode, row)
        else:
            episode.folded = b""
        return "accepted"

    def _append(
        self,
        entry: Entry,
        episode: Episode,
        detail: dict[str, Any],
        features: bytes | None = None,
        drawn: tuple[str, str, str, float, str] | None = None,
    ) -> Row:
        last = episode.head
        sequence, received_at = last.sequence + 1, max(self._now, last.received_at + 1)
        # Times rise from row to row though replicas' clocks differ, but they follow no clock that was wrong.
        if received_at > self._now + clock.SKEW:
            received_at = self._now
        at = entry.at or received_at
        if entry.by_token and entry.kind != "correction":
            # A token's date is believed only between the episode's last row and now, as after an outage.
            if not self._latest.get(entry.key, last.received_at or received_at) < at <= received_at:
                at = received_at
            self._latest[entry.key] = at
        elif entry.by_token:
            self._latest.setdefault(entry.key, last.received_at)
        episode.head = Head(sequence, entry.mark, received_at)
        row = Row._make(
            (
                *entry.key,
                *(sequence, last.mark if sequence else None, entry.mark, entry.request, entry.kind),
                *(at, received_at, entry.cohort, entry.level, entry.problem),
                *(drawn or (entry.action, entry.chosen_by, entry.allowed, entry.probability, None)),
                *(features, orjson.dumps(detail).decode(), entry.by_token, entry.claimed_cohort),
            )
        )
        episode.rows.append(row)
        self.rows.append(row)
        self._marked[entry.key, entry.mark] = row
        return row


def _most_rows(entry: Entry) -> float:
    """The length of episode at which an entry is refused. A token cannot use up its backend's room."""
    if entry.by_token:
        return LONGEST_EPISODE // 2
    return np.inf if entry.kind in ("test", "end") else LONGEST_EPISODE


def _features(turn: Turn, level: np.ndarray) -> list[bytes | None]:
    """Each entry's own features, or else the tracked ones as they stand now."""
    given, tutor = [entry.features for entry, _ in turn], turn[0][1].tutor
    if tutor.tracker is None or all(given):
        return given
    problems = problem_keys([entry.problem for entry, _ in turn])
    skills = skill_positions(tutor.definition, [entry.skills for entry, _ in turn])
    tracked = tutor.tracker.read(tracker_states([episode for _, episode in turn]), level, problems, skills)
    return [own or read for own, read in zip(given, records(tracked.astype("<f8")), strict=True)]


def _answer(row: Row, detail: dict[str, Any]) -> dict[str, Any]:
    probabilities = detail["probabilities"]
    return {
        "action": row.action,
        "probability": probabilities[row.action],
        "probabilities": probabilities,
        "clusters": detail["clusters"],
        "policy": row.policy,
    }


def _certain(episode: Episode, choice: Row) -> dict[str, Any]:
    names = [name for name, _ in episode.tutor.at_level[choice.level]]
    return {"probabilities": {name: float(name == choice.action) for name in names}, "clusters": []}
