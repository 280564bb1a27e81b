import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.errors import InvalidInput
from app.tables import delimited, grid
from app.tables.reading import read_table

CLEAN = "student,action,time on\n007,PS,1234.5\n7,WE,\nNA,PS,-0.25\n"
SAVED = {
    "clean": CLEAN,
    "marked": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "european": "sep=;\nstudent;action;time on\n007;PS;1.234,5\n7;WE;\nNA;PS;-0,25\n",
    "decimal commas": "student;action;time on\n007;PS;1234,5\n7;WE;NA\nNA;PS;-0,25\n",
    "titled": "Logic, spring term\nExported,2024-01-31\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n7", "\n,,\n\n  \n7") + ",,\n",
    "missing": CLEAN.replace("WE,", "WE,#N/A"),
    "untidy": ' Student , ACTION,Time_On\n007 , ps, "1,234.5"\n 7,WE , null\nNA,PS,\u22120.25\n',
    "trailing separators": "student,action,time on\n007,PS,1234.5,\n7,WE,,\nNA,PS,-0.25,\n",
}


@pytest.fixture
def saved(tmp_path):
    def read(text, name="table.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(tmp_path / name, ["student"])

    return read


def check_clean(table):
    assert list(table.ids("student")) == ["007", "7", "NA"]
    assert list(table.words("action", ["PS", "WE"])) == ["PS", "WE", "PS"]
    np.testing.assert_array_equal(table.numbers("time_on"), [1234.5, np.nan, -0.25])


@pytest.mark.parametrize("form", SAVED)
def test_text_files_as_people_save_them(saved, form):
    check_clean(saved(SAVED[form]))


def test_one_column_under_a_title(saved):
    assert list(saved("Roster, spring\n\nstudent\n007\nNA\n").ids("student")) == ["007", "NA"]


def test_the_other_formats(tmp_path):
    rows = {"student": ["007", "7", "NA"], "action": ["PS", "WE", "PS"], "time on": [1234.5, None, -0.25]}
    frame = pd.DataFrame(rows)
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"Notes": ["Spring term"]}).to_excel(book, sheet_name="Notes")
        frame.to_excel(book, sheet_name="Log", index=False, startrow=2, startcol=1)
    for name in ("t.parquet", "t.jsonl", "t.xlsx"):
        check_clean(read_table(tmp_path / name, ["student"]))


def test_a_workbook_keeps_whole_ids_merged_cells_and_errors(tmp_path):
    book = openpyxl.Workbook()
    for row in (["student", "x"], [20240000123, 1], [None, "#DIV/0!"]):
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx")
    assert list(table.ids("student")) == ["20240000123"] * 2
    with pytest.raises(InvalidInput, match="row 3, column x: '#DIV/0!' is not a number"):
        table.numbers("x")


def test_json_lines_may_nest_and_change(saved):
    lines = ['{"student": 7, "features": {"x": 1}}'] * 5000 + [
        '{"student": "a", "features": {"x": 0.5, "y": 2}}'
    ]
    table = saved("\n".join(lines), "t.jsonl")
    assert list(table.ids("student")[-2:]) == ["7", "a"]
    assert list(table.numbers("x")[-2:]) == [1, 0.5]
    np.testing.assert_array_equal(table.numbers("y")[-2:], [np.nan, 2])


def test_a_table_too_large_for_memory_reads_the_same(saved, monkeypatch):
    monkeypatch.setattr(grid, "BYTES_IN_MEMORY", 100)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 64)
    table = saved("student,x\n" + "".join(f"s{number},{number}\n" for number in range(200)))
    assert list(table.numbers("x")) == list(range(200))


@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=8),
    st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_numbers_survive_any_marks(tmp_path_factory, cents, marks):
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    cells = [f"{cent / 100:,.2f}".translate(str.maketrans(",.", marks)) for cent in cents]
    path.write_text("id;x\n" + "".join(f"a;{cell}\n" for cell in cells))
    assert list(read_table(path).numbers("x")) == [cent / 100 for cent in cents]


