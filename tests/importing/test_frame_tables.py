"""A DataFrame reads as a file with the same cells does."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from preceptor.core.errors import InvalidInput
from preceptor.core.tables.reading import read_table

NAN = float("nan")


def column(values):
    return read_table(pd.DataFrame({"row": 1, "x": values}))


@pytest.mark.parametrize(
    "values",
    [
        [1, 0, NAN],
        [True, False, None],
        ["1", 0.0, pd.NA],
        [Decimal(1), Decimal(0), None],
        pd.Categorical([1, 0, None]),
        pd.Categorical(["yes", "no", None]),
        pd.array([1, 0, None], dtype="Int8"),
        pd.array([1, 0, None], dtype="int64[pyarrow]"),
        pd.array([True, False, None], dtype="boolean"),
        pd.array(["1", "0", None], dtype="string"),
        pd.arrays.SparseArray([1, 0, NAN]),
        np.array([1, 0, NAN], dtype="float16"),
        pd.to_timedelta(["1s", "0s", None]),
    ],
)
def test_every_dtype_gives_the_same_numbers_and_flags(values):
    table = column(values)
    np.testing.assert_array_equal(table.numbers("x"), [1, 0, NAN])
    assert table.flags("x").tolist() == [True, False, pd.NA]


def test_ids_keep_their_digits():
    assert column([7.0, "007", 2**70, 8]).ids("x").tolist() == ["7", "007", str(2**70), "8"]
    assert column(pd.Categorical([2**60 + 1, None])).ids("x")[0] == str(2**60 + 1)
    assert column([("WE", "PS"), ["PS"]]).text("x").tolist() == ["WE|PS", "PS"]


def test_times_are_utc():
    noon = pd.Timestamp("2024-01-31 12:00", tz="UTC")
    for values in ([noon.tz_convert("Asia/Tokyo")], [noon.tz_localize(None)], [noon, "2024-01-31 12:00"]):
        assert (column(values).times("x") == noon).all()


def test_a_named_index_is_a_column_and_errors_give_the_label():
    frame = pd.DataFrame({0: [1, "many"], ("post", "test"): [0.5, 0.7]}, pd.Index(["b", "a"], name="user"))
    before = frame.copy()
    table = read_table(frame)
    assert table.columns == ["user", "0", "post test"]
    assert table.ids("user").to_dict() == {0: "b", 1: "a"}
    with pytest.raises(InvalidInput, match="the DataFrame, index 'a', column 0: 'many' is not a number"):
        table.numbers("0")
    with pytest.raises(InvalidInput, match="position 1"):
        read_table(frame.set_axis([3, 3])).numbers("0")
    pd.testing.assert_frame_equal(frame, before)
