"""Preceptor as users install it: `pytest tests/packaging/installs.py`.

The file's name keeps it out of `make test`, since it needs a package index and a few minutes.
"""

import io
import json
import os
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest

from tests.support.deployments import Service, bearer
from tests.support.policies import PLAIN, remembering
from tests.support.servers import free_port

ROOT = Path(__file__).parents[2]
ENV = {name: value for name, value in os.environ.items() if not name.startswith(("PRECEPTOR_", "PYTHON"))}
PACKAGES = {
    "preceptor": "preceptor",
    "app/preceptor_service": "preceptor_service",
    "training/preceptor_training": "preceptor_training",
    "migrations": "preceptor_service/migrations",
}
IMPORT = "import log.csv --tutor fractions.toml --state before --out logs"
USES_THE_CLIENT = """
import sys
from preceptor.client import Client
import app, training
with Client(*sys.argv[1:], "fractions", {"PS": [], "WE": []}, 30, trust_env=False) as client:
    decision = client.decide("s2", "p1", features={"skill": 0.5, "seconds": 20})
print(app.OWNER, training.OWNER, decision.policy)
"""


def run(*command, cwd, succeeds=True):
    done = subprocess.run(command, cwd=cwd, env=ENV, capture_output=True, text=True)
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done.stdout.strip() if succeeds else done.stderr


class Environment:
    """A new virtual environment. The tests share it, so that torch is unpacked once."""

    def __init__(self, folder):
        self.folder, self.python, self.command = folder, folder / "bin/python", folder / "bin/preceptor"
        run(sys.executable, "-m", "venv", folder, cwd=folder)

    def pip(self, *arguments):
        return run(self.python, "-m", "pip", *arguments, cwd=self.folder)

    def install(self, url, extras=""):
        self.pip("uninstall", "--yes", "preceptor")
        requirement = f"preceptor{extras} @ {url}"
        self.pip("install", "--no-compile", "--constraint", ROOT / "constraints.txt", requirement)
        (origin,) = self.folder.glob("lib/*/site-packages/preceptor-*.dist-info/direct_url.json")
        assert url.endswith(json.loads(origin.read_text())["url"])


class InstalledService(Service):
    """Two workers, since each is a new interpreter that must find the packages for itself."""

    def __init__(self, command, folder, key):
        port = free_port()
        self.url, self.log = f"http://127.0.0.1:{port}", folder / "service.log"
        serve = [command, "serve", "--port", str(port), "--workers", "2"]
        with self.log.open("wb") as log:
            env = ENV | {"PRECEPTOR_DATABASE_TIMEOUT": "20"}
            self.process = subprocess.Popen(serve, cwd=folder, env=env, stdout=log, stderr=log)
        self.http = httpx.Client(base_url=self.url, headers=bearer(key), timeout=60, trust_env=False)


class Project:
    """A user's folder, with a log and with packages that are named as the repository's folders are."""

    def __init__(self, folder, environment):
        self.folder, self.environment = folder, environment
        for package in ("app", "training", "migrations"):
            (folder / package).mkdir()
            (folder / package / "__init__.py").write_text("OWNER = 'user'\n")
        skill, seconds = np.random.default_rng(0).random((2, 600))
        log = {"student": np.arange(600) // 20, "skill": skill, "seconds": 60 * seconds}
        actions = {"action": np.where(skill > 0.5, "PS", "WE"), "chosen_by": "student"}
        pd.DataFrame(log | actions).to_csv(folder / "log.csv", index=False)
        PLAIN.model_copy(update={"name": "fractions"}).write(folder / "fractions.toml")

    def preceptor(self, line, succeeds=True):
        return run(self.environment.command, *shlex.split(line), cwd=self.folder, succeeds=succeeds)

    def python(self, *arguments, succeeds=True):
        return run(self.environment.python, *arguments, cwd=self.folder, succeeds=succeeds)

    @contextmanager
    def serving(self, key):
        service = InstalledService(self.environment.command, self.folder, key)
        try:
            service.wait_ready()
            yield service
        finally:
            service.stop()

    def serve_and_export(self):
        """Puts the bundle in `policy` live, and returns its decision for a skilled student."""
        assert "schema" in self.preceptor("migrate")
        version = self.preceptor("policy add policy --live")
        key = self.preceptor("key create --role admin")
        request = {"tutor": "fractions", "student": "s1", "request_id": "p1"}
        with self.serving(key) as service:
            decision = service.post("/decide", request | {"features": {"skill": 0.9, "seconds": 20}})
            (row,) = service.download("fractions").itertuples()
            assert self.python("-c", USES_THE_CLIENT, service.url, key) == f"user user {version}"
            as_text = service.http.get("/trajectories", params={"tutor": "fractions", "format": "csv"}).text
            assert version in service.http.get("/status").text
        assert (row.action, row.probability) == (decision["action"], decision["probability"])
        assert (row.policy, row.skill) == (version, 0.9)
        assert len(pd.read_csv(io.StringIO(as_text))) == 2
        assert "Wrote 2 decisions" in self.preceptor("export fractions --out exported")
        return decision


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("venv"))


