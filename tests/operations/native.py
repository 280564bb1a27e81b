"""Runs docker-compose.yml without Docker: its own commands, settings and files, on loopback.

Only host names, ports and paths are changed, and a list replaces Docker's name server.
"""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory

import httpx
import yaml

from tests.support.servers import Postgres, free_port, postgres_program, wait_until

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ("docker-compose", "nginx", "prometheus", "promtool", "redis-server", "psql", "wget")
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
MISSING = [program for program in PROGRAMS if not shutil.which(program, path=PATH)]


def configure(folder, **variables):
    """`docker-compose config`, on a copy of .env.example with these variables added."""
    lines = "".join(f"{name}={value}\n" for name, value in variables.items())
    (folder / ".env").write_text((ROOT / ".env.example").read_text() + lines)
    command = ["docker-compose", "--env-file", folder / ".env", "--profile", "train", "config"]
    return subprocess.run(command, cwd=ROOT, env={"PATH": PATH}, capture_output=True, text=True)


class Compose(ExitStack):
    def __init__(self, **variables):
        super().__init__()
        self.folder = Path(self.enter_context(TemporaryDirectory(prefix="preceptor-compose-")))
        self.folder.chmod(0o755)
        done = configure(self.folder, POSTGRES_PASSWORD=token_hex(), REDIS_PASSWORD=token_hex(), **variables)
        assert done.returncode == 0, done.stderr
        self.services, self.running = yaml.safe_load(done.stdout)["services"], {}
        self.replicas = [free_port() for _ in range(self.services["service"]["deploy"]["replicas"])]
        self.ports = {inside: free_port() for inside in ("6379", "8080", "9090")}

    def up(self):
        self._start_postgres()
        self._copy_files()
        self.callback(lambda: [self.stop(name) for name in ("proxy", "prometheus", "service", "redis")])
        self.start("redis")
        self.resume()
        self.start("proxy")
        self.start("prometheus")
        url = f"http://127.0.0.1:{self.ports['8080']}"
        self.http = self.enter_context(httpx.Client(base_url=url, timeout=60, trust_env=False))

    def resume(self):
        """What `up` does when only the replicas are stopped."""
        self.run("migrate", self.command("migrate"))
        self.start("service")

    def start(self, name):
        """Starts whichever of its processes are not running, and waits for its own health check."""
        ports = self.replicas if name == "service" else [None]
        for port in ports:
            if (name, port) not in self.running or self.running[name, port].poll() is not None:
                log = self.folder / f"{name}.log"
                with log.open("ab") as sink:
                    log.chmod(0o666)  # nginx opens it again, as /dev/stdout
                    command, options = self._process(name, self.command(name), port)
                    self.running[name, port] = subprocess.Popen(command, stdout=sink, stderr=sink, **options)
        for port in ports:
            wait_until(lambda port=port: self._has_started(name, port))

    def stop(self, name):
        for process in [process for (owner, _), process in self.running.items() if owner == name]:
            process.terminate()
            process.wait(60)

    def run(self, name, command, **streams):
        """A command in that service's environment, as `docker compose exec` runs it."""
        command, options = self._process(name, command)
        done = subprocess.run(command, **options, **{"stdout": subprocess.PIPE} | streams)
        assert done.returncode == 0, command
        return done.stdout

    def command(self, name, *arguments):
        service = self.services[name]
        return [*service.get("entrypoint", []), *(arguments or service["command"])]

    def is_healthy(self, name, port=None):
        kind, *command = self.services[name]["healthcheck"]["test"]
        command, options = self._process(
            name, ["sh", "-c", *command] if kind == "CMD-SHELL" else command, port
        )
        return subprocess.run(command, capture_output=True, **options).returncode == 0

    def environment(self, name):
        given = self.services[name].get("environment", {})
        return {key: self._local(str(value)) for key, value in given.items()}

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def _has_started(self, name, port):
        assert self.running[name, port].poll() is None, self.log(name)
        # A replica's check starts Python, which is too costly to poll with.
        with socket.socket() as probe:
            return not (port and probe.connect_ex(("127.0.0.1", port))) and self.is_healthy(name, port)

    def _process(self, name, command, port=None):
        env = {"PATH": PATH, "TMPDIR": str(self.folder / "tmp"), "OMP_NUM_THREADS": "1"}
        command = [self._local(word, port) for word in command]
        if name == "postgres":
            env |= {"PGHOST": "127.0.0.1", "PGPORT": str(self.ports["5432"])}
            env["PGPASSWORD"] = self.environment(name)["POSTGRES_PASSWORD"]  # in place of its trusted socket
            command[0] = postgres_program(command[0])
        if command[0] == "redis-server":
            command += ["--bind", "127.0.0.1"]
        # Those that are not in the checkout's environment can run without privileges here too.
        user = "nobody" if name in ("proxy", "prometheus") and os.geteuid() == 0 else None
        return command, {"env": env | self.environment(name), "cwd": self.folder, "user": user}

    def _local(self, text, port=None):
        changes = {inside: str(outside) for inside, outside in self.ports.items()}
        changes |= {
            "8000": str(port),
            "0.0.0.0": "127.0.0.1",
            "@postgres": "@127.0.0.1",
            "@redis": "@127.0.0.1",
        }
        changes |= {path: f"{self.folder}{path}" for path in ("/etc/preceptor", "/var/lib/monitor", "/tmp")}
        changes["=/prometheus"] = f"={self.folder}/prometheus"
        names = "|".join(rf"\b{name}" if name.isdigit() else re.escape(name) for name in changes)
        return re.sub(rf"(?:{names})\b", lambda found: changes[found[0]], text)

    def _start_postgres(self):
        """As the image does it: a superuser with a password, and a database of the same name."""
        given = self.services["postgres"]
        server = self.enter_context(Postgres(*shlex.split(given["command"])[2::2]))
        self.ports["5432"] = server.port
        user, password = (given["environment"][f"POSTGRES_{name}"] for name in ("USER", "PASSWORD"))
        Path(server.folder, "pg_hba.conf").write_text("host all all 127.0.0.1/32 scram-sha-256\n")
        script = f"CREATE ROLE {user} LOGIN SUPERUSER PASSWORD '{password}'; CREATE DATABASE {user};"
        script += "SELECT pg_reload_conf();"
        command = [postgres_program("psql"), "-v", "ON_ERROR_STOP=1", server.url]
        subprocess.run(command, input=script, text=True, check=True, capture_output=True)
        assert self.is_healthy("postgres")

    def _copy_files(self):
        for path in ("etc/preceptor", "var/lib/monitor", "tmp", "prometheus"):
            (self.folder / path).mkdir(parents=True)
            (self.folder / path).chmod(0o777)
        files = {path.name: self._local(path.read_text()) for path in (ROOT / "docker").iterdir()}
        addresses = [f"127.0.0.1:{port}" for port in self.replicas]
        line = re.search(r"^server .*", files["replicas.conf"], re.MULTILINE)[0].replace(" resolve", "")
        files["replicas.conf"] = "\n".join(re.sub(r"service:\w+", address, line) for address in addresses)
        files["nginx.conf"] = files["nginx.conf"].replace("listen ", "listen 127.0.0.1:")
        scraping = yaml.safe_load(files["prometheus.yml"])
        (job,) = scraping["scrape_configs"]
        del job["dns_sd_configs"]
        job |= {"static_configs": [{"targets": addresses}], "scrape_interval": "2s"}
        files["prometheus.yml"] = yaml.safe_dump(scraping)
        for name, text in files.items():
            (self.folder / "etc/preceptor" / name).write_text(text)
