"""What a job reads of the log does not grow with what lies beside it. Work is counted, and never timed."""

import asyncio
from collections import Counter

import pytest
from sqlalchemy import text

from preceptor_service.enrolment.design import Design
from preceptor_service.episodes import log
from preceptor_service.episodes.log import EpisodeKey
from preceptor_service.episodes.messages import Decide, Events
from preceptor_service.settings import Settings
from preceptor_service.storage.database import Database
from preceptor_service.studies.membership import belongs
from preceptor_service.studies.opening import open_study
from preceptor_service.studies.progress import progress
from preceptor_service.web.callers import Caller
from preceptor_service.worker import Worker
from tests.support.deployments import run_async
from tests.support.policies import remembering

CALLER = Caller("key", "tutor", None, None)
POSTTEST = {"type": "test", "phase": "post", "score": 0.5}


def choices(count, **fields):
    return [{"type": "choice", "request_id": n, "action": "PS", **fields} for n in range(count)]


def in_worker(lessons, job):
    """`job` gets a function for `/events` and one for `/decide`, on a worker whose cache is empty."""

    async def run():
        worker = Worker(Settings(database_url=lessons.deployment.url, database_timeout=20))

        async def send(student, events):
            request = Events(tutor=lessons.tutor, student=student, events=events)
            return {one["status"] for one in (await worker.intake.events(CALLER, request))["results"]}

        async def decide(student, request_id, **fields):
            return await worker.intake.decide(
                CALLER, Decide(**lessons.request(student, request_id, **fields))
            )

        async with worker.running():
            return await job(send, decide)

    return run_async(run())


@pytest.fixture
def lessons(deployment, make_lessons):
    return make_lessons(deployment, None)


@pytest.fixture
def rows_read(monkeypatch):
    rows, find = [], log._find

    def counting(*arguments, **options):
        rows.extend(found := find(*arguments, **options))
        return found

    monkeypatch.setattr(log, "_find", counting)
    return rows


def open_a_study(lessons):
    other = lessons.deployment.add(remembering(lessons.tutor, 1), live=False)
    conditions = {"a": lessons.version, "b": other}
    design = Design(name=lessons.tutor, tutor=lessons.tutor, conditions=conditions, consent="assumed")
    lessons.deployment.call(open_study, "test", design)
    return design.name


def effort(connection, work, *arguments):
    """What the database itself does: tens of SQLite's instructions, or the log's rows in Postgres."""
    if connection.dialect.name == "sqlite":
        steps = []
        connection.connection.run_async(lambda own: own.set_progress_handler(lambda: steps.append(1), 10))
        work(connection, *arguments)
        return len(steps)
    work(connection, *arguments)
    taken = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'events'"
    return connection.scalar(text(taken))


def test_a_repeat_reads_its_own_rows_and_not_its_episode(lessons, rows_read):
    async def job(send, decide):
        first = await decide("ann", "first")
        await send("ann", choices(300))
        rows_read.clear()
        assert await send("ann", choices(10)) == {"duplicate"}
        assert await decide("ann", "first") == first
        assert len(rows_read) <= 2 * 11 + 2  # each is found to clash and then read, with the last row
        assert await send("ann", choices(302)[290:]) == {"duplicate", "accepted"}
        await decide("ann", "last")
        assert len(rows_read) < 60

    in_worker(lessons, job)
    assert lessons.check_predict_reproduces() == 2


def test_a_report_needs_no_state_and_leaves_none_that_is_wrong(lessons, rows_read):
    async def report(send, decide):
        assert await send("ann", [POSTTEST]) == {"accepted"}
        assert await send("ann", [POSTTEST]) == {"duplicate"}
        assert len(rows_read) <= 3
        await decide("ann", "last")

    in_worker(lessons, lambda send, _: send("ann", choices(50)))
    in_worker(lessons, report)
    assert lessons.table()["posttest"].tolist() == [0.5] * 51
    assert lessons.check_predict_reproduces() == 1


def test_a_correction_deep_in_an_episode_is_still_folded_in(lessons):
    async def job(send, decide):
        for number in range(4):
            await decide("ann", number, allowed=["WE", "FWE"])
        assert await send("ann", choices(2)) == {"accepted"}
        assert (await decide("ann", 0))["action"] == "PS"
        await decide("ann", "last")

    in_worker(lessons, job)
    assert lessons.table()["action"].tolist()[:2] == ["PS", "PS"]
    assert lessons.table()["probability"].notna().sum() == 3


def test_the_database_does_little_for_one_student_in_a_new_tutor_s_large_log(lessons, make_lessons):
    if lessons.deployment.call(lambda connection: connection.dialect.name) == "postgresql":
        # The planner's statistics know of other tutors, and not of this one.
        other = make_lessons(lessons.deployment, None)
        in_worker(other, lambda send, _: asyncio.gather(*(send(f"s{n}", choices(5)) for n in range(40))))
        lessons.deployment.call(lambda connection: connection.execute(text("ANALYZE events")).close())
    deployment, key = lessons.deployment, EpisodeKey(lessons.tutor, lessons.pseudonym("ann"), "")
    study = open_a_study(lessons)

    async def play(send, decide):
        await decide("ann", "p1")
        await send("ann", [POSTTEST])
        await send("bob", [{"type": "result", "request_id": n} for n in range(4000)])

    in_worker(lessons, play)
    for job in [(log.read, [key]), (log.read_excerpts, [key], [(key.student, 1)]), (progress, study)]:
        assert 0 < deployment.call(effort, *job) < 200, job
    assert sum(counts.finished for counts in deployment.call(progress, study).counts.values()) == 1


def test_counting_a_study_gives_way_to_decisions(lessons, monkeypatch):
    study, students, turns, seen = open_a_study(lessons), 800, [], []
    in_worker(lessons, lambda _, decide: asyncio.gather(*(decide(n, "p1") for n in range(students))))

    def noting(*arguments):
        seen.append(len(turns))
        return belongs(*arguments)

    async def count():
        database = Database(lessons.deployment.url, 60)
        counting = asyncio.ensure_future(database.transact(progress, study))
        while not counting.done():
            turns.append(await asyncio.sleep(0))
        await database.close()
        return counting.result().counts.values()

    monkeypatch.setattr("preceptor_service.studies.participation.belongs", noting)
    assert sum(counts.started for counts in run_async(count())) == len(seen) == students
    assert max(Counter(seen).values()) <= 300  # episodes in one turn of the event loop