def test_other_columns_settle_an_ambiguous_number(saved):
    assert saved("student;x;y\na;1,234;0,5\n").numbers("x")[0] == 1.234
    assert saved("student;x;y\na;1.234;0,5\n").numbers("x")[0] == 1234
    assert saved('student,x,y\na,"1,234",0.5\n').numbers("x")[0] == 1234


def test_percentages_and_flags_are_numbers(saved):
    table = saved("student,x,y\na,85%,Yes\nb,10,FALSE\n")
    assert list(table.numbers("x", out_of=20)) == [0.85, 0.5]
    assert list(table.numbers("y")) == [1, 0]


def test_a_label_takes_its_commonest_spelling(saved):
    table = saved("student,x\na,we\na,WE\na,WE.\na,WE\na,-1\na,1\na,None\na,N/A\n")
    assert list(table.words("x").fillna("")) == ["WE"] * 4 + ["-1", "1", "None", ""]


def test_a_minus_after_a_grade_is_no_other_spelling_of_it(saved):
    table = saved("student,x\na,B\na,B-\na,post-test\na,post-test\na,Post test\n")
    assert list(table.words("x")) == ["B", "B-"] + ["post-test"] * 3


@pytest.mark.parametrize(
    "written",
    [
        "2024-01-31T15:30:00+01:00",
        "2024/01/31 14:30",
        "31/01/2024 14:30",
        "1/31/24 2:30 PM",
        "31.01.2024 14:30:00",
        "31 Jan 2024 14:30",
        "January 31, 2024 2:30 pm",
        "1706711400",
        "1706711400000",
        "45322.6041666667",
    ],
)
def test_times(saved, written):
    times = saved(f"student\tat\na\t{written}\nb\tNA\n").times("at")
    assert times[0] == pd.Timestamp("2024-01-31 14:30", tz="UTC")
    assert pd.isna(times[1])


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        (
            "Title\n\nstudent,x\na,1\n,\n\nb,about 2\n",
            "number",
            "line 7, column x: 'about 2' is not a number",
        ),
        ('student,x\n"a\nb",1\nc,1e99\n', "number", "line 4, column x: '1e99' is infinite or too large"),
        ("student;x\na;1.234\n", "number", "line 2, column x: '1.234' could be a decimal or thousands"),
        ("student;x\na;1,5\nb;2,5\nc;2.5\n", "number", "line 4, .* with a decimal comma"),
        ("student,x\na,01/02/2024\n", "time", "'01/02/2024' could have .* write dates as 2024-01-31"),
        ("student,x\na,24-01-31\n", "time", "'24-01-31' could have"),
        ("student,x\na,2024-01-31\nb,soon\n", "time", "'soon' is not a time"),
        ("student,x\na,2024-01-31 10:00 EST\n", "time", "is not a time"),
        ("student,x\na,maybe\n", "flag", "'maybe' is neither true nor false"),
        ("student,x\na,1\nb,1,5\nc,2\n", "number", "line 3: 3 cells under a header of 2"),
        ("student,x,y\na,1,2\nb,1", "number", "line 3: 2 cells under a header of 3"),
        ('student,x\na,"1\nb,2\nc,3\n', "text", "line 2: a quotation mark"),
        ("student,x,x\na,1,2\n", "number", "more than one column named x"),
        ("student,y\na,1\n", "number", "no column x; its columns are student, y"),
        ("student,x\nZoë,1\n".encode("cp1252"), "number", "save it as CSV UTF-8"),
        ("\n\n", "number", "is empty"),
    ],
)
def test_what_cannot_be_read_is_named(saved, text, kind, message):
    with pytest.raises(InvalidInput, match=message):
        saved(text).parse("x", kind)


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.jsonl"])
def test_a_file_of_another_format_is_named(saved, name):
    with pytest.raises(InvalidInput, match=name):
        saved(CLEAN, name)
