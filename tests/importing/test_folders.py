import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from preceptor.core.errors import InvalidInput
from preceptor.core.tables.writing import write_csv
from preceptor.core.tutor import Tutor
from preceptor_training.data import folder
from preceptor_training.data.folder import read_dataset, write_dataset

TUTOR = Tutor(name="logic", features=("Level", "-x"), actions={"PS": (), "+hint": ()})


def table_of(students):
    level = np.arange(len(students)) - 1.5
    return pd.DataFrame(
        {"student": students, "cohort": students, "action": "+hint", "Level": level, "-x": np.nan}
    )


@given(st.lists(st.text("'=+-@\t ,;\"NA07", min_size=1, max_size=4), min_size=1, max_size=6))
@example(["007", "NA", "'a", "=1", "'=1", "''-", "a ", "a"])
def test_an_exported_csv_comes_back_exactly(tmp_path_factory, students):
    path = tmp_path_factory.getbasetemp() / "exported"
    write_csv(table_of(students), path / "trajectories.csv")
    TUTOR.write(path / "tutor.toml")
    dataset = read_dataset(path)
    assert list(dataset.table["student"]) == list(dataset.table["cohort"]) == students
    assert set(dataset.table["action"]) == {"+hint"}
    np.testing.assert_array_equal(dataset.decisions.features, table_of(students)[["Level", "-x"]])


@pytest.mark.parametrize("students", [[], ["'=1", "a", "b", "c", "d"]])
def test_parquet_comes_back_exactly(tmp_path, monkeypatch, students):
    monkeypatch.setattr(folder, "ROW_GROUP", 2)
    write_dataset(TUTOR, table_of(students), tmp_path / "logs")
    dataset = read_dataset(tmp_path / "logs")
    assert list(dataset.table["student"]) == students
    assert list(dataset.decisions.features[:, 0]) == list(table_of(students)["Level"])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.rename(path.with_name("moved")), "does not exist"),
        (lambda path: (path / "tutor.toml").unlink(), "has no tutor.toml"),
        (lambda path: (path / "trajectories.parquet").unlink(), "neither trajectories.parquet nor"),
        (lambda path: (path / "trajectories.parquet").write_bytes(b"PAR1"), "is damaged"),
        (lambda path: write_dataset(TUTOR, table_of(["a"]).drop(columns="-x"), path), "no column for -x"),
        (
            lambda path: write_dataset(TUTOR, table_of(["a"]).assign(Level=np.inf), path),
            "row 1, column Level",
        ),
        (lambda path: write_dataset(TUTOR, table_of(["a"]).assign(action="WE"), path), "'WE' is not one of"),
    ],
)
def test_a_damaged_folder_is_explained(tmp_path, damage, message):
    write_dataset(TUTOR, table_of(["a"]), tmp_path / "logs")
    damage(tmp_path / "logs")
    with pytest.raises(InvalidInput, match=message):
        read_dataset(tmp_path / "logs")


def test_an_export_whose_ids_a_spreadsheet_rounded_is_refused(tmp_path):
    write_csv(table_of(["a", "1.23457E+11"]), tmp_path / "trajectories.csv")
    TUTOR.write(tmp_path / "tutor.toml")
    with pytest.raises(InvalidInput, match=r"line 3, column student: .* was rounded"):
        read_dataset(tmp_path)
