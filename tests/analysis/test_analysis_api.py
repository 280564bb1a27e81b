"""`preceptor.analyze` on what a notebook holds."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import preceptor
from preceptor_training.data.completion import complete_outcomes
from preceptor_training.data.folder import write_dataset

SCORES = pd.DataFrame(
    {"condition": pd.Categorical(["<i>new"] * 4 + ["old"] * 4), "posttest": [14, 17, 12, 18, 9, 11, 13, 8]},
    pd.Index(list("abcdefgh"), name="student"),
)


def test_a_frame_gives_what_its_file_does_and_is_left_unchanged(tmp_path, capsys):
    frame = SCORES.copy()
    frame.to_csv(tmp_path / "scores.csv")
    result, of_file = (
        preceptor.analyze(data, max_score=20) for data in (frame, str(tmp_path / "scores.csv"))
    )
    assert result.model_dump(exclude={"name"}) == of_file.model_dump(exclude={"name"})
    assert result.students["posttest"].tolist() == (SCORES["posttest"] / 20).tolist()
    assert repr(result).startswith("<Analysis of the DataFrame: The groups differ in posttest")
    page = result._repr_html_()
    assert "<table" in page and "&lt;i&gt;new" in page and "<i>" not in page
    pd.testing.assert_frame_equal(frame, SCORES)
    assert not capsys.readouterr().out


def test_errors_name_keywords():
    with pytest.raises(preceptor.InvalidInput, match=r"index 'a', column posttest: .* `max_score`"):
        preceptor.analyze(SCORES)
    with pytest.raises(preceptor.InvalidInput, match="not a Series"):
        preceptor.analyze(SCORES["posttest"])


def test_a_dataset_counts_only_the_totals_of_whole_episodes(tmp_path):
    tutor = preceptor.Tutor(name="t", reward="logged", features=(), actions={"PS": (), "WE": ()})
    log = SCORES.reset_index().rename(columns={"posttest": "reward"}).astype({"condition": "str"})
    log = log.assign(action="PS", finished=log.index > 0, training_minutes=log["reward"])
    write_dataset(tutor, log, tmp_path / "log")
    dataset = preceptor.load_dataset(tmp_path / "log")
    assert np.isnan(complete_outcomes(dataset).loc[0, ["reward", "training_minutes"]].tolist()).all()
    result = preceptor.analyze(dataset)
    assert (result.outcome, result.groups["<i>new"].n) == ("reward", 3)
    assert result.p == preceptor.analyze(tmp_path / "log").p
    with pytest.raises(preceptor.InvalidInput, match="leave out `max_score`"):
        preceptor.analyze(dataset, max_score=20)


def test_it_loads_neither_torch_nor_the_service_and_keeps_the_warning_filters():
    script = """
import sys, warnings, pandas, preceptor
filters = list(warnings.filters)
preceptor.analyze(pandas.DataFrame({"g": list("aabb"), "y": [1, 2, 3, 5]}), "g", "y")._repr_html_()
assert warnings.filters == filters, [f for f in warnings.filters if f not in filters]
assert not {"torch", "preceptor_service"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_loaded_study_is_analysed_as_its_folder_is(tmp_path):
    tutor = preceptor.Tutor(name="t", reward="logged", features=(), actions={"PS": (), "WE": ()})
    row = np.arange(40)
    log = pd.DataFrame({"student": row, "cohort": row % 4, "condition": row % 2, "action": "PS"}).astype(
        "str"
    )
    write_dataset(tutor, log.assign(reward=np.sin(row)), tmp_path / "export")
    (tmp_path / "export/study.json").write_text(
        '{"name": "spring", "unit": "student", "assigned": {"0": 25}}'
    )
    dataset = preceptor.load_dataset(tmp_path / "export")
    result = preceptor.analyze(dataset)
    assert result.model_dump() == preceptor.analyze(tmp_path / "export").model_dump()
    assert (result.name, result.unit, result.attrition["0"].assigned) == ("spring", "student", 25)
    part = preceptor.analyze(dataset.split(0.5)[0])
    assert (part.unit, part.attrition["0"].lost) == ("student", 0)
    assert "Analysis of spring" in result.save(str(tmp_path / "report")).read_text()
