"""A real service whose clock the test can move."""

import os
from datetime import UTC, datetime

import pytest
from sqlalchemy import select

from preceptor_service import clock
from preceptor_service.storage.schema import keys
from tests.support.deployments import Service
from tests.support.servers import free_port, wait_until

DAY = 86_400
MOVABLE_CLOCK = """
import pathlib, time
true, offset = time.time_ns, pathlib.Path(__file__).with_name("offset")
time.time_ns = lambda: true() + int(offset.read_text()) * 10**9
"""


@pytest.fixture(scope="module")
def move_clock(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clock")
    (folder / "sitecustomize.py").write_text(MOVABLE_CLOCK)

    def move(seconds):
        (folder / "next").write_text(str(seconds))
        (folder / "next").replace(folder / "offset")

    move.folder = folder
    move(0)
    return move


@pytest.fixture(scope="module")
def service(deployment, move_clock):
    paths = os.pathsep.join(filter(None, [str(move_clock.folder), os.environ.get("PYTHONPATH")]))
    service = Service(
        deployment.folder, deployment.env | {"PYTHONPATH": paths}, deployment.admin, 1, free_port()
    )
    deployment.services.append(service)
    service.wait_ready()
    return service


def posttest(score, **fields):
    return {"type": "test", "phase": "post", "score": score, **fields}


@pytest.mark.parametrize("off", [DAY, -DAY])
def test_a_clock_that_is_wrong_for_one_request_loses_and_reorders_nothing(
    lessons, move_clock, monkeypatch, off
):
    lessons.decide("ann", 0, problem=0)
    move_clock(off)
    lessons.decide("ann", 1, problem=1, events=[posttest(0.1), posttest(0.2, name="far")])
    lessons.decide("bob", 0, problem=0)
    move_clock(0)
    assert len(lessons.table()) == 3
    lessons.decide("ann", 2, problem=2, events=[posttest(0.9)])
    moment = datetime.now(UTC)
    lessons.decide("ann", 3, problem=3)
    assert lessons.check_predict_reproduces() == 5

    def hers(**filters):
        return lessons.table(**filters).set_index("student").loc[lessons.pseudonym("ann")]

    assert hers()["problem"].tolist() == list("0123") and (hers()["at"] < datetime.now(UTC)).all()
    assert hers()[["posttest", "posttest_far"]].to_numpy().tolist() == [[0.9, 0.2]] * 4
    then = hers(as_of=moment)
    assert then["problem"].tolist() == list("012")
    later = clock.now() + 2 * DAY * clock.SECOND
    monkeypatch.setattr(clock, "now", lambda: later)
    assert hers(as_of=moment)[["problem", "at", "posttest"]].equals(then[["problem", "at", "posttest"]])


@pytest.mark.parametrize("grace_minutes", [0, 0.001])
def test_setting_the_clock_back_revives_no_key(lessons, move_clock, grace_minutes):
    service = lessons.service
    key = service.post("/admin/keys", {"role": "tutor"})
    token = service.post("/tokens", {"tutor": lessons.tutor, "student": "ann"}, key=key["key"])["token"]
    service.post("/admin/keys/revoke", {"id": key["id"], "grace_minutes": grace_minutes})
    revoked = select(keys.c.revoked).where(keys.c.id == key["id"])
    wait_until(lambda: lessons.deployment.call(lambda connection: connection.scalar(revoked)))
    service.post("/admin/keys", {"role": "monitor"})  # after a change of its own, a worker is current
    move_clock(-DAY)
    try:
        for credential in (key["key"], token):
            lessons.decide("ann", "p1", 401, key=credential)
    finally:
        move_clock(0)
