import asyncio

import pytest
from alembic import command

from preceptor.core.errors import Conflict, InvalidInput, Unavailable
from preceptor_service.episodes.messages import Decide
from preceptor_service.settings import Settings
from preceptor_service.storage.migrating import alembic_config, migrate
from preceptor_service.web.callers import Caller
from preceptor_service.worker import Worker
from tests.support.deployments import run_async


def test_one_bad_request_never_fails_the_others_in_its_batch(deployment, make_lessons):
    lessons = make_lessons(deployment, None)

    async def run():
        worker = Worker(Settings(database_url=deployment.url, database_timeout=20))
        async with worker.running():
            requests = [Decide(**lessons.request(f"s{number}", "p1", problem="ex1")) for number in range(5)]
            requests[1].level = "step"
            requests[2].student, requests[2].problem = "s0", "ex2"
            requests[3].cohort = object()  # past validation, so that the database itself refuses it
            calls = [
                worker.intake.decide(Caller("key", "tutor", None, None), request) for request in requests
            ]
            return await asyncio.gather(*calls, return_exceptions=True)

    first, invalid, conflict, unstorable, last = run_async(run())
    assert (type(invalid), type(conflict)) == (InvalidInput, Conflict)
    assert isinstance(unstorable, Exception)
    assert sorted(lessons.table()["probability"]) == sorted([first["probability"], last["probability"]])


def test_one_student_cannot_fill_the_queue(deployment, make_lessons):
    lessons = make_lessons(deployment, None)

    async def run():
        worker = Worker(Settings(database_url=deployment.url, database_timeout=20, queue_limit=16))

        def decide(student, number):
            caller = Caller("key", "student", lessons.tutor, None, worker.config.pseudonyms.student(student))
            return worker.intake.decide(caller, Decide(**lessons.request(student, f"p{number}")))

        async with worker.running():
            calls = [*(decide("greedy", number) for number in range(30)), decide("honest", 0)]
            return *await asyncio.gather(*calls, return_exceptions=True), await decide("greedy", 30)

    *greedy, honest, later = run_async(run())
    assert [type(reply) for reply in greedy] == [dict] * 2 + [Unavailable] * 28
    assert len(lessons.table()) == 4
    assert honest["action"] and later["action"]


def test_the_migrations_make_the_schema_that_the_code_expects(deployment):
    deployment.call(lambda connection: command.check(alembic_config(connection)))


def test_a_database_from_a_later_release_is_refused(deploy):
    deployment = deploy()
    deployment.call(
        lambda connection: connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    )
    with pytest.raises(Conflict, match="later release"):
        deployment.call(migrate)
