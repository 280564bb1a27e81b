"""Who is dropped when a pool is full."""

import asyncio

import pytest

from preceptor.core.errors import Unavailable
from preceptor_service.web.callers import Caller
from preceptor_service.web.quotas import Quota, Ticket


def ticket(student):
    return Ticket(Caller("key", "student" if student else "tutor", None, None, student))


def dropped_for(holders, wanted):
    """The positions of the stalled uploads, each a student and a size, that make way for a new one."""

    async def run():
        quota = Quota("bytes", total=20, per_student=8)

        async def stall(request, size):
            async with asyncio.timeout(None) as request.upload:
                quota.grow(request, size)
                await asyncio.Event().wait()

        uploads = [asyncio.create_task(stall(ticket(student), size)) for student, size in holders]
        await asyncio.sleep(0)
        quota.grow(ticket("newcomer"), wanted)
        for _ in range(3):
            await asyncio.sleep(0)
        return [n for n, task in enumerate(uploads) if task.done() and type(task.exception()) is TimeoutError]

    return asyncio.run(run())


def test_the_student_who_holds_most_loses_their_oldest_upload():
    assert dropped_for([("ann", 4), ("bob", 3), ("bob", 3)], 2) == [1]


def test_many_students_with_one_request_each_cannot_keep_another_out():
    assert dropped_for([(f"s{number}", 1) for number in range(10)], 1) == [0]


def test_nobody_is_dropped_while_there_is_room():
    assert dropped_for([("ann", 8), (None, 10)], 2) == []


def test_smaller_uploads_are_not_dropped_for_a_larger_one():
    with pytest.raises(Unavailable):
        dropped_for([("ann", 4), ("bob", 4)], 5)
