import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit
from uuid import uuid4

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# The tests already run one to a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    if "PRECEPTOR_REAL_DATA" not in os.environ:
        pytest.skip("PRECEPTOR_REAL_DATA is not set")
    return Path(os.environ["PRECEPTOR_REAL_DATA"]).resolve()


@pytest.fixture
def cli(tmp_path):
    """Run the real command in a scratch folder. With `fails`, expect a clean error that contains it."""

    def run(*arguments, fails=None, env=None):
        command = [sys.executable, "-m", "preceptor", *map(str, arguments)]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | (env or {}), capture_output=True, text=True
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert (done.returncode == 0) == (fails is None), done.stderr
        assert fails is None or fails in done.stderr, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def deploy(request, tmp_path_factory):
    """Makes deployments on new databases: SQLite alone, or the test Postgres with the test Redis."""
    import psycopg

    from tests.support.deployments import Deployment

    server, redis = (os.environ.get(f"PRECEPTOR_TEST_{name}_URL") for name in ("POSTGRES", "REDIS"))
    if request.param == "postgres" and not (server and redis):
        pytest.skip("PRECEPTOR_TEST_POSTGRES_URL and PRECEPTOR_TEST_REDIS_URL are not set")

    def execute(statement):
        with psycopg.connect(server, autocommit=True) as connection:
            connection.execute(statement)

    with ExitStack() as stack:

        def make():
            folder = tmp_path_factory.mktemp("deployment")
            if request.param == "sqlite":
                return stack.enter_context(Deployment(folder))
            name = f"preceptor_test_{uuid4().hex}"
            execute(f"CREATE DATABASE {name}")
            stack.callback(execute, f"DROP DATABASE {name} WITH (FORCE)")
            return stack.enter_context(
                Deployment(folder, urlsplit(server)._replace(path=f"/{name}").geturl(), redis)
            )

        yield make


@pytest.fixture(scope="module")
def deployment(deploy):
    return deploy()


@pytest.fixture(scope="module")
def service(deployment):
    return deployment.serve()


@pytest.fixture
def flag_spelling():
    """Have messages name options as the command line does."""
    from preceptor.commands.spelling import as_flag
    from preceptor.core.options import spelling

    token = spelling.set(as_flag)
    yield
    spelling.reset(token)
