"""`preceptor.compare` and `preceptor.strategies`, and the environment that a private Ray cluster gets."""

import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace

import pytest

import preceptor
from preceptor_training.comparison.parallel import workers
from tests.imitation.classes import planted_class

DATA = planted_class(4, 12, slopes=(3,))[0]


def test_a_comparison_gives_tables_and_prints_nothing(capsys, tmp_path):
    result = preceptor.compare(DATA, "bc", folds=2, jobs=1)
    assert result.scores["split"].tolist() == ["fold 1", "fold 2"]
    assert result.tables["task1-problem"]["log loss"].item() == result.scores["log loss"].mean()
    assert result.summary in repr(result) and "<table" in result._repr_html_()
    assert result.save(str(tmp_path / "out")).exists() and not capsys.readouterr().out


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: preceptor.compare(DATA, folds=1), "folds=1 is not"),
        (lambda: preceptor.compare(DATA, jobs=0), "jobs=0 is not"),
        (lambda: preceptor.compare(DATA, backend="dask"), "backend='dask' is not one of local, ray"),
        (lambda: preceptor.compare(DATA, demonstrations="best"), "demonstrations='best' is not"),
        (lambda: preceptor.compare(DATA.frame), "from_frame"),
        (lambda: preceptor.strategies(len, DATA), "only a trained em-edm policy"),
        (lambda: preceptor.strategies(preceptor.train("random", DATA), DATA), "only em-edm finds"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(preceptor.InvalidInput, match=message):
        call()


def test_a_private_cluster_starts_in_a_quiet_environment_which_is_then_undone(monkeypatch):
    """A stand-in for Ray records the environment at its start, changes it, and fails."""
    seen = {}

    def init(address, **options):
        seen.update(os.environ, marker=Path.home().joinpath("ray_bootstrap_config.yaml").exists())
        os.environ["SET_BY_RAY"] = "1"
        raise RuntimeError(address)

    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(init=init, __spec__=ModuleSpec("ray", None)))
    monkeypatch.setitem(sys.modules, "ray.util.joblib", SimpleNamespace(register_ray=None))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    before = dict(os.environ)
    with pytest.raises(RuntimeError, match="local"), workers("ray", 1):
        pass
    assert seen["RAY_USAGE_STATS_ENABLED"] == seen["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert seen["marker"] and dict(os.environ) == before
