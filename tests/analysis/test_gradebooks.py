import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from preceptor import analyze
from preceptor.core.errors import InvalidInput
from preceptor.core.tables.read_options import ReadOptions
from preceptor_service.studies.sheets import read_roster, read_scores

pytestmark = pytest.mark.usefixtures("flag_spelling")

COLUMNS = dict.fromkeys(["student", "cohort", "pretest", "consent"])
CANVAS = """Student,ID,SIS Login ID,Section,Quiz (81),Current Score
,,,,Manual Posting,
    Points Possible,,,,40.00,(read only)
"Kim, Max",11,kim,7A,30.00,75
"Lee, Min",12,lee,7A,EX,
"Roe, Jo",13,roe,7B,10.00,25
"Student, Test",19,5f3a9c,7A,40.00,100
"""
MOODLE = """Last name,First name,ID number,Status,Grade/40.00
Kim,Max,kim,Finished,30.00
Lee,Min,lee,Finished,Not yet graded
Poe,Al,,Finished,20.00
Roe,Jo,roe,Finished,10.00
Student,Test,t1,Finished,40.00
Overall average,,,,25.00
"""
BLACKBOARD = """Last Name,First Name,Username,Quiz [Total Pts: 40 Score] |77
Kim,Max,kim,30
Lee,Min,lee,Needs Grading
Roe,Jo,roe,10
Teach_PreviewUser,T,teach_previewuser,40
"""
BY_HAND = "id,Quiz\nOut of,40\nkim,30\nlee,absent\nroe,10\n\nAverage:,20\nMax,30\nMin,10\n"


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    path = tmp_path_factory.mktemp("sheets") / "sheet.csv"

    def write(text, encoding="utf-8"):
        path.write_text(text, encoding)
        return path

    return write


@pytest.mark.parametrize("max_score", [40, None])
@pytest.mark.parametrize(
    ("text", "student", "test", "others"),
    [
        (CANVAS, "SIS Login ID", "Quiz (81)", ["Points Possible", "Student, Test", "line 2"]),
        (MOODLE, "ID number", "Grade/40.00", ["Student Test", "Overall average", "line 4"]),
        (BLACKBOARD, "Username", "Quiz [Total Pts: 40 Score] |77", ["line 5"]),
        (BY_HAND, "id", "Quiz", ["Out of", "Average", "Max", "Min"]),
    ],
)
def test_a_gradebook_loads_unedited_and_lists_what_it_skips(write, text, student, test, others, max_score):
    path, told = write(text), []
    graded = read_scores(path, student, None, {"posttest": test}, max_score, tell=told.append)
    expected = {"kim": 0.75, "lee": None, "roe": 0.25}
    assert {row.student: row.scores.get("posttest") for row in graded} == expected
    assert len(told) == len(others) and all(other in line for other, line in zip(others, told, strict=True))
    roster = read_roster(path, COLUMNS | {"student": student, "pretest": test}, max_score)
    assert {row.student: row.pretest for row in roster} == expected


@given(st.permutations(["max", "mean", "sd", "avg", "test", "NA"]))
def test_a_student_whose_id_is_like_a_statistic_is_kept(write, ids):
    path = write("\n".join(["student", "ann", *ids, "zed", "Average"]))
    assert [row.student for row in read_roster(path, COLUMNS, None)] == ["ann", *ids, "zed"]


@pytest.mark.parametrize(
    ("text", "named", "max_score", "cause"),
    [
        (CANVAS, {}, None, "--student; it may be Student, ID, SIS Login ID"),
        (CANVAS, {"student": "ID", "pretest": "Quiz (81)"}, 100, "out of 40, and not 100"),
        (CANVAS.replace("10.00", "ten"), {"student": "ID", "pretest": "Quiz (81)"}, 40, "line 6.*ten"),
        ("student,consent\n4.56789E+11,no\nann,yes", {}, None, "line 2.*rounded"),
        ("name,student,consent\nAl,,no\nAnn,ann,yes", {}, None, "line 2.*names no student"),
        ("student,Opted out\nann,yes", {"consent": "Opted out"}, None, "yes seems to mean a refusal"),
        ("student,Parent permission\nann,no", {}, None, "--consent"),
        ("student,Pretest score\nann,0.5", {}, None, "--pretest"),
    ],
)
def test_a_doubtful_roster_is_refused(write, text, named, max_score, cause):
    with pytest.raises(InvalidInput, match=cause):
        read_roster(write(text), COLUMNS | named, max_score)


