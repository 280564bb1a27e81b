import pandas as pd
import pytest

import preceptor


@pytest.fixture
def data(run_import, log):
    log = log.assign(episode=[1, 1, 1, 2, 2, 2] * 30, reward=log["hints"].iloc[::-1].to_numpy())
    return run_import(log.rename(columns={"hints": "<b>"}), "--features", "mastery,<b>")[0]


def test_a_saved_dataset_loads_as_it_was(data, tmp_path):
    data.save(str(tmp_path / "saved"))
    again = preceptor.load_dataset(str(tmp_path / "saved"))
    assert again.tutor == data.tutor
    pd.testing.assert_frame_equal(again.frame, data.frame)


def test_changing_the_frame_leaves_the_dataset_alone(data, log):
    frame = data.frame
    frame.loc[:, ["mastery", "reward"]] = 9
    assert data.frame["mastery"].tolist() == pytest.approx(log["mastery"].tolist())
    assert data.frame["reward"].max() == 4


def test_a_split_parts_whole_students(data):
    fit, test = data.split(0.8, seed=1)
    first, second = (set(part.frame["student"]) for part in (fit, test))
    assert (len(first), len(second), len(first | second)) == (24, 6, 30)
    assert len(fit) + len(test) == len(data)
    assert set(data.split(0.8, seed=1)[1].frame["student"]) == second
    assert set(data.split(0.8, seed=2)[1].frame["student"]) != second


@pytest.mark.parametrize("share", [0, 1, 80, 0.001, float("nan")])
def test_a_split_with_an_empty_part_is_refused(data, share):
    with pytest.raises(preceptor.InvalidInput, match="share="):
        data.split(share)


def test_a_dataset_shows_briefly_and_escapes_its_names(data):
    assert repr(data) == "<Dataset logic: 30 students, 180 decisions, 2 features>"
    page = data._repr_html_()
    assert "&lt;b&gt;" in page and "<b>" not in page and "<table" in page
