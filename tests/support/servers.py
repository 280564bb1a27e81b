"""Postgres and Redis servers of one's own, on loopback, to stop and hang at will."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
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


class Redis(Server):
    def prepare(self):
        self.url = f"redis://127.0.0.1:{self.port}"

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL)
        ping = ["redis-cli", "-u", self.url, "ping"]
        wait_until(lambda: b"PONG" in subprocess.run(ping, capture_output=True).stdout)


if __name__ == "__main__":
    # Runs a command, such as `make test`, with both servers up and named in its environment.
    with Postgres() as postgres, Redis() as redis:
        urls = {"PRECEPTOR_TEST_POSTGRES_URL": postgres.url, "PRECEPTOR_TEST_REDIS_URL": redis.url}
        status = subprocess.run(sys.argv[1:], env=os.environ | urls).returncode
    sys.exit(status)
