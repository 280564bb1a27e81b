"""A database that is locked, full, read-only, late, pooled or managed by someone else."""

import asyncio
import resource
import shutil
import socket
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from uuid import uuid4

import psycopg
import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import text

from preceptor.core.errors import Conflict
from preceptor_service.episodes import log
from preceptor_service.episodes.appending import FRESH_SECONDS, Appender, wait_for_appends
from preceptor_service.settings import Settings
from preceptor_service.storage.database import Database, DatabaseFailed
from preceptor_service.storage.migrating import migrate
from preceptor_service.students.erasure import erase
from tests.support.deployments import Deployment, run_async
from tests.support.servers import PgBouncer, Postgres, postgres_program, wait_until

WAITING = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
FULL_DISK = """
CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
CREATE TRIGGER refuse BEFORE INSERT ON events FOR EACH ROW EXECUTE FUNCTION refuse()
"""


@pytest.fixture(scope="module")
def postgres():
    if not postgres_program("initdb"):
        pytest.skip("Postgres is not installed")
    with Postgres("fsync=off") as server:
        yield server


def ask(url, statement):
    """The first value of the answer, if there is one."""
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


def call(url, work, *arguments):
    async def run():
        try:
            return await (database := Database(url, 20)).transact(work, *arguments)
        finally:
            await database.close()

    return run_async(run())


@pytest.fixture
def direct(postgres):
    """The URL of an empty database, with no pooler."""
    ask(
        postgres.url,
        "DROP SCHEMA public CASCADE; CREATE SCHEMA public; GRANT USAGE ON SCHEMA public TO public",
    )
    return postgres.url


@pytest.fixture
def pooled(postgres, direct):
    if not PgBouncer.program:
        pytest.skip("PgBouncer is not installed")
    with PgBouncer(postgres) as bouncer:
        yield bouncer.url


@pytest.fixture(params=["direct", "pooled"])
def url(request):
    call(url := request.getfixturevalue(request.param), migrate)
    return url


def row(student, sequence=0, **fields):
    empty = dict.fromkeys(log.Row._fields) | {"by_token": False, "detail": "{}"}
    own = {"tutor": "t", "student": student, "episode": "", "sequence": sequence, "kind": "result"}
    links = {
        "idempotency_key": sequence + 1,
        "previous": sequence or None,
        "at": sequence,
        "received_at": sequence,
    }
    return log.Row._make((empty | own | links | fields)[name] for name in log.Row._fields)


def appending(url, job, timeout=20):
    """Run `job` with a database, and a function that appends rows as the recorder does."""

    async def run():
        database = Database(url, timeout)
        with closing(Appender(database)) as appender:

            async def append(*rows):
                for _ in range(20):
                    if await appender.append(list(rows)):
                        return True
                return False

            try:
                return await job(database, append)
            finally:
                await database.close()

    return run_async(run())


def health(service):
    return service.http.get("/readyz").status_code, "preceptor_database_up 1" in service.http.get(
        "/metrics"
    ).text


def check_outage(lessons, cause):
    lessons.decide("refused", uuid4().hex, status=503)
    assert health(lessons.service) == (503, False)
    wait_until(
        lambda: lessons.service.http.get("/readyz").is_error and cause in lessons.service.log.read_text()
    )


def check_recovery(lessons):
    wait_until(lambda: health(lessons.service) == (200, True))
    request = lessons.request("served", "again")
    wait_until(lambda: lessons.service.http.post("/decide", json=request).is_success)
    assert set(lessons.table()["student"]) == {lessons.pseudonym("served")}


def test_postgres_that_takes_no_writes_is_unready_and_says_why(direct, tmp_path, make_lessons):
    with Deployment(tmp_path, direct) as deployment:
        lessons = make_lessons(deployment, deployment.serve(database_timeout=0.5))
        check_recovery(lessons)
        with psycopg.connect(direct) as indexer:
            indexer.execute("CREATE INDEX ON events (problem)")
            check_outage(lessons, "lock timeout")
            wait_until(lambda: ask(direct, WAITING) == 0)
        check_recovery(lessons)

        ask(direct, FULL_DISK)
        check_outage(lessons, "disk_full")
        ask(direct, "DROP TRIGGER refuse ON events")
        check_recovery(lessons)

        with psycopg.connect(direct, autocommit=True) as owner:
            owner.execute(f"ALTER DATABASE {owner.info.dbname} SET default_transaction_read_only = on")
            owner.execute(
                "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity "
                "WHERE datname = current_database() AND pid <> pg_backend_pid()"
            )
            check_outage(lessons, "read-only transaction")
            owner.execute(f"ALTER DATABASE {owner.info.dbname} RESET ALL")
        check_recovery(lessons)
        assert ask(direct, "SELECT count(*) FROM events") == 1


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux limits another process's files")
def test_sqlite_that_takes_no_writes_is_unready_and_says_why(tmp_path, make_lessons):
    with Deployment(tmp_path) as deployment:
        lessons = make_lessons(deployment, deployment.serve(database_timeout=0.5))
        check_recovery(lessons)
        with closing(sqlite3.connect(deployment.url.removeprefix("sqlite:///"))) as other:
            other.execute("BEGIN IMMEDIATE")
            check_outage(lessons, "database is locked")
        check_recovery(lessons)
        pid = lessons.service.process.pid
        usual = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (8000, usual[1]))
        check_outage(lessons, "disk I/O error")
        resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)
        check_recovery(lessons)


