"""The demo from start to end: simulate, train, serve, play, and wait for Ctrl-C."""

import json
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path
from subprocess import Popen

import httpx
import uvicorn

from preceptor.client import Client
from preceptor.core.errors import PreceptorError
from preceptor.demo.backend import create_backend
from preceptor.demo.classes import CLASSES, PROBABILITY, Lessons
from preceptor.demo.ports import LOOPBACK, free_port
from preceptor.demo.workspace import DATABASE, Workspace, claim, finish
from preceptor_training.progress import say
from preceptor_training.simulation.playing import simulate

TRAININGS = {"mtl-bim": ("its1", "its2"), "em-edm": ("probability",)}
PLAYED = 12  # students of each tutor
TIMEOUT = 30  # seconds; on a busy laptop, a slow answer is no outage


def run(folder: Path, students: int) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), claim(folder) as workspace:
        for course, chooser in CLASSES:
            log = simulate(course, students, 0, chooser)
            log.save(folder / course.tutor.name)
            say(f"Simulated {students:,} students of {course.tutor.name}: {len(log):,} decisions")
        train(workspace)
        show(workspace)


def train(workspace: Workspace) -> None:
    """Train both policies at once, on a core each, and make them live."""
    first, second = (
        workspace.start("train", algorithm, *datasets, "--out", algorithm, OMP_NUM_THREADS="1", TERM="dumb")
        for algorithm, datasets in TRAININGS.items()
    )
    with first as one, second as other:
        for process in (other, one):
            say(finish(process))
    for bundle in TRAININGS:
        workspace.run("policy", "add", bundle, "--live")


def show(workspace: Workspace) -> None:
    key, monitor_key = (workspace.run("key", "create", "--role", role) for role in ("tutor", "monitor"))
    with socket.create_server((LOOPBACK, 0)) as listener, (workspace.folder / "service.log").open("w") as log:
        page, port = f"http://{LOOPBACK}:{listener.getsockname()[1]}", free_port()
        url = f"http://{LOOPBACK}:{port}"
        settings = {"PRECEPTOR_CORS_ORIGINS": page, "PRECEPTOR_DATABASE_TIMEOUT": str(TIMEOUT)}
        with workspace.start("serve", "--port", str(port), log=log, **settings) as service:
            _wait_until_ready(service, url, log.name)
            for course, _ in CLASSES:
                tutor = course.tutor
                with Client(url, key, tutor.name, tutor.actions, TIMEOUT, trust_env=False) as client:
                    shown = Lessons(course, client, PLAYED).play()
                mix = ", ".join(f"{count} {action}" for action, count in shown.most_common())
                say(f"Played {PLAYED} simulated students of {tutor.name} over HTTP: {mix}")

            print(_directions(url, page, key, monitor_key, workspace.folder.resolve()), flush=True)
            with Client(url, key, PROBABILITY.tutor.name, trust_env=False) as client:
                config = uvicorn.Config(create_backend(client, url), log_level="warning", ws="none")
                uvicorn.Server(config).run([listener])


def _directions(url: str, page: str, key: str, monitor_key: str, folder: Path) -> str:
    request = json.dumps({"tutor": PROBABILITY.tutor.name, "student": "you", "request_id": "p1"})
    headers = f"-H 'Authorization: Bearer {key}' -H 'Content-Type: application/json'"
    return (
        "\nMTL-BIM serves its1 and its2, and EM-EDM serves probability. All students were simulated.\n\n"
        f"  Tutor page   {page}/\n"
        f"  Status page  {url.replace('//', f'//demo:{monitor_key}@')}/status\n"
        f"  API docs     {url}/docs\n"
        f"  Database     sqlite:///{folder / DATABASE}\n\n"
        f"curl {url}/decide {headers} -d '{request}'\n\n"
        "Press Ctrl-C to stop."
    )


def _wait_until_ready(service: Popen[str], url: str, log: str) -> None:
    with httpx.Client(trust_env=False) as http:
        while service.poll() is None:
            with suppress(httpx.TransportError):
                if http.get(f"{url}/readyz").is_success:
                    return
            time.sleep(0.1)
    raise PreceptorError(f"the service did not start; see {log}")
