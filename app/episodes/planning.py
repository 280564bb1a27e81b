"""Works out, in memory, the rows and answers that a batch of entries adds to its episodes."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import orjson

from app import clock
from app.columns import CHOOSERS, LEVELS, NONE, POLICY
from app.episodes.entries import Entry, EpisodeKey
from app.episodes.fold import advance, consider, policy_inputs, sample, state_type
from app.episodes.log import Row
from app.episodes.state import Episode, Head, by_policy, records, refold, track, tracker_states
from app.errors import Conflict, InvalidInput, PreceptorError, TooLarge
from app.tracking.steps import problem_keys, skill_positions

LONGEST_EPISODE = 20_000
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
        self._corrected: set[EpisodeKey] = set()
        self._rng = rng
        self._now = clock.now()
        self._marked = {(key, row.mark): row for key, episode in episodes.items() for row in episode.rows}
        self._cached_heads = {(key, one.head.mark) for key, one in episodes.items() if not one.checked}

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
        self._refold(queues)

    def _is_new(self, entry: Entry, episode: Episode) -> bool:
        if (entry.key, entry.mark) in self._cached_heads:
            # A repeat; or, if the log has lost that row, one that would pass as its own predecessor.
            self._need_log(entry)
        elif earlier := self._marked.get((entry.key, entry.mark)):
            self.outcomes[entry] = self._repeat(entry, episode, earlier)
        elif episode.head.sequence >= LONGEST_EPISODE and entry.kind not in ("test", "end"):
            self._refuse(entry, TooLarge(f"an episode holds at most {LONGEST_EPISODE} events; start another"))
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
            row = self._append(entry, episode, entry.detail)
            self.outcomes[entry] = "accepted"
            if entry.kind == "step":
                steps.append((episode, row, entry.detail))
        if steps:
            track(steps)

    def _show(self, turn: Turn) -> None:
        if self._corrected:
            self._refold(entry.key for entry, _ in turn)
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
        inputs = policy_inputs(tutor.unpack(packed), np.nan)
        outlook = consider(policy, states, inputs, level, np.array(list(map(tutor.mask, spelled))))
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
        shown = self._marked.get((entry.key, entry.correction_mark), earlier)
        if entry.kind == "decision":
            return _answer(shown, orjson.loads(shown.detail) or _certain(episode, shown))
        if (shown.action, shown.chosen_by) == (entry.action, entry.chosen_by):
            return "duplicate"
        if shown.kind != "decision":
            return Conflict(f"this request_id was already reported as {shown.action}", "request_id")
        self._correct(replace(entry, kind="correction", mark=entry.correction_mark), episode, earlier)
        return "accepted"

    def _correct(self, entry: Entry, episode: Episode, decision: Row) -> None:
        """The student saw another action than the decision's, so memory is folded again without that one."""
        entry.at, entry.problem = entry.at or decision.at, entry.problem or decision.problem
        if entry.allowed is None and episode.tutor.opens(decision.allowed or "", entry.action):
            entry.allowed = decision.allowed
        self._append(entry, episode, {}, entry.features or decision.features)
        if len(episode.rows) > episode.head.sequence:  # all of them
            self._corrected.add(entry.key)
        else:
            self.unsure.add(entry.key)

    def _refold(self, keys: Iterable[EpisodeKey]) -> None:
        """Once for a run of corrections, and only when the memory is next needed."""
        due = self._corrected.intersection(keys)
        self._corrected -= due
        for group in by_policy([self.episodes[key] for key in due]):
            refold(group)

    def _append(
        self,
        entry: Entry,
        episode: Episode,
        detail: dict[str, Any],
        features: bytes | None = None,
        drawn: tuple[str, str, str, float, str] | None = None,
    ) -> Row:
        # Strictly rising, so that rows with no time of their own stay in commit order whatever the clocks do.
        last = episode.head
        sequence, received_at = last.sequence + 1, max(self._now, last.received_at + 1)
        episode.head = Head(sequence, entry.mark, received_at)
        row = Row._make(
            (
                *entry.key,
                *(sequence, last.mark if sequence else None, entry.mark, entry.request, entry.kind),
                *(entry.at or received_at, received_at, entry.cohort, entry.level, entry.problem),
                *(drawn or (entry.action, entry.chosen_by, entry.allowed, entry.probability, None)),
                *(features, orjson.dumps(detail).decode()),
            )
        )
        episode.rows.append(row)
        self.rows.append(row)
        self._marked[entry.key, entry.mark] = row
        return row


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
