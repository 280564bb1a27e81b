"""One size's deployment: a log of an ITS1 class that took part in a study, and a service on it."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import orjson

from benchmarks.service import ours
from benchmarks.service.workload import Workload, encode
from benchmarks.timings.inputs import COHORT, Inputs, Size
from benchmarks.timings.measuring import Failed
from preceptor.core.bundle import MANIFEST_FILE, Bundle
from preceptor.demo.classes import Lessons
from preceptor_service.access.keys import create_key
from preceptor_service.enrolment.design import Design
from preceptor_service.enrolment.store import open_studies
from preceptor_service.studies.opening import close_study, open_study
from preceptor_training.progress import say
from preceptor_training.simulation.tutors import ITS1
from tests.support.deployments import Deployment, Service, bearer

ACTOR = "benchmark"


class Frontend:
    """As much of a client as `Lessons` needs, at a third of the real one's cost, to fill a log quickly."""

    def __init__(self, stack: ExitStack, port: int, key: str) -> None:
        self._stack, self._port, self._threads = stack, port, threading.local()
        self._headers = bearer(key) | {"Content-Type": "application/json"}

    def decide(self, student: str, request_id: str, **situation: Any) -> SimpleNamespace:
        return SimpleNamespace(**self._post("/decide", student=student, request_id=request_id, **situation))

    def send(self, student: str, *events: dict[str, Any]) -> None:
        self._post("/events", student=student, events=events)

    def _post(self, path: str, **fields: Any) -> dict[str, Any]:
        if not hasattr(self._threads, "http"):
            self._threads.http = self._stack.enter_context(closing(HTTPConnection("127.0.0.1", self._port)))
        self._threads.http.request("POST", path, encode({"tutor": "its1", **fields}), self._headers)
        reply = self._threads.http.getresponse()
        if reply.status != 200:
            raise Failed(reply.read().decode())
        return orjson.loads(reply.read())


class Site(Inputs):
    """Tutor its1 holds the class. Tutor its2 has tracked features, and takes the long episodes."""

    def __init__(self, stack: ExitStack, folder: Path, size: Size, seed: int, postgres: bool) -> None:
        super().__init__(folder, size, seed)
        self._stack, self._postgres = stack, postgres
        self._service: Service | None = None
        self._in_study = self._tried = False

    @cached_property
    def deployment(self) -> Deployment:
        if self._tried:  # or every row would spend minutes on the same failure
            raise Failed("this size's log could not be made")
        self._tried = True
        stores = self._stack.enter_context(ours.start_stores()) if self._postgres else None
        deployment = ours.deploy(self._stack, Workload(self.bundle), stores, tracked=True)
        say(f"Playing {self.size.its1:,} students of its1 through the service")
        conditions = {name: deployment.add(self._variant(), live=False) for name in "AB"}
        deployment.call(
            open_study, ACTOR, Design(name="done", tutor="its1", conditions=conditions, consent="assumed")
        )
        service = deployment.serve(database_timeout=60)
        with ExitStack() as stack:
            frontend = Frontend(stack, service.port, deployment.admin)
            Lessons(ITS1, frontend, self.size.its1, self.seed, COHORT).play()
        service.stop()
        deployment.call(close_study, ACTOR, "done")
        return deployment

    @property
    def service(self) -> Service:
        """With default settings. A new one takes the place of one that was ended at the cap."""
        if self._service is None or self._service.process.poll() is not None:
            self._service = self.deployment.serve()
            self._service.http.timeout = None
        return self._service

    @property
    def database(self) -> str:
        """Its name. A carry-over from the database itself reads and compares as much as a real one."""
        url = self.deployment.url
        return url.rpartition("/")[2] if self._postgres else url.removeprefix("sqlite:///")

    @property
    def new_bundle(self) -> Path:
        self._variant().write(folder := self.folder / self.new)
        return folder

    @property
    def stored(self) -> str:
        return self.deployment.add(self._variant(), live=False)

    @property
    def live(self) -> str:
        return self.deployment.add(self._variant())

    @property
    def key(self) -> str:
        return self.deployment.call(create_key, ACTOR, "tutor", None).id

    @property
    def design(self) -> dict[str, Any]:
        self._in_study = True
        return {"name": self.new, "tutor": "its1", "conditions": {"A": self.stored, "B": self.stored}}

    @property
    def conditions(self) -> str:
        return " ".join(
            f"--condition {name}={version}" for name, version in self.design["conditions"].items()
        )

    @property
    def study(self) -> str:
        self.deployment.call(open_study, ACTOR, design := Design(**self.design))
        return design.name

    @contextmanager
    def tidied(self) -> Iterator[None]:
        """A study that one row left open would change the next row's job."""
        self._in_study = False
        try:
            yield
        finally:
            if self._in_study:
                for study in self.deployment.call(open_studies).values():
                    self.deployment.call(close_study, ACTOR, study.name)

    def _variant(self) -> Bundle:
        """The same graphs under a new version."""
        bundle = Bundle.read(self.bundle)
        manifest = bundle.manifest.model_copy(update={"results": {"copy": self.new}})
        return Bundle(bundle.files | {MANIFEST_FILE: manifest.model_dump_json().encode()})
