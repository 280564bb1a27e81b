"""Clients that stall, or take more than their share, on real sockets."""

import json
import socket
from contextlib import ExitStack, suppress
from select import select

import pytest

from tests.support.deployments import Deployment, bearer
from tests.support.servers import children, wait_until


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    """None of this depends on the kind of database."""
    with Deployment(tmp_path_factory.mktemp("deployment")) as deployment:
        yield deployment


@pytest.fixture(scope="module")
def service(deployment):
    """It waits so long that only a share can be what lets others through."""
    return deployment.serve(client_timeout=600)


@pytest.fixture(scope="module")
def impatient(deployment):
    return deployment.serve(client_timeout=2)


@pytest.fixture
def connect():
    with ExitStack() as stack:

        def open_and_send(service, data):
            connection = stack.enter_context(socket.socket())
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            connection.settimeout(60)
            connection.connect(("127.0.0.1", service.port))
            with suppress(ConnectionError):
                connection.sendall(data)
            return connection

        yield open_and_send


def head(path, key, length=None, *more):
    lines = [f"{'POST' if length else 'GET'} {path} HTTP/1.1", "Host: x", f"Authorization: Bearer {key}"]
    return "\r\n".join([*lines, f"Content-Length: {length or 0}", *more, "", ""]).encode()


def until_closed(connection):
    received = bytearray()
    with suppress(ConnectionResetError):
        while chunk := connection.recv(1 << 20):
            received += chunk
    return received


def answered(connections):
    return select(connections, [], [], 0)[0]


def token(lessons, student):
    return lessons.service.post("/tokens", {"tutor": lessons.tutor, "student": student})["token"]


def check_serves(lessons, key=None):
    lessons.decide("honest", "p1", key=key)
    lessons.send("honest", {"type": "end"}, key=key)
    assert lessons.service.http.get("/status").is_success


def test_a_request_that_stalls_anywhere_is_cut_off(deployment, impatient, connect):
    key = deployment.admin
    stalls = [
        (b"", b""),
        (b"\r\n", b""),
        (head("/decide", key, 100)[:40], b"408"),
        (head("/decide", key, 100) + b"{", b"408"),
        (head("/decide", "wrong", 100) + b"{", b"408"),
        (head("/decide", key, 100, "Connection: Upgrade", "Upgrade: h2c") + b"{", b"408"),
        (head("/events", key, 900_000) + b" " * 800_000, b"408"),
        (head("/events", "wrong", 100) + b"{", b"401"),
        (head("/healthz", key) + b"GET /hea", b"200 408"),
    ]
    connections = [connect(impatient, data) for data, _ in stalls]
    for connection, (data, statuses) in zip(connections, stalls, strict=True):
        replies = until_closed(connection).split(b"HTTP/1.1 ")[1:]
        assert b" ".join(reply[:3] for reply in replies) == statuses, data[:100]


@pytest.mark.parametrize("cut", [60, None], ids=["headers", "body"])
def test_a_trickle_does_not_keep_a_request_alive(deployment, impatient, connect, cut):
    connection = connect(impatient, head("/events", deployment.admin, 100_000)[:cut])
    with suppress(ConnectionError):
        wait_until(lambda: answered([connection]) or not connection.send(b"x"))
    assert until_closed(connection).startswith(b"HTTP/1.1 408")


def test_endless_headers_are_refused(service, connect):
    connection = connect(service, b"GET /healthz HTTP/1.1\r\nCookie: " + b"x" * 1_000_000)
    assert until_closed(connection).startswith(b"HTTP/1.1 413")


