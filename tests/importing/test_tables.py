import csv
import io
import json
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from preceptor.core.errors import InvalidInput
from preceptor.core.tables import delimited
from preceptor.core.tables.read_options import ReadOptions
from preceptor.core.tables.reading import read_table

pytestmark = pytest.mark.usefixtures("flag_spelling")

CLEAN = "student,action,time on\n007,PS,1234.5\n7,WE,\nNA,PS,-0.25\n"
SAVED = {
    "clean": CLEAN,
    "marked": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 1).replace("WE,\n", "WE,\r"),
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
    def read(text, name="table.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(tmp_path / name, ["student"], ReadOptions(**options))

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


def test_a_table_of_many_batches_reads_the_same(saved, monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_ROWS", 7)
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
        ('student,x\na,"1\nb,2\nc,"3\nd,4\n', "text", "line 2: a quotation mark"),
        ('student,x\na,1\nb,"5" wide\nc,3\n', "text", "line 3: a quotation mark"),
        ("student,x\na,1\nb,1,5\nc,2,5\nd,3,5\n", "number", "line 3: 3 cells .* --delimiter"),
        ("student,x\n" + "a,1\n" * 200 + "b" + ",1" * 20, "number", "line 202: 21 cells"),
        ("student:x\na:1\n", "number", "name their separator with --delimiter"),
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


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(*[st.text('a1 ,;|\t"\n#\\é', max_size=5)] * 2), max_size=6),
    st.sampled_from(",;|\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_text_comes_back_in_its_own_row(tmp_path_factory, cells, delimiter, quoting):
    rows = [(f"s{number}", *pair) for number, pair in enumerate(cells)]
    path = tmp_path_factory.getbasetemp() / "texts.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([("student", "x", "y"), *rows])
    table = read_table(path, ["student"])
    if quoting == csv.QUOTE_MINIMAL:  # spaces after a separator are padding, unless they are in quotes
        rows = [tuple(c if set(c) & {delimiter, '"', "\n"} else c.lstrip(" ") for c in row) for row in rows]
    assert list(zip(*(table.verbatim(name).fillna("") for name in table.columns), strict=True)) == rows


def test_rows_may_all_leave_out_their_last_empty_cells(saved):
    table = saved("student,x,y\na,1\nb\nc,3,4\n")
    np.testing.assert_array_equal(table.numbers("y"), [np.nan, np.nan, 4])


@pytest.mark.parametrize("name", ["t?.csv", "t[1].csv", "it's *.jsonl", "x=9/t.csv"])
def test_a_path_names_one_file_and_is_no_pattern(saved, tmp_path, name):
    (tmp_path / "x=9").mkdir()
    (tmp_path / "t1.csv").write_text("student\nother\n")
    table = saved('{"student": "a"}' if name.endswith("jsonl") else "student\na\n", name)
    assert (table.columns, list(table.ids("student"))) == (["student"], ["a"])


def test_padded_quotes_and_long_cells_are_read(saved):
    limit, essay = csv.field_size_limit(), "word " * 50_000
    table = saved(f'"The" log\n"student" , "x" \n"a" , "1,5" \n"b" , "{essay}"\n"c" , "" \n')
    assert list(table.text("x").fillna("")) == ["1,5", essay.strip(), ""]
    assert csv.field_size_limit() == limit


def test_short_rows_under_a_vast_header_are_refused(saved, monkeypatch):
    monkeypatch.setattr("preceptor.core.tables.limits.BASE_BYTES", 0)
    with pytest.raises(InvalidInput, match="expands past its limit"):
        saved(",".join(["student", *map(str, range(500))]) + "\na" * 2000)


@pytest.mark.parametrize("encoding", ["cp1252", "mac-roman", "utf-16", "utf-16-le"])
@pytest.mark.parametrize(
    ("name", "text"),
    [("t.csv", "student,x\n" + "a,1\n" * 5000 + "Zoë,2\n"), ("t.jsonl", '{"student": "Zoë"}\n')],
    ids=["csv", "jsonl"],
)
def test_another_encoding_must_be_named(saved, name, text, encoding):
    with pytest.raises(InvalidInput, match=r"not UTF-8 text; name its encoding with --encoding"):
        saved(text.encode(encoding), name)
    assert saved(text.encode(encoding), name, encoding=encoding).ids("student").iloc[-1] == "Zoë"


def test_options_settle_what_the_file_does_not(saved):
    assert saved("student:x\na:1,5\n", delimiter=":").numbers("x")[0] == 1.5
    assert saved("student\tx\na\t1\n", delimiter="tab").numbers("x")[0] == 1
    assert saved("student;x\na;1.234\n", decimal=",").numbers("x")[0] == 1234
    assert saved("student;x\na;1.234\n", decimal=".").numbers("x")[0] == 1.234
    with pytest.raises(InvalidInput, match="'1,5' is not a number"):
        saved("student;x\na;1,5\n", decimal=".").numbers("x")


@pytest.mark.parametrize(
    ("option", "value"), [("encoding", "ansi-x"), ("encoding", "zlib"), ("delimiter", ";;"), ("decimal", "x")]
)
def test_a_wrong_option_is_named(option, value):
    with pytest.raises(InvalidInput, match=f"--{option}"):
        ReadOptions(**{option: value})


def test_json_lines_keep_what_was_written(saved):
    first = {"student": "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "at": "01-02-2024", "skills": ["a", "b"]}
    second = {"id": 2**63 + 1, "skills": "c", "features": {"id": 1.5, 'a."b': True}}
    table = saved(f"{json.dumps(first)}\n\n{json.dumps(second)}\n", "t.jsonl")
    assert table.columns == ["student", "at", "skills", "id", "features.id", 'a."b']
    assert (table.ids("student")[0], table.text("at")[0]) == (first["student"], first["at"])
    assert list(table.text("skills")) == ["a|b", "c"]
    assert (table.ids("id")[1], table.numbers("features.id")[1]) == (str(2**63 + 1), 1.5)
    assert table.place(1) == "line 3"


def test_a_json_key_may_change_its_type_far_into_the_file(saved, monkeypatch):
    monkeypatch.setattr("preceptor.core.tables.json_lines.BATCH_LINES", 1)
    records = [
        {"student": 1, "x": None, "y": 1, "never": None, "features": {}},
        {"student": "b", "x": -2, "y": 0.5, "features": None},
        {"student": 3, "x": 4, "y": 2, "features": {"z": 7}},
    ]
    table = saved("\n".join(map(json.dumps, records)), "t.jsonl")
    assert list(table.ids("student")) == ["1", "b", "3"]
    np.testing.assert_array_equal(
        [table.numbers(name) for name in ("x", "y", "z", "never")],
        [[np.nan, -2, 4], [1, 0.5, 2], [np.nan, np.nan, 7], [np.nan] * 3],
    )


@pytest.mark.parametrize("line", ['{"student":', "[1]", "null", '{"student": 1}{"student": 2}'])
def test_a_broken_json_line_is_named(saved, line):
    with pytest.raises(InvalidInput, match="line 3: not a JSON object"):
        saved(f'{{"student": 1}}\n \n{line}\n{{"student": 2}}\n', "t.jsonl")


@pytest.mark.parametrize("written", ["1.23457E+11", "1,23457E+11", "1E+15", "1.2345678901234568e+17"])
def test_a_rounded_id_is_refused(saved, written):
    with pytest.raises(InvalidInput, match=r"line 3, column student: .* was rounded"):
        saved(f"student;x\nu1;1\n{written};2\n").ids("student")


def test_long_and_hexadecimal_ids_are_not_rounded_ones(saved):
    ids = ["123456789012345678901", "12e45678", "1E10", "1.2", "1.2e3"]
    assert list(saved("\n".join(["student", *ids])).ids("student")) == ids


@pytest.mark.parametrize(
    ("name", "kind", "exact"),
    [
        ("t.parquet", "f8", 2**53),
        ("t.parquet", "f4", 2**24),
        ("t.jsonl", "f8", 2**53),
        ("t.xlsx", "f8", 10**15),
    ],
)
def test_an_id_is_refused_where_its_number_type_loses_digits(tmp_path, name, kind, exact):
    frame = pd.DataFrame({"fits": [7, exact - 1], "rounded": [7, exact]}, dtype=kind)
    if name == "t.jsonl":
        (tmp_path / name).write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
    else:
        (frame.to_excel if name == "t.xlsx" else frame.to_parquet)(tmp_path / name, index=False)
    table = read_table(tmp_path / name)
    assert list(table.ids("fits")) == ["7", str(exact - 1)]
    with pytest.raises(InvalidInput, match="was rounded"):
        table.ids("rounded")


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, cells in sheets.items():
        sheet = book.create_sheet(name)
        for place, value in cells.items():
            sheet[place] = value
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_an_opendocument_sheet_is_read(saved):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(f"<table:table-row>{cell.format(text)}</table:table-row>" for text in ("student", "007"))
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="Log">{rows}</table:table>')
    assert list(saved(file.getvalue(), "t.ods").ids("student")) == ["007"]


def test_one_of_two_like_sheets_must_be_named(saved):
    book = workbook(Fall={"A1": "student", "A2": "a"}, Spring={"A1": "student", "A2": "b"})
    with pytest.raises(InvalidInput, match="sheets Fall, Spring; name one with --sheet"):
        saved(book, "t.xlsx")
    assert list(saved(book, "t.xlsx", sheet="Spring").ids("student")) == ["b"]
    with pytest.raises(InvalidInput, match=r"no sheet Summer; its sheets are .*Fall, Spring"):
        saved(book, "t.xlsx", sheet="Summer")


@pytest.mark.parametrize("far", ["XFD1048576", "CZ900000"])
def test_a_far_off_cell_is_refused(saved, far):
    book = workbook(Log={"A1": "student", far: 1}, Other={"A1": "student", "A2": "a"})
    with pytest.raises(InvalidInput, match=r"expands past its limit of 51. MB .* stray cell"):
        saved(book, "t.xlsx")
    assert list(saved(book, "t.xlsx", sheet="Other").ids("student")) == ["a"]


def test_a_workbook_that_unpacks_too_far_is_refused(saved, monkeypatch):
    monkeypatch.setattr("preceptor.core.tables.limits.BASE_BYTES", 0)
    file = io.BytesIO(workbook(Log={"A1": "student"}))
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", b" " * 10**7)
    monkeypatch.delattr("subprocess.run")  # its sizes are enough to refuse it unopened
    with pytest.raises(InvalidInput, match="expands past its limit"):
        saved(file.getvalue(), "t.xlsx")


@pytest.mark.parametrize("cause", ["rows", "repeated text"])
def test_parquet_that_expands_too_far_is_refused(tmp_path, monkeypatch, cause):
    monkeypatch.setattr("preceptor.core.tables.limits.BASE_BYTES", 10**6)
    column = np.zeros(2_000_000, "i1")
    if cause == "repeated text":
        column = pa.DictionaryArray.from_arrays(column[:10_000], ["a" * 100_000])
    pyarrow.parquet.write_table(
        pa.table({"x": column}), tmp_path / "t.parquet", store_schema=False, max_rows_per_page=10**7
    )
    with pytest.raises(InvalidInput, match="expands past its limit"):
        read_table(tmp_path / "t.parquet")
