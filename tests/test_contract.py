"""What every algorithm promises, checked on the bundle as it is served."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from preceptor.core.errors import InvalidInput
from preceptor.core.tutor import Tutor
from preceptor_training.algorithms.bundling import read_settings, train
from preceptor_training.algorithms.registry import ALGORITHMS
from preceptor_training.data.checking import make_dataset
from preceptor_training.prediction import predict

ACTIONS = {"PS": ["elicit"], "WE": ["tell"], "FWE": ["elicit", "tell"]}
TUTOR = Tutor(name="small", reward="nlg", features=["skill", "seconds", "constant", "never"], actions=ACTIONS)
SETTINGS = {"constant": {"action": "WE"}}


@cache
def logged():
    rng, rows = np.random.default_rng(0), []
    for student in range(24):
        episode = {
            "student": student,
            "pretest": rng.random(),
            "posttest": rng.random(),
            "training_minutes": 9 + student,
        }
        for problem in range(rng.integers(2, 5)):
            action = rng.choice(list(ACTIONS)) if problem else "PS"
            rows.append({**episode, "action": action, "level": "problem", "allowed": "" if problem else "PS"})
            rows.append({**episode, "action": rng.choice(ACTIONS[action]), "level": "step"})
    features = {"skill": rng.normal(size=len(rows)), "seconds": rng.lognormal(3, 3, len(rows))}
    return make_dataset(TUTOR, pd.DataFrame(rows).assign(**features, constant=1, never=np.nan))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_probabilities_are_masked_finite_and_causal(algorithm):
    dataset = logged()
    bundle, rows = train(algorithm, [dataset], SETTINGS.get(algorithm)).bundle, dataset.decisions
    assert (
        read_settings(algorithm, bundle.manifest.settings).model_dump(mode="json") == bundle.manifest.settings
    )
    usual = predict(bundle, dataset).probabilities

    late, rng = rows.positions() >= 4, np.random.default_rng(1)
    wild = rng.choice([np.nan, 1e15, -1e15, 0, 1e-30], rows.inputs.shape).astype(np.float32)
    other = np.where(
        rows.positions() >= 3, (rows.allowed * rng.random(rows.allowed.shape)).argmax(axis=1), rows.action
    )
    changed = replace(rows, inputs=np.where(late[:, None], wild, rows.inputs), action=other)
    probabilities, clusters, _ = predict(bundle, replace(dataset, decisions=changed))
    np.testing.assert_allclose(probabilities[~late], usual[~late], atol=1e-6)
    np.testing.assert_allclose(probabilities.sum(axis=1, where=rows.allowed), 1)
    np.testing.assert_allclose(clusters.sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("algorithm", ["em-edm", "mtl-bim"])
def test_one_seed_gives_one_version(algorithm):
    assert len({train(algorithm, [logged()], seed=3).bundle.version for _ in range(2)}) == 1


def test_what_cannot_be_learnt_from_is_refused():
    dataset = logged()
    for part, cause in [
        (dataset.rows(dataset.decisions.episode == 0), "one student"),
        (dataset.rows((dataset.table["action"] == "PS").to_numpy()), "only one action"),
        (dataset.rows(~dataset.free), "forced"),
        (dataset.rows(np.zeros(len(dataset), dtype=bool)), "no decisions"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            train("bc", [part])
    with pytest.raises(InvalidInput, match="no setting depth"):
        train("bc", [dataset], {"depth": 3})
