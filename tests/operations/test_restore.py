"""SQLite's backup. Postgres's is tried in test_compose.py, since its commands go through Compose."""

import shutil
import subprocess

import httpx
import pytest

from tests.operations.native import PATH
from tests.operations.restoring import check_restore, documented
from tests.support.deployments import Deployment
from tests.support.policies import remembering
from tests.support.servers import Redis


@pytest.mark.skipif(not all(map(shutil.which, ("sqlite3", "redis-server"))), reason="needs sqlite3 and Redis")
def test_sqlite_is_restored_under_a_cache_that_is_ahead(tmp_path):
    def follow(title):
        script = "\n".join(documented(title))
        subprocess.run(["sh", "-ec", script], cwd=tmp_path, env={"PATH": PATH}, check=True)

    def restore():
        service.process.kill()  # which leaves a write-ahead log that is newer than the backup
        service.stop()
        follow("Restore SQLite")
        deployment.serve(port=service.port)

    with (
        Redis() as redis,
        Deployment(tmp_path, f"sqlite:///{tmp_path}/preceptor.db", redis.url) as deployment,
    ):
        deployment.add(bundle := remembering())
        service = deployment.serve()
        with httpx.Client(base_url=service.url, timeout=60, trust_env=False) as http:
            check_restore(http, deployment, bundle, lambda: follow("Back up SQLite"), restore)


def test_a_postgres_dump_is_private_and_a_failed_one_keeps_the_last(tmp_path):
    for docker in ("echo whole", "echo half; false"):
        script = [f"umask 022; docker() {{ {docker}; }}", *documented("Back up Postgres")]
        subprocess.run(["sh", "-c", "\n".join(script)], cwd=tmp_path)
        dump = tmp_path / "preceptor.dump"
        assert (dump.read_text(), dump.stat().st_mode & 0o777) == ("whole\n", 0o600)