def test_nothing_that_was_given_up_still_waits_for_a_lock(url, direct):
    async def job(database, append):
        for number in range(3):
            with pytest.raises(DatabaseFailed):
                await append(row(f"s{number}"))
            with pytest.raises(DatabaseFailed):
                await database.with_timeout(log.read, [log.key_of(row("ann"))])

    with psycopg.connect(direct) as other:
        other.execute("LOCK events")
        appending(url, job, timeout=0.15)
        wait_until(lambda: ask(direct, WAITING) == 0)
    assert ask(direct, "SELECT count(*) FROM events") == 0


def test_a_hung_server_does_not_write_a_refused_batch_when_it_wakes(postgres, url, direct):
    async def job(database, append):
        assert await append(row("ann"))
        database.timeout = FRESH_SECONDS
        postgres.hang()
        try:
            with pytest.raises(DatabaseFailed):
                await append(row("ann", 1))
        finally:
            postgres.resume()

    appending(url, job)
    running = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'preceptor'"
    wait_until(lambda: url != direct or ask(direct, running) == 0)
    assert ask(url, "SELECT count(*) FROM events") == 1


@pytest.mark.parametrize("kind", ["postgres", "sqlite"])
def test_an_export_can_wait_for_a_commit_that_is_under_way(kind, request, tmp_path):
    path = tmp_path / "log.db"
    call(url := request.getfixturevalue("direct") if kind == "postgres" else f"sqlite:///{path}", migrate)

    def count_when_settled(connection):
        wait_for_appends(connection)
        return connection.scalar(text("SELECT count(*) FROM events"))

    async def job(database, _):
        with closing(psycopg.connect(url) if kind == "postgres" else sqlite3.connect(path)) as writer:
            writer.execute(
                "INSERT INTO events (tutor, student, episode, sequence, mark, kind, at, received_at, detail) "
                "VALUES ('t', 'ann', '', 0, 1, 'end', 0, 0, '{}')"
            )
            counting = asyncio.create_task(database.transact(count_when_settled))
            await asyncio.wait([counting], timeout=0.5)
            writer.commit()
        return await counting

    assert appending(url, job) == 1


def test_every_value_comes_back_as_it_was_sent(url):
    awkward = {
        "problem": "é'\"\\{,}%s $1 NULL",
        "cohort": "",
        "features": bytes(range(256)),
        "by_token": True,
    }
    rows = [row("ann", probability=0.1 + 0.2, request=-(2**63), **awkward), row("ann", 1, features=b"")]

    async def job(database, append):
        assert await append(*rows)
        assert not await append(rows[1])
        return await database.with_timeout(log.read, [log.key_of(rows[0])])

    assert list(appending(url, job).values()) == [rows]


def test_appends_stay_cheap_on_a_log_that_grows_from_empty(url, direct):
    async def job(_, append):
        for sequence in range(10):
            assert await append(row("first", sequence))
        for start in range(0, 2000, 250):
            assert await append(*(row("ann", sequence) for sequence in range(start, start + 250)))

    ask(direct, "ANALYZE events")
    appending(url, job)
    counted = "SELECT {} FROM pg_stat_user_tables WHERE relname = 'events'"
    wait_until(lambda: ask(url, counted.format("n_tup_ins")) == 2010)
    assert ask(url, counted.format("seq_tup_read + idx_tup_fetch")) < 2 * 2010


def test_the_service_works_through_pgbouncer_and_leaves_its_session_as_it_was(pooled, tmp_path, make_lessons):
    # PgBouncer sets each client's application_name itself.
    settings = "pg_settings WHERE source = 'session' AND name <> 'application_name'"
    session = (
        f"SELECT ARRAY[pg_backend_pid(), (SELECT count(*) FROM {settings}), "
        "(SELECT count(*) FROM pg_prepared_statements)]"
    )
    before = ask(pooled, session)
    with Deployment(tmp_path, pooled) as deployment:
        lessons = make_lessons(deployment, deployment.serve())
        for number in range(12):
            assert lessons.decide(number % 4, number) == lessons.decide(number % 4, number)
        assert lessons.check_predict_reproduces() == 12
        assert ask(pooled, session) == before


