"""A row for each job of the two clients. Each runs as a program of its own, so the memory is the client's."""

import sys
from pathlib import Path

from benchmarks.service.workload import TRACKED, encode
from benchmarks.timings.deployment import Site
from benchmarks.timings.endpoints import step
from benchmarks.timings.measuring import Reading, time_program
from benchmarks.timings.rows import BESIDE_LOG, EPISODE, ITS1, Row
from preceptor_training.simulation.tutors import WORLDS

PROGRAMS = {
    "Python": [sys.executable, "-P", str(Path(__file__).with_name("frontend.py"))],
    "JavaScript": ["node", str(Path(__file__).with_name("frontend.mjs"))],
}
JOBS = {
    "lesson": ("`decide`, a whole episode", EPISODE),
    "backlog": ("a backlog of steps", EPISODE),
    "newcomers": ("`decide`, once for each student", ITS1),
    "token": ("`token`", BESIDE_LOG),
    "trajectories": ("`trajectories`", ITS1),
}


def client(language: str, job: str) -> Row:
    note, grows = JOBS[job]

    def measure(site: Site, cap: float) -> Reading:
        # Newcomers go to its2 as well, so that the class in its1 keeps its size.
        tutor = WORLDS["its1"].tutor if job == "trajectories" else TRACKED
        order = {"job": job, "url": site.service.url, "key": site.deployment.admin, "tutor": tutor.name}
        order |= {"actions": tutor.actions, "student": site.new, "students": site.size.its1}
        order["steps"] = [step(number) for number in range(site.size.episode)]
        (site.folder / "order.json").write_bytes(encode(order))
        return time_program([*PROGRAMS[language], "order.json"], site.folder, {}, cap)

    return Row(f"{language} client: {note}", grows, measure)


CLIENTS = [
    *(client("Python", job) for job in JOBS),
    *(client("JavaScript", job) for job in ("lesson", "backlog", "newcomers")),
]