@pytest.mark.parametrize(
    ("marks", "max_score"), [("0.8 0.55 1 0", 20), ("0.8 0.5 0.9 1.1", 20), ("0.8 1 1 0", 3)]
)
def test_fractions_under_a_max_score_are_refused_by_every_reader(write, marks, max_score):
    rows = [f"s{n},{'ab'[n % 2]},{mark},{mark}" for n, mark in enumerate(marks.split())]
    path = write("\n".join(["student,condition,pretest,posttest", *rows]))
    for read in (
        lambda: read_scores(path, None, None, {}, max_score),
        lambda: read_roster(path, COLUMNS, max_score),
        lambda: analyze(path, max_score=max_score),
        lambda: analyze(path, "condition", "posttest", max_score=max_score),
    ):
        with pytest.raises(InvalidInput, match=r"fractions.*--max-score"):
            read()


@pytest.mark.parametrize(
    ("marks", "max_score", "scores"),
    [("4% 0", 20, [0.04, 0]), ("0.5 1", 2, [0.25, 0.5]), ("0.5 12", 20, [0.025, 0.6]), ("0 0", 20, [0, 0])],
)
def test_low_marks_are_not_taken_for_fractions(write, marks, max_score, scores):
    path = write("student,pretest\n" + "".join(f"s{n},{mark}\n" for n, mark in enumerate(marks.split())))
    assert [row.pretest for row in read_roster(path, COLUMNS, max_score)] == pytest.approx(scores)


@pytest.mark.parametrize("first", ["student", "name", "ability"])
def test_an_analysis_leaves_out_summary_rows_and_excused_students(write, first):
    labels = ["Average", "High"] * 3 + ["Low"] if first == "ability" else list("abcdefg")
    table = pd.DataFrame(
        {first: labels, "condition": list("xxxyyyy"), "posttest": [4, 6, 8, 9, 10, 14, "EX"]}
    )
    path = write(table.to_csv(index=False) + "Mean,x,6\nMean,y,11\n")
    result = analyze(path, max_score=20)
    assert [(group.n, round(group.mean, 6)) for group in result.groups.values()] == [(3, 0.3), (3, 0.55)]
    assert "line 9 (Mean), line 10 (Mean)" in result.notes[0]


def test_a_sheet_in_another_encoding_names_the_option_that_reads_it(write):
    path = write("student,posttest\nzoë,0.5\n", "cp1252")
    with pytest.raises(InvalidInput, match="--encoding"):
        read_scores(path, None, None, {}, None)
    assert read_scores(path, None, None, {}, None, ReadOptions("cp1252"))[0].student == "zoë"


def test_a_canvas_gradebook_is_analysed_unedited(write):
    path = write(CANVAS + '"Orr, Al",14,orr,7A,20.00,50\n"Yu, Di",15,yu,7B,14.00,35\n')
    result = analyze(path, "Section", "Quiz (81)")
    assert [(group.n, group.mean) for group in result.groups.values()] == [(2, 25), (2, 12)]


IDS = {
    "codes": [f"s{number}" for number in range(6)],
    "words": ["ann", "bo", "cy", "di", "ed", "flo"],
    "names": ["Ann Orr", "Bo Yu", "Cy Poe", "Di Roe", "Max Lee", "Flo Kim"],
}


