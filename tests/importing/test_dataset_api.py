import inspect

import numpy as np
import pandas as pd
import pytest

import preceptor
from preceptor.commands.importing import import_log
from preceptor_training.data.propensities import logging_probabilities
from preceptor_training.importing.request import ImportOptions


@pytest.fixture
def data(run_import, log):
    log = log.assign(episode=[1, 1, 1, 2, 2, 2] * 30, reward=log["hints"].iloc[::-1].to_numpy())
    return run_import(log.rename(columns={"hints": "<b>"}), "--features", "mastery,<b>")[0]


def test_a_saved_dataset_loads_as_it_was(data, tmp_path):
    data.save(str(tmp_path / "saved"))
    again = preceptor.load_dataset(str(tmp_path / "saved"))
    assert again.tutor == data.tutor
    assert not {"cohort", "allowed"} & set(pd.read_parquet(tmp_path / "saved" / "trajectories.parquet"))
    pd.testing.assert_frame_equal(again.frame, data.frame)


def test_saving_never_costs_a_study_its_design(data, tmp_path):
    data.save(tmp_path / "export")
    (tmp_path / "export" / "study.json").write_text("{}")
    with pytest.raises(preceptor.InvalidInput, match="other data"):
        data.save(tmp_path / "export")
    assert (tmp_path / "export" / "study.json").exists()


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


@pytest.mark.parametrize("share", [0, 1, 80, 0.001, float("nan"), "0.5"])
def test_a_split_with_an_empty_part_is_refused(data, share):
    with pytest.raises(preceptor.InvalidInput, match="share="):
        data.split(share)


def test_a_dataset_shows_briefly_and_escapes_its_names(data):
    assert repr(data) == "<Dataset logic: 30 students, 180 decisions, 2 features>"
    page = data._repr_html_()
    assert "&lt;b&gt;" in page and "<b>" not in page and "<table" in page


def test_a_frame_and_a_file_give_what_the_command_gives(run_import, log, tmp_path):
    log = log.rename(columns={"student": "user"}).assign(score=np.arange(180) % 7)
    command, printed = run_import(log, "--student", "user", "--reward", "score", "--state", "after")
    options = {"name": "logic", "student": "user", "reward": "score", "state": "after"}
    for data in (
        preceptor.from_frame(log, **options),
        preceptor.from_file(str(tmp_path / "log.csv"), **options),
    ):
        pd.testing.assert_frame_equal(data.frame, command.frame)
        assert data.tutor == command.tutor
        assert printed.startswith(data.summary())


def test_every_flag_is_a_documented_keyword():
    flags = set(inspect.signature(import_log).parameters) - {"context", "file", "out"}
    assert flags == {*ImportOptions.__annotations__, "encoding", "delimiter", "decimal", "sheet"}
    assert all(keyword in preceptor.from_frame.__doc__ for keyword in ImportOptions.__annotations__)


def test_a_frame_may_have_any_types_names_and_index(log, capsys):
    times = pd.date_range("2025-03-04 09:00", periods=180, freq="41s", tz="Europe/Oslo")
    frame = pd.DataFrame(
        {
            0: 1e6 + log.index // 6,
            1: log["action"].astype("category"),
            2: log["hints"].astype("Int64").mask(log.index == 3),
            ("was", "right"): (log["mastery"] > 0.5).astype("boolean").mask(log.index == 4),
            "mixed": pd.Series([1, "2.5", None] * 60, dtype=object),
            "when": times,
        }
    ).set_axis(["x", "y"] * 90)[::-1]
    before = frame.copy()
    data = preceptor.from_frame(frame, name="t", student=0, action=1, at="when", features=frame.columns[2:5])
    rows = data.frame.sort_values("at")
    assert list(rows["student"][:7]) == ["1000000"] * 6 + ["1000001"]
    assert list(rows["action"]) == list(log["action"]) and list(rows["at"]) == list(times)
    expected = np.column_stack([before[::-1].iloc[:, at].astype("float64") for at in (2, 3, 4)])
    np.testing.assert_array_equal(rows[["2", "was right", "mixed"]], expected)
    pd.testing.assert_frame_equal(frame, before)
    assert capsys.readouterr().out == ""


def test_a_refusal_offers_a_call_to_paste(log, tmp_path):
    frame = log.assign(note="text").rename(columns={"hints": "it's, odd"})
    frame.to_csv(tmp_path / "log.csv", index=False, sep=":")
    for read, source, more in (
        (preceptor.from_frame, frame, {}),
        (preceptor.from_file, tmp_path / "log.csv", {"delimiter": ":"}),
    ):
        with pytest.raises(preceptor.InvalidInput) as raised:
            read(source, name="logic", ignore=(name for name in ["note"]), **more)
        assert "--" not in str(raised.value)
        data = eval(str(raised.value).splitlines()[-1], {"preceptor": preceptor, "frame": frame})
        assert data.tutor.features == ("mastery", "it's, odd")
        assert "Left out (ignored): note" in data.summary()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": None}, "name the tutor with `name`"),
        ({"tutor": "absent.toml"}, "absent.toml is not a file"),
        ({"rewards": "hints"}, "rewards"),
        ({"state": "later"}, "'before' or 'after'"),
        ({"student": pd.Series([1])}, "give a column's name, and not a Series"),
        ({"reward_kind": "nlg"}, "needs `pretest` and `posttest`"),
    ],
)
def test_a_bad_keyword_is_named(log, options, message):
    with pytest.raises(preceptor.InvalidInput, match=message):
        preceptor.from_frame(log, **{"name": "logic", "features": "mastery", **options})


def test_a_misspelt_keyword_gets_the_nearest_one(log):
    with pytest.raises(preceptor.InvalidInput, match="`rewards`; did you mean `reward`"):
        preceptor.from_frame(log, name="logic", rewards="hints")


def test_estimating_propensities_leaves_the_global_generator_alone(data):
    before = np.random.get_state(legacy=False)["state"]["pos"]
    assert logging_probabilities(data).estimated.all()
    assert np.random.get_state(legacy=False)["state"]["pos"] == before