def test_a_url_s_security_parameters_are_enforced(postgres, direct, monkeypatch):
    if not shutil.which("openssl"):
        pytest.skip("OpenSSL's command is not installed")
    role, folder = f"r{uuid4().hex}", Path(postgres.folder)
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=127.0.0.1"
    subprocess.run(
        [*make.split(), "-keyout", "server.key", "-out", "server.crt"],
        user=postgres.user,
        cwd=folder,
        check=True,
        capture_output=True,
    )
    rules = folder / "pg_hba.conf"
    rules.write_text(f"host all {role} 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
    ask(direct, f"CREATE ROLE {role} LOGIN PASSWORD 'secret'")
    url = direct.replace("postgres@", f"{role}:secret@")

    def is_encrypted(query):
        return call(
            f"{url}?{query}",
            lambda c: c.scalar(text("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")),
        )

    def refusal(query):
        with pytest.raises(DatabaseFailed) as failure:
            is_encrypted(query)
        return failure.value.cause

    assert "channel binding" in refusal("channel_binding=require")
    ask(direct, "ALTER SYSTEM SET ssl = on")
    postgres.stop()
    postgres.start()
    assert is_encrypted("sslmode=require&channel_binding=require&connect_timeout=30&keepalives=1")
    monkeypatch.setenv("SSL_CERT_DIR", str(folder / "none"))
    monkeypatch.setenv("SSL_CERT_FILE", str(folder / "none"))
    assert "certificate verify failed" in refusal("sslrootcert=system")
    monkeypatch.setenv("SSL_CERT_FILE", str(folder / "server.crt"))
    assert is_encrypted("sslrootcert=system")
    with pytest.raises(DatabaseFailed) as failure:
        call(url, migrate)
    assert "permission denied" in failure.value.cause


def test_of_several_hosts_the_one_that_takes_writes_is_found(postgres, direct):
    call(direct, migrate)

    async def job(database, append):
        for attempt in (lambda: append(row("ann")), lambda: database.with_timeout(log.read, [])):
            for _ in range(100):
                try:
                    await attempt()
                    break
                except DatabaseFailed:
                    pass

    # The first host never answers, for longer than a request waits.
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        Postgres("default_transaction_read_only=on") as standby,
    ):
        others = f"@127.0.0.1:{silent.getsockname()[1]},127.0.0.1:{standby.port},"
        appending(direct.replace("@", others) + "?connect_timeout=2", job, timeout=0.5)
    assert ask(direct, "SELECT count(*) FROM events") == 1


def test_an_erased_student_is_in_none_of_sqlite_s_files(tmp_path, monkeypatch):
    path, secret = tmp_path / "log.db", "a problem that only Ann has seen"
    call(url := f"sqlite:///{path}", migrate)
    settings = Settings(database_url=url, database_timeout=0.01)
    monkeypatch.setattr("preceptor_service.students.erasure.PURGE_ATTEMPTS", 1)

    def is_on_disk():
        # Closing a file in this process would release SQLite's locks on it.
        return subprocess.run(["grep", "-rqa", secret, tmp_path]).returncode == 0

    async def job(database, append):
        assert await database.transact(lambda c: c.scalar(text("PRAGMA fullfsync")))
        assert await append(row("ann", problem=secret), row("bob"), row("cy", problem=secret))
        with closing(sqlite3.connect(path)) as export:
            export.execute("BEGIN").execute("SELECT count(*) FROM events")
            with pytest.raises(Conflict, match="repeat this"):
                await erase(database, settings, "test", "cy")
        await erase(database, settings, "test", "cy")
        assert is_on_disk()
        assert await erase(database, settings, "test", "ann") == 1
        assert not is_on_disk()

    appending(url, job)


def test_what_alerts_read_starts_at_zero_with_several_workers(tmp_path, make_lessons):
    def scrape():
        families = text_string_to_metric_families(service.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return {(name, *sorted(labels.items())): value for name, labels, value, *_ in samples}

    with Deployment(tmp_path) as deployment:
        lessons = make_lessons(deployment, None)
        lessons.service = service = deployment.serve(workers=2)
        before = scrape()
        lessons.decide("ann", "p1")
        lessons.decide("ann", "p2", status=401, key="wrong")
        lessons.send("ann", lessons.choice("p3", "PS", chosen_by="tutor"), *[{"type": "odd"}] * 11)
        service.http.get("/nowhere"), service.http.put("/events")
        after = scrape()
    rejected = "preceptor_rejected_events_total", ("code", "invalid")
    assert (before[rejected], after[rejected]) == (0, 11)
    alerts = (Path(__file__).parents[2] / "docker" / "alerts.yml").read_text()
    assert not [series for series in after.keys() - before.keys() if series[0] in alerts]
