"""Postgres, PgBouncer and Redis servers of one's own, on loopback, to stop and hang at will."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from preceptor.demo.ports import free_port


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.05)
    return result


def children(pid, command="."):
    listed = subprocess.run(["pgrep", "-P", str(pid), "-f", command], capture_output=True, text=True).stdout
    return [int(child) for child in listed.split()]


def postgres_program(name):
    found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return str(found[-1]) if found else shutil.which(name)


class Server:
    """A context manager. `start` returns once the server answers."""

    stop_signal = signal.SIGTERM

    def __enter__(self):
        self.port, self.folder = free_port(), tempfile.mkdtemp(prefix="preceptor-server-")
        self.prepare()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self):
        pass

    def stop(self):
        if self.process.poll() is None:
            self.resume()
            self.process.send_signal(self.stop_signal)
            self.process.wait()

    def hang(self):
        self._signal(signal.SIGSTOP)

    def resume(self):
        self._signal(signal.SIGCONT)

    def _signal(self, number):
        self.process.send_signal(number)
        subprocess.run(["pkill", f"-{number.value}", "-P", str(self.process.pid)])


class Postgres(Server):
    stop_signal = signal.SIGINT

    def __init__(self, *settings):
        self.settings = [word for setting in settings for word in ("-c", setting)]
        # Postgres refuses to run as root.
        self.user = "postgres" if os.geteuid() == 0 else None

    def prepare(self):
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        if self.user:
            shutil.chown(self.folder, self.user)
        command = [
            postgres_program("initdb"),
            "--no-sync",
            "-A",
            "trust",
            "-U",
            "postgres",
            "-E",
            "UTF8",
            ".",
        ]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, capture_output=True)

    def start(self):
        command = [postgres_program("postgres"), "-D", ".", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self.process = subprocess.Popen(
            command + self.settings, user=self.user, cwd=self.folder, stderr=subprocess.DEVNULL
        )
        ready = [postgres_program("pg_isready"), "-q", "-d", self.url]
        wait_until(lambda: subprocess.run(ready).returncode == 0)


class PgBouncer(Server):
    """In transaction mode, with one server connection, which all its clients therefore share."""

    stop_signal = signal.SIGKILL  # its gentler signals wait for clients, or are ignored in a background job
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")

    def __init__(self, postgres):
        self.postgres = postgres

    def prepare(self):
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        Path(self.folder).chmod(0o755)
        Path(self.folder, "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.postgres.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n"
        )
        Path(self.folder, "pgbouncer.ini").chmod(0o644)

    def start(self):
        command = [self.program, "-q", "pgbouncer.ini"]
        self.process = subprocess.Popen(command, user=self.postgres.user, cwd=self.folder)
        ready = [postgres_program("pg_isready"), "-q", "-d", self.url]
        wait_until(lambda: subprocess.run(ready).returncode == 0)


class Redis(Server):
    def __init__(self, *options):
        self.options = list(options)

    def prepare(self):
        self.url = f"redis://127.0.0.1:{self.port}"

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen(command + self.options, cwd=self.folder, stdout=subprocess.DEVNULL)
        ping = ["redis-cli", "-u", self.url, "ping"]
        wait_until(lambda: b"PONG" in subprocess.run(ping, capture_output=True).stdout)


@asynccontextmanager
async def far_away(port, seconds):
    """A loopback port that relays to `port`, and delays what passes in each direction."""

    async def relay(reader, writer):
        with suppress(OSError):
            while chunk := await reader.read(1 << 20):
                await asyncio.sleep(seconds)
                writer.write(chunk)
        writer.close()

    async def serve(reader, writer):
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(relay(reader, server_writer), relay(server_reader, writer))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as proxy:
        yield proxy.sockets[0].getsockname()[1]
        await asyncio.sleep(4 * seconds)  # so that the relays see their connections end


if __name__ == "__main__":
    # Runs a command, such as `make test`, with both servers up and named in its environment.
    with Postgres() as postgres, Redis() as redis:
        urls = {"PRECEPTOR_TEST_POSTGRES_URL": postgres.url, "PRECEPTOR_TEST_REDIS_URL": redis.url}
        status = subprocess.run(sys.argv[1:], env=os.environ | urls).returncode
    sys.exit(status)
