import numpy as np
import pandas as pd
import pytest

import preceptor
from preceptor_training.algorithms.bundling import train
from preceptor_training.data.checking import make_dataset

TUTOR = preceptor.Tutor(name="t", features=("mastery",), actions={"PS": (), "<b>WE": ()})


@pytest.fixture(scope="module")
def data():
    """An example pays 1 where mastery is under a half, and a problem pays 1 elsewhere."""
    rng = np.random.default_rng(0)
    mastery, shown = rng.random(600), rng.random(600) < 0.5
    table = pd.DataFrame({"student": np.arange(600) // 2, "action": np.where(shown, "<b>WE", "PS")})
    reward = (shown == (mastery < 0.5)) + rng.normal(0, 0.3, 600)
    return make_dataset(TUTOR, table.assign(mastery=mastery, probability=0.5, reward=reward))


def adaptive(rows):
    return rows.mastery.lt(0.5).map({True: "<b>WE", False: "PS"})


def test_a_function_is_evaluated_against_the_log_or_another_function(data):
    result = preceptor.evaluate(adaptive, data)
    assert result.verdict == "better" and result.gain == pytest.approx(1, abs=0.15)
    assert "no part in making the function" in result.notes[-1]
    paired = preceptor.evaluate(lambda rows: adaptive(rows.assign(mastery=1 - rows.mastery)), data, adaptive)
    assert paired.verdict == "worse" and paired.gain_low < -2 < paired.gain_high


def test_a_bundle_its_folder_and_the_same_rule_as_a_function_agree(data, tmp_path):
    bundle = train("constant", [data], {"action": "PS", "exploration": 0}).bundle
    bundle.write(tmp_path / "policy")
    data.save(tmp_path / "data")
    expected = preceptor.evaluate(bundle, data)
    assert preceptor.evaluate(str(tmp_path / "policy"), str(tmp_path / "data")) == expected
    assert preceptor.evaluate(lambda rows: ["PS"] * len(rows), data).gain == pytest.approx(expected.gain)


def test_the_result_prints_shows_and_saves(data, tmp_path, capsys):
    result = preceptor.evaluate(adaptive, data, alpha=0.1)
    assert repr(result).startswith("<Evaluation of function: better, gain ") and len(repr(result)) < 100
    assert "90% interval" in repr(result) and result.summary in str(result)
    assert "<table>" in result._repr_html_() and "<img" in result._repr_html_()
    page = result.save(str(tmp_path / "report")).read_text()
    assert "&lt;b&gt;WE" in page and "<b>" not in page
    assert not capsys.readouterr().out


def test_bad_arguments_are_refused_with_their_cause(data):
    for arguments, cause in [
        ({"alpha": 95}, "between 0 and 1"),
        ({"ids": "other"}, "auto, same, different"),
        ({"data": data.table}, "not a DataFrame"),
        ({"policy": "nowhere"}, "no such folder"),
    ]:
        with pytest.raises(preceptor.InvalidInput, match=cause):
            preceptor.evaluate(**{"policy": adaptive, "data": data} | arguments)
