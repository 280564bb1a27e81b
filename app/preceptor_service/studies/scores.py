"""Test scores that were graded offline, logged as the test events that a frontend would have sent."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from sqlalchemy import Connection, select

from preceptor.core.options import option
from preceptor_service import clock
from preceptor_service.access.pseudonyms import Pseudonyms
from preceptor_service.config.cache import ConfigCache
from preceptor_service.enrolment.student_ids import spellings
from preceptor_service.episodes import log, timeline
from preceptor_service.episodes.batching import LARGEST_BATCH
from preceptor_service.episodes.entries import Entry, add_values
from preceptor_service.episodes.loading import StateLoader
from preceptor_service.episodes.log import EpisodeKey
from preceptor_service.episodes.recorder import BatchRecorder
from preceptor_service.episodes.state_cache import EpisodeCache
from preceptor_service.storage import audit
from preceptor_service.storage.database import Database
from preceptor_service.storage.redis import OptionalRedis
from preceptor_service.storage.schema import assignments, events, studies
from preceptor_service.studies.membership import Memberships
from preceptor_service.tutors.store import read_tutor


class Graded(NamedTuple):
    student: str
    episode: str | None
    scores: dict[str, float]  # by dataset column, from 0 to 1


class Matching(NamedTuple):
    entries: list[Entry]
    unchanged: int  # scores that the log already has
    unmatched: list[tuple[str, str]]  # the student as the sheet has them, and why
    ungraded: int  # students in the log whom the sheet does not name
    among_several: list[str]  # students whose episode was picked from several that a browser opened


def match_scores(connection: Connection, tutor: str, sheet: Sequence[Graded]) -> Matching:
    """Find each graded student's episode, and make an entry for each score that the log lacks."""
    read_tutor(connection, tutor)
    pseudonyms, logged = Pseudonyms.read(connection), _logged_tests(connection, tutor)
    rostered = set(
        connection.scalars(select(assignments.c.student).join(studies).where(studies.c.tutor == tutor))
    )
    memberships = Memberships(connection, tutor)
    entries, unchanged, unmatched, among_several = [], 0, [], []
    for name, episode, scores in sheet:
        student = pseudonyms.student(name)
        own = logged.get(student, {})
        episodes = [one for one in own if episode is None or one == pseudonyms.episode(name, episode)]
        if len(episodes) > 1:
            keys = [EpisodeKey(tutor, student, one) for one in episodes]
            if not (episodes := _known_to_the_backend(connection, tutor, student)):
                episodes = [_first_lesson(connection, keys, memberships)]
                among_several.append(name)
        if len(episodes) > 1:
            unmatched.append((name, f"has several episodes; name one with {option('episode')}"))
        elif not episodes:
            if own:
                reason = f"has no episode {episode}"
            elif student in rostered:
                reason = "has not started; a roster can give the pretest"
            elif alike := [other for other in spellings(name) if pseudonyms.student(other) in logged]:
                reason = f"not in the log; did you mean {alike[0]}?"
            else:
                reason = "not in the log"
            unmatched.append((name, reason))
        else:
            key, tests = EpisodeKey(tutor, student, episodes[0]), own[episodes[0]]
            # The later of two scores counts, so the sheet's is dated after any that a frontend sent.
            at = max([clock.now(), *(row.at + 1 for row in tests)])
            changed = scores.items() - timeline.reported_values(tests)[None].items()
            entries += [add_values(Entry(key, "test", at, None), **{name: score}) for name, score in changed]
            unchanged += len(scores) - len(changed)
    ungraded = logged.keys() - {pseudonyms.student(row.student) for row in sheet}
    return Matching(entries, unchanged, unmatched, len(ungraded), among_several)


def _known_to_the_backend(connection: Connection, tutor: str, student: str) -> list[str]:
    """Return a student's episodes that have a row which was not sent with a token."""
    own = events.c.tutor == tutor, events.c.student == student
    return list(connection.scalars(select(events.c.episode).where(*own, ~events.c.by_token).distinct()))


def _first_lesson(connection: Connection, keys: list[EpisodeKey], memberships: Memberships) -> str:
    """Pick the earliest episode that showed an action, within the student's latest study if they have one."""

    def rank(rows: list[log.Row]) -> tuple[bool, int, int]:
        member = memberships.of(rows)
        return not timeline.actions_taken(rows), -member.at if member else 0, rows[0].received_at

    return min(log.read(connection, keys).values(), key=rank)[0].episode


def _logged_tests(connection: Connection, tutor: str) -> dict[str, dict[str, list[log.Row]]]:
    """Return every student's episodes, with the test rows of each."""
    logged: defaultdict[str, dict[str, list[log.Row]]] = defaultdict(dict)
    for student, episode in connection.execute(log.episodes_of(tutor)):
        logged[student][episode] = []
    tests = select(*log.COLUMNS).where(events.c.tutor == tutor, events.c.kind == "test")
    for row in map(log.Row._make, connection.execute(tests)):
        logged[row.student].setdefault(row.episode, []).append(row)
    return logged


async def log_scores(database: Database, actor: str, entries: Sequence[Entry]) -> None:
    """Append the scores to the log. An interrupted load can be run again, and adds only what is missing."""
    config = ConfigCache(database)
    await config.refresh()
    loader = StateLoader(database, config, EpisodeCache(OptionalRedis(None)))
    with closing(BatchRecorder(database, loader)) as recorder:
        for start in range(0, len(entries), LARGEST_BATCH):
            await recorder.record(entries[start : start + LARGEST_BATCH])
    await database.transact(audit.record, actor, "scores load", scores=len(entries))