@pytest.fixture(scope="module")
def urls(environment, tmp_path_factory):
    """The working tree as a wheel, and as a repository of its own, so that uncommitted work is tested too."""
    wheels, repository = tmp_path_factory.mktemp("wheels"), tmp_path_factory.mktemp("repository")
    environment.pip("wheel", "--no-deps", "--wheel-dir", wheels, ROOT)
    run("git", "init", cwd=repository)
    git = ("git", f"--git-dir={repository / '.git'}", f"--work-tree={ROOT}")
    run(*git, "add", ".", cwd=ROOT)
    run(*git, "-c", "user.name=test", "-c", "user.email=", "commit", "--message", "Snapshot", cwd=ROOT)
    # Older pips refuse a git URL that has no host.
    return {"wheel": next(wheels.glob("*.whl")).as_uri(), "git": f"git+file://localhost{repository}"}


@pytest.fixture
def project(tmp_path, environment):
    return Project(tmp_path, environment)


def test_without_the_train_extra_it_serves_and_says_what_training_needs(environment, urls, project):
    environment.install(urls["wheel"])
    assert "No module named 'torch'" in project.python("-c", "import torch", succeeds=False)

    project.preceptor(IMPORT)
    for line in ("train bc logs --out policy", "compare logs", "analyze logs", "demo --students 20"):
        refusal = project.preceptor(line, succeeds=False)
        assert "pip install" in refusal and "[train]" in refusal and "Traceback" not in refusal, refusal
    assert "Wrote random-" in project.preceptor("train random fractions.toml --out rule")
    remembering("fractions").write(project.folder / "policy")
    assert "600 rows" in project.preceptor("predict policy logs --out predicted.csv")
    project.serve_and_export()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_with_the_train_extra_it_goes_from_a_log_to_decisions(environment, urls, project, source):
    environment.install(urls[source], "[train]")
    project.preceptor(IMPORT)
    project.preceptor("train bc logs --out policy")
    assert project.serve_and_export()["probabilities"]["PS"] > 0.8


def test_every_file_of_the_packages_is_installed(environment, urls):
    environment.install(urls["wheel"])
    (installed,) = environment.folder.glob("lib/*/site-packages")
    for source, target in PACKAGES.items():
        files = [path.relative_to(ROOT / source) for path in (ROOT / source).rglob("*") if path.is_file()]
        missing = [
            file for file in files if file.suffix != ".pyc" and not (installed / target / file).exists()
        ]
        assert files and not missing
    (record,) = installed.glob("preceptor-*.dist-info/RECORD")
    assert all(line.startswith(("preceptor", "../")) for line in record.read_text().splitlines())


def test_it_runs_as_a_module_beside_the_users_own_app(environment, urls, project):
    environment.install(urls["wheel"])
    assert "schema" in project.python("-m", "preceptor", "migrate")
