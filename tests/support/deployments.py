"""A database with the real service running on it."""

import asyncio
import io
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from uuid import uuid4

import httpx
import pyarrow.parquet

from preceptor_service.access.keys import create_key
from preceptor_service.policies.store import add_policy
from preceptor_service.storage.database import Database
from preceptor_service.storage.migrating import migrate
from preceptor_service.trajectories.assembling import Trajectories
from preceptor_service.trajectories.selection import Selection, begin_export
from preceptor_training.data.checking import make_dataset
from tests.support.servers import free_port, wait_until


def run_async(coroutine):
    """In a thread, since Playwright keeps a loop running in the test's own."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, coroutine).result()


class Deployment:
    """A context manager, which stops the services that it started."""

    def __init__(self, folder, database_url=None, redis_url=None):
        self.folder, self.services = folder, []
        self.url = database_url or f"sqlite:///{folder / uuid4().hex}.db"
        # A busy test machine is no outage.
        self.env = {
            "PRECEPTOR_DATABASE_URL": self.url,
            "PRECEPTOR_REDIS_URL": redis_url or "",
            "PRECEPTOR_DATABASE_TIMEOUT": "20",
        }
        self.call(migrate)
        self.admin = self.key("admin")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for service in self.services:
            service.stop()

    def call(self, work, *arguments, **options):
        """Run a function of a connection as one transaction."""

        async def run():
            database = Database(self.url, 60)
            try:
                return await database.transact(work, *arguments, **options)
            finally:
                await database.close()

        return run_async(run())

    def key(self, role, tutor=None):
        return self.call(create_key, "test", role, tutor).key

    def add(self, bundle, live=True):
        return self.call(add_policy, "test", bundle, live=live)

    def serve(self, workers=1, port=None, **settings):
        env = self.env | {f"PRECEPTOR_{name.upper()}": str(value) for name, value in settings.items()}
        self.services.append(Service(self.folder, env, self.admin, workers, port or free_port()))
        self.services[-1].wait_ready()
        return self.services[-1]

    def table(self, tutor, **filters):
        """The export's table, read in this process."""
        return self._export(tutor, filters)[1]

    def dataset(self, tutor, **filters):
        return make_dataset(*self._export(tutor, filters))

    def _export(self, tutor, filters):
        def read(connection):
            trajectories = Trajectories(
                connection, begin_export(connection, "test", Selection(tutor=tutor, **filters))
            )
            table = pyarrow.concat_tables([trajectories.schema.empty_table(), *trajectories.chunks()])
            return trajectories.tutor.definition, table.to_pandas()

        return self.call(read)


class Service:
    def __init__(self, folder, env, key, workers, port):
        self.port, self.url, self.log = port, f"http://127.0.0.1:{port}", folder / f"service-{port}.log"
        command = [sys.executable, "-m", "preceptor", "serve", "--port", str(port), "--workers", str(workers)]
        with self.log.open("ab") as log:
            # Its metrics folder goes under the test's, where a SIGKILL leaves no litter.
            env = os.environ | env | {"TMPDIR": str(folder)}
            self.process = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)
        self.http = httpx.Client(base_url=self.url, headers=bearer(key), timeout=60, trust_env=False)

    def wait_ready(self):
        def is_ready():
            assert self.process.poll() is None, self.log.read_text()
            with suppress(httpx.TransportError):
                return self.http.get("/readyz").is_success

        wait_until(is_ready)

    def stop(self):
        self.http.close()
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)

    def post(self, path, body, status=200, key=None):
        reply = self.http.post(path, json=body, headers=key and bearer(key))
        assert reply.status_code == status, reply.text
        return reply.json() if reply.content else None

    def download(self, tutor, **query):
        reply = self.http.get("/trajectories", params={"tutor": tutor, "format": "parquet", **query})
        assert reply.status_code == 200, reply.text
        return pyarrow.parquet.read_table(io.BytesIO(reply.content)).to_pandas()


def bearer(key):
    return {"Authorization": f"Bearer {key}"}
