"""What each release stored opens whole in this one."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from preceptor.core.bundle import Bundle
from preceptor_training.data.folder import read_dataset
from preceptor_training.prediction import predict
from tests.support.deployments import Deployment


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*/facts.json")), ids=lambda path: path.parent.name)
def release(request):
    return request.param.parent, json.loads(request.param.read_text())


def test_a_bundle_and_a_dataset_give_what_they_gave(release):
    kept, facts = release
    bundle, dataset = Bundle.read(kept / "bundle"), read_dataset(kept / "dataset")
    assert bundle.version == facts["version"]
    np.testing.assert_allclose(predict(bundle, dataset).probabilities, facts["probabilities"], atol=1e-5)
    assert sorted(dataset.episode_hashes()) == bundle.entry("plain").episodes


def test_a_database_exports_and_serves_as_it_did(release, tmp_path):
    kept, facts = release
    (tmp_path / "old.db").write_bytes(gzip.decompress((kept / "preceptor.db.gz").read_bytes()))
    with Deployment(tmp_path, f"sqlite:///{tmp_path / 'old.db'}") as deployment:
        exported = pd.read_parquet(kept / "dataset" / "trajectories.parquet")
        pd.testing.assert_frame_equal(deployment.table("plain")[exported.columns], exported)

        service, request, key = deployment.serve(), facts["request"], facts["key"]
        assert service.post("/decide", request, key=key) == facts["answer"]
        assert service.post("/decide", request | {"request_id": "p9"})["policy"] == facts["answer"]["policy"]
        service.post("/decide", request | {"student": "s2"}, 410)
        service.post("/decide", {"tutor": "tracked", "student": "s0", "request_id": "p2"})
        assert deployment.table("tracked")["pctCorrect"].tolist() == [1, 1]