@pytest.mark.parametrize("column", ["student", "who"])
@pytest.mark.parametrize("form", IDS)
@pytest.mark.parametrize(("label", "places"), [("Arm {} mean", (2.5, 5.5)), ("{} Average (n=3)", (6, 7))])
def test_each_groups_mean_is_no_student(column, form, label, places):
    table = pd.DataFrame({column: IDS[form], "condition": list("xxxyyy"), "posttest": [4.0, 6, 9, 9, 10, 15]})
    expected = analyze(table, max_score=20).p
    for place, group, mean in zip(places, "xy", [6.33, 11.3], strict=True):
        table.loc[place] = [label.format(group), group, mean]
    result = analyze(table.sort_index(), max_score=20)
    assert result.p == expected
    assert label.format("y") in result.notes[0]


@pytest.mark.parametrize(
    ("row", "kept"),
    [
        ("Durchschnitt,9.3", False),
        ("Écart type,5.1", False),
        ("Marking Scheme,20", False),
        ("Period 2 Median,8", False),
        ("Count,3", False),
        ("TestStudent,3", False),
        ("Average,9\nWeight,1", False),
        ("guest,20", True),
        ("Jo Orr,7", True),
        ("s4,9.33", True),
    ],
)
def test_an_unusual_id_is_a_summary_only_on_further_evidence(write, row, kept):
    roster = read_roster(write(f"student,pretest\ns1,15\ns2,5\ns3,8\n{row}\n"), COLUMNS, 20)
    assert len(roster) == 3 + kept


def test_a_groups_other_statistics_go_with_its_mean(write):
    path = write("student,pretest\nAnn Orr,15\nBo Yu,5\n7A mean,10\n7A min,5\n7A n,2\nJo Low,3\n")
    assert [row.student for row in read_roster(path, COLUMNS, 20)] == ["Ann Orr", "Bo Yu", "Jo Low"]


def test_a_student_whose_name_is_a_statistic_is_kept(write):
    path = write("student,pretest\nAnn Orr,15\nBo Yu,5\nCy Poe,8\nAl Mean,12\nMax Sum,20\n")
    assert len(read_roster(path, COLUMNS, 20)) == 5


def test_a_refusal_is_never_skipped_as_a_summary(write):
    roster = read_roster(write("student,consent\ns1,yes\ns2,yes\nmax,no\n"), COLUMNS, None)
    assert (roster[-1].student, roster[-1].consent) == ("max", False)


@pytest.mark.parametrize("answers", [("Y", "N"), ("TRUE", "FALSE"), ("I agree", "I do not agree")])
def test_answers_under_any_heading_may_be_consent(write, answers):
    path = write("student,Form B\nann,{}\nbo,{}\n".format(*answers))
    with pytest.raises(InvalidInput, match=r"column Form B; .* --consent ''"):
        read_roster(path, COLUMNS, None)
    assert len(read_roster(path, COLUMNS | {"consent": ""}, None)) == 2


@pytest.mark.parametrize("max_score", [None, 20])
def test_tests_on_two_scales_get_one_piece_of_advice_that_works(write, max_score):
    with pytest.raises(InvalidInput, match=r"Write pretest in percentages.* --max-score for posttest"):
        read_scores(write("student,pretest,posttest\nann,0.3,8\nbo,0.5,15\n"), None, None, {}, max_score)
    graded = read_scores(write("student,pretest,posttest\nann,30%,8\nbo,50%,15\n"), None, None, {}, 20)
    assert graded[0].scores == {"pretest": 0.3, "posttest": 0.4}


def test_max_score_applies_to_the_test_whose_full_marks_are_not_stated(write):
    path = write("student,pretest,posttest\nPoints Possible,5,\nann,1,8\nbo,0,15\n")
    assert read_scores(path, None, None, {}, 20)[0].scores == {"pretest": 0.2, "posttest": 0.4}


def test_advice_does_not_blame_an_option_that_was_not_given(write):
    with pytest.raises(InvalidInput, match="change the table's full marks") as refusal:
        read_roster(write("student,pretest\nOut of,20\nann,0.3\nbo,0.75\n"), COLUMNS, None)
    assert "--max-score" not in str(refusal.value)
