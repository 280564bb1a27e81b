"""Stores what this release makes, for every later one to open: `python -m tests.releases.keep`.

Run it once for each release that changes a format, and never change what an earlier run kept.
"""

import gzip
import json
import sqlite3
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from preceptor_service.trajectories.exports import export_dataset
from preceptor_service.trajectories.selection import Selection, begin_export
from preceptor_training.algorithms.bundling import train
from preceptor_training.prediction import predict
from tests.support.deployments import Deployment
from tests.support.policies import remembering


def fill(deployment):
    """A little of everything that the log can hold. Returns a request, and its answer."""
    service, rng = deployment.serve(), np.random.default_rng(0)
    versions = {f"c{seed}": deployment.add(remembering("plain", seed)) for seed in (0, 1)}
    deployment.add(remembering("tracked", tracked=True))
    service.post(
        "/admin/studies", {"name": "trial", "tutor": "plain", "conditions": versions, "consent": "assumed"}
    )
    step = {"type": "step", "request_id": "s1", "action": "elicit", "skills": ["add"], "correct": True}
    service.post("/decide", {"tutor": "tracked", "student": "s0", "request_id": "p1", "events": [step]})
    for student in range(8):
        who = {"tutor": "plain", "student": f"s{student}", "cohort": "autumn"}
        for problem in range(4):
            request = {
                **who,
                "request_id": f"p{problem}",
                "features": {"skill": rng.normal(), "seconds": None},
            }
            answer = service.post("/decide", request)
            service.post("/decide", {**request, "request_id": f"p{problem}-s1", "level": "step"})
        events = [
            {"type": "choice", "request_id": "p4", "action": "PS", "chosen_by": "student"},
            {"type": "result", "request_id": "p4", "reward": rng.normal(), "correct": True},
            {"type": "test", "phase": "post", "score": rng.random(), "name": "isomorphic"},
            {"type": "end", "training_minutes": 30},
        ]
        fallback = [{"type": "choice", "request_id": "p0", "action": "WE"}] * (student == 0)
        service.post("/events", {**who, "events": events + fallback})
    service.post("/admin/consents", {"students": {"s1": False}}, 204)
    service.post("/admin/erasures", {"student": "s2"})
    service.stop()
    return request, answer


def main():
    (kept := Path(__file__).with_name(version("preceptor"))).mkdir()
    with TemporaryDirectory() as folder, Deployment(Path(folder)) as deployment:
        request, answer = fill(deployment)
        selection = deployment.call(begin_export, "test", Selection(tutor="plain"))
        deployment.call(export_dataset, selection, kept / "dataset")
        dataset = deployment.dataset("plain")
        bundle = train("bc", [dataset]).bundle
        bundle.write(kept / "bundle")
        facts = {"key": deployment.admin, "request": request, "answer": answer, "version": bundle.version}
        facts["probabilities"] = predict(bundle, dataset).probabilities.round(6).tolist()
        (kept / "facts.json").write_text(json.dumps(facts))
        with closing(sqlite3.connect(deployment.url.removeprefix("sqlite:///"))) as database:
            (kept / "preceptor.db.gz").write_bytes(gzip.compress(database.serialize()))


if __name__ == "__main__":
    main()
