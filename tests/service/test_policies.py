import json
from hashlib import sha256

import numpy as np
import pytest
import torch
from prometheus_client.parser import text_string_to_metric_families

from preceptor.core.bundle import MANIFEST_FILE, Bundle
from preceptor.core.drift import Profile
from preceptor.core.errors import Conflict, InvalidInput
from preceptor.core.tutor import Tutor
from preceptor_service.policies.store import list_policies, promote, read_bundle
from preceptor_service.tutors.store import add_tutor
from tests.support.policies import ACTIONS, PLAIN, Remembering, bundle_of, remembering
from tests.support.servers import wait_until


def test_promotion_spares_open_episodes_and_rollback_moves_them(lessons):
    service, tutor, old = lessons.service, lessons.tutor, lessons.version
    new = lessons.deployment.add(remembering(tutor, seed=1), live=False)
    lessons.decide("early", "p1")
    lessons.send("late", lessons.choice("p0", "WE"))
    service.post("/admin/policies/promote", {"tutor": tutor, "version": new})
    assert [lessons.decide(student, "p2")["policy"] for student in ("early", "late")] == [old, new]

    assert service.post("/admin/policies/rollback", {"tutor": tutor})["version"] == old
    assert lessons.decide("late", "p2")["policy"] == new
    assert lessons.decide("late", "p3")["policy"] == old
    assert lessons.check_predict_reproduces() == 3
    listed = {
        row["version"]: row["status"]
        for row in service.http.get("/admin/policies").json()
        if row["tutor"] == tutor
    }
    assert listed == {old: "live", new: "rolled back"}
    assert (
        "no earlier policy"
        in service.post("/admin/policies/rollback", {"tutor": tutor}, 409)["error"]["message"]
    )


def test_every_worker_switches_with_no_failed_request(deployment, make_lessons):
    lessons = make_lessons(deployment, deployment.serve(workers=2))
    lessons.service.http.headers["Connection"] = "close"
    students = iter(range(10**6))
    new = deployment.add(remembering(lessons.tutor, seed=1))
    wait_until(lambda: {lessons.decide(next(students), "p1")["policy"] for _ in range(30)} == {new})

    counted = [
        float(line.split()[-1])
        for line in lessons.service.http.get("/metrics").text.splitlines()
        if line.startswith("preceptor_decisions_total")
    ]
    assert sum(counted) == next(students)


def test_a_stored_version_is_the_bundle_and_never_changes(lessons):
    assert lessons.deployment.add(lessons.bundle) == lessons.version
    assert lessons.deployment.call(read_bundle, lessons.version).files == lessons.bundle.files
    assert len(lessons.deployment.call(list_policies, lessons.tutor)) == 1


def test_a_bundle_that_fails_its_checks_never_goes_live(lessons, make_lessons):
    deployment, graph = lessons.deployment, f"{lessons.tutor}.onnx"
    manifest = json.loads(lessons.bundle.files[MANIFEST_FILE])
    manifest["tutors"][0]["graph_sha256"] = sha256(b"no graph").hexdigest()
    with pytest.raises(InvalidInput, match="unusable graph"):
        deployment.add(Bundle({MANIFEST_FILE: json.dumps(manifest).encode(), graph: b"no graph"}))
    with pytest.raises(InvalidInput, match="needs features"):
        deployment.add(remembering(lessons.tutor, tracked=True))
    with pytest.raises(InvalidInput, match="no policy for tutor"):
        deployment.call(promote, "test", lessons.tutor, make_lessons(deployment, None).version)
    assert [row.version for row in deployment.call(list_policies, lessons.tutor)] == [lessons.version]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ({"plain.onnx": b"cut"}, "checksum"),
        ({MANIFEST_FILE: b"{"}, "damaged manifest"),
        ({MANIFEST_FILE: b'{"format": 99}'}, "not 99"),
    ],
)
def test_a_damaged_bundle_says_what_is_wrong(damage, cause):
    with pytest.raises(InvalidInput, match=cause):
        Bundle(remembering("plain").files | damage)


def test_a_graph_that_gives_nan_is_refused():
    graph = Remembering(PLAIN)
    with torch.no_grad():
        graph.cell.bias.fill_(float("nan"))
    with pytest.raises(InvalidInput, match="not finite"):
        bundle_of(graph, PLAIN)


@pytest.mark.parametrize(
    "change", [{"features": ["skill"]}, {"reward": "nlg"}, {"actions": {"PS": [], "WE": []}}]
)
def test_a_tutor_changes_only_by_gaining_features(lessons, change):
    definition = {"name": lessons.tutor, "features": PLAIN.features, "actions": ACTIONS} | change
    with pytest.raises(Conflict, match=next(iter(change))):
        lessons.deployment.call(add_tutor, "test", Tutor(**definition))


def test_metrics_show_drift_fallbacks_and_errors(deployment, make_lessons):
    lessons = make_lessons(deployment, deployment.serve())
    manifest = lessons.bundle.manifest.model_copy(deep=True)
    manifest.tutors[0].profile = Profile.of(np.random.default_rng(1).normal(size=(2000, 2)))
    version = deployment.add(
        Bundle(lessons.bundle.files | {MANIFEST_FILE: manifest.model_dump_json().encode()}), live=False
    )
    lessons.service.post("/admin/policies/promote", {"tutor": lessons.tutor, "version": version})
    for number, skill in enumerate(lessons.rng.normal(size=240)):
        lessons.decide(number % 40, number, features={"skill": skill, "seconds": 99})
    lessons.send(0, lessons.choice(0, "WE"))
    lessons.decide(0, "p1", 422, allowed=[])
    lessons.decide(1, 1)  # a repeat rebuilds nothing, and a rollback does
    lessons.service.post("/admin/policies/rollback", {"tutor": lessons.tutor})
    lessons.send(1, lessons.choice("own", "WE", chosen_by="student"))
    lessons.service.post("/admin/policies/promote", {"tutor": lessons.tutor, "version": version})

    families = text_string_to_metric_families(lessons.service.http.get("/metrics").text)
    value = {
        (s.name.removeprefix("preceptor_"), *s.labels.values()): s.value for f in families for s in f.samples
    }
    assert value["feature_drift", "seconds", lessons.tutor] == pytest.approx(0.75, abs=0.01)
    assert value["feature_drift", "skill", lessons.tutor] < 0.12
    assert value["request_seconds_count", "/decide"] == 242
    counts = [("fallbacks_total", lessons.tutor), ("errors_total", "invalid"), ("cache_rebuilds_total",)]
    assert [value[name] for name in counts] == [1, 1, 1]
