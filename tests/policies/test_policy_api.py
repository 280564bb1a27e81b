"""`train`, `load_policy` and `simulate`, as a notebook uses them."""

import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import preceptor
from preceptor import InvalidInput, Tutor
from preceptor_training.algorithms.registry import ALGORITHMS
from preceptor_training.data.checking import make_dataset
from preceptor_training.simulation import valuing
from preceptor_training.simulation.tutors import FOLDER, ITS2
from tests.support.pages import ROOT


@pytest.fixture(scope="module")
def log():
    return preceptor.simulate("its1", students=20)


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def test_one_seed_gives_one_policy_and_the_callers_state_is_left_alone():
    """It runs in a new interpreter, since the first training also imports libraries."""
    done = subprocess.run([sys.executable, "-m", "tests.policies.notebook"], cwd=ROOT, capture_output=True)
    assert (done.returncode, done.stdout) == (0, b""), done.stderr.decode()
    assert b"INFO" not in done.stderr


def test_a_saved_policy_predicts_what_the_command_writes(log, cli, tmp_path):
    policy = preceptor.train("constant", log.tutor, action="WE", exploration=0.5)
    policy.save(str(tmp_path / "policy"))
    log.save(tmp_path / "log")
    assert preceptor.load_policy(str(tmp_path / "policy")).version == policy.version
    cli("predict", "policy", "log", "--out", "predicted.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "predicted.csv"), policy.predict(log))
    assert set(policy.predict(log)["p_WE"]) == {0.75}


def test_a_policy_shows_as_escaped_html():
    policy = preceptor.train("random", Tutor(name="t", features=[], actions={"<b>x": [], "y": []}))
    assert policy.version in repr(policy) and policy.version in policy._repr_html_()
    assert "&lt;b&gt;x" in policy._repr_html_() and "<b>x" not in policy._repr_html_()


def test_fixed_rules_need_no_torch():
    script = (
        "import sys, preceptor\n"
        "for name, settings in [('random', {}), ('expert', {}), ('constant', {'action': 'PS'})]:\n"
        "    preceptor.train(name, sys.argv[1], **settings)\n"
        "assert not {'torch', 'scipy', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, FOLDER / "its2.toml"], check=True)


def test_a_constant_bundle_and_function_play_as_the_named_constant_does():
    bundle = preceptor.train("constant", ITS2.tutor, action="FWE", step="tell")
    policies = ["FWE/tell", bundle, lambda rows: rows.level.map({"problem": "FWE", "step": "tell"})]
    assert len({preceptor.true_value("its2", 2, policy).value for policy in policies}) == 1


def test_a_simulation_is_a_dataset_and_plays_other_classes_only_when_asked(monkeypatch):
    played, play = [], valuing.true_values
    monkeypatch.setattr(valuing, "true_values", lambda *given: played.append(given[1]) or play(*given))
    log = preceptor.simulate("its1", 30, "reference")
    assert [part.frame["student"].nunique() for part in log.split(0.2)] == [6, 24]
    assert f"{log.value:.4f}" in log._repr_html_() and played == []
    assert log.gain == pytest.approx(log.value - preceptor.true_value("its1", 30).value)
    assert (log.share_of_gap, played) == (1, ["random", "reference"])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda log: preceptor.train("bc", log.frame), "from_frame"),
        (lambda log: preceptor.train("bc", []), "empty"),
        (lambda log: preceptor.train("bc", log, seed=-1), "seed=-1"),
        (lambda log: preceptor.train("random", log, exploration=2), "exploration"),
        (lambda log: preceptor.load_policy("nowhere"), "no such folder"),
        (lambda log: preceptor.simulate("its3", 5), "its1, its2"),
        (lambda log: preceptor.simulate("its1", 0), "students=0"),
        (
            lambda log: preceptor.simulate("its2", 1, preceptor.train("random", log)),
            "no policy for tutor its2",
        ),
    ],
)
def test_bad_input_names_its_cause(log, call, cause):
    with pytest.raises(InvalidInput, match=cause):
        call(log)


def test_the_algorithm_in_the_docs_runs_and_learns(tmp_path, monkeypatch, capsys):
    module, _, trial = python_blocks("docs/algorithms.md")
    (tmp_path / "documented_rwr.py").write_text(module)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(ALGORITHMS, "rwr", "documented_rwr")
    exec(trial, {})
    assert capsys.readouterr().out.startswith("rwr-")

    rng = np.random.default_rng(0)
    x, action = rng.normal(size=200), rng.choice(["up", "down"], 200)
    reward = 1.0 * ((x > 0) == (action == "up"))
    table = pd.DataFrame({"student": range(200), "x": x, "action": action, "reward": reward})
    log = make_dataset(Tutor(name="signs", features=["x"], actions={"up": [], "down": []}), table)
    predicted = preceptor.train("rwr", log).predict(log)
    assert ((predicted["p_up"] > 0.5) == (log.frame["x"] > 0)).mean() > 0.8