def test_a_slow_but_steady_upload_is_served_and_its_connection_kept(
    deployment, impatient, make_lessons, connect
):
    lessons = make_lessons(deployment, impatient)
    body = json.dumps(lessons.request("ann", "p1")).encode().ljust(30_000)
    connection = connect(lessons.service, head("/decide", deployment.admin, len(body)))
    for start in range(0, len(body), 1000):
        connection.sendall(body[start : start + 1000])
        assert start == 29_000 or not select([connection], [], [], 0.12)[0]
    assert connection.recv(4096).startswith(b"HTTP/1.1 200")
    until_closed(connect(lessons.service, b""))  # a whole timeout passes
    connection.sendall(head("/healthz", ""))
    assert connection.recv(4096).startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize("by", ["one key", "several students"])
def test_stalled_uploads_leave_room_for_others(lessons, connect, by):
    key = lessons.deployment.key("tutor")
    senders = [key if by == "one key" else token(lessons, f"s{number}") for number in range(3)]
    uploads = [
        connect(lessons.service, head("/events", sender, 15_000_000) + b" " * 14_000_000)
        for sender in senders
    ]
    (refused,) = wait_until(lambda: answered(uploads))
    assert refused.recv(4096).startswith(b"HTTP/1.1 429" if by == "one key" else b"HTTP/1.1 503")
    for honest in (key, token(lessons, "honest")):
        check_serves(lessons, honest)

    large = json.dumps({"events": []}).ljust(15_000_000)
    assert lessons.service.http.post("/events", content=large).is_success
    for upload in uploads:
        upload.close()
    wait_until(
        lambda: lessons.service.http.post("/events", content=large, headers=bearer(senders[0])).is_success
    )


def test_a_student_has_a_share_of_the_requests(lessons, connect):
    greedy = token(lessons, "greedy")
    uploads = [connect(lessons.service, head("/events", greedy, 100) + b"{") for _ in range(70)]
    wait_until(lambda: len(answered(uploads)) == 70 - 64)
    assert all(upload.recv(4096).startswith(b"HTTP/1.1 429") for upload in answered(uploads))
    check_serves(lessons, token(lessons, "honest"))


def test_large_bodies_use_up_a_students_rate(lessons):
    headers, large = bearer(token(lessons, "ann")), json.dumps({"events": []}).ljust(16_000_000)
    # Four of them pass 600 requests, and the minute may turn once.
    replies = [lessons.service.http.post("/events", content=large, headers=headers) for _ in range(9)]
    assert replies[0].is_success
    assert 429 in [reply.status_code for reply in replies]


def test_stalled_downloads_block_no_other_key_and_are_cut_off(lessons, impatient, connect):
    """The export must be larger than the sockets' buffers."""
    for student in ("ann", "bob", "cy"):
        lessons.send(student, *(lessons.choice(f"p{n}", "PS", problem="\\" * 128) for n in range(5000)))
    key = lessons.deployment.key("researcher")
    request = head(f"/trajectories?tutor={lessons.tutor}&format=jsonl", key)

    stalled = [connect(lessons.service, request) for _ in range(3)]
    wait_until(lambda: len(answered(stalled)) == 2)
    assert lessons.service.download(lessons.tutor, cohort="none").empty
    assert len(answered(stalled)) == 2

    download = connect(impatient, request)
    wait_until(lambda: answered([download]))
    wait_until(lambda: not children(impatient.process.pid))
    assert not until_closed(download).endswith(b"0\r\n\r\n")  # which would mark it as whole


def test_stalled_uploads_give_way_to_a_students_backlog(lessons, connect):
    """Together they fill the students' half of the bytes, and none is over its own share."""
    stall = b" " * 3_999_000
    uploads = [
        connect(lessons.service, head("/events", token(lessons, f"s{number}"), 4_000_000) + stall)
        for number in range(8)
    ]
    backlog, headers = json.dumps({"events": []}).ljust(500_000), bearer(token(lessons, "honest"))

    def send_backlog():
        assert lessons.service.http.post("/events", content=backlog, headers=headers).is_success
        return answered(uploads)

    (dropped,) = wait_until(send_backlog)
    assert dropped.recv(4096).startswith(b"HTTP/1.1 503")
