import numpy as np
import pandas as pd
import pytest
from scipy import stats

from preceptor import analyze
from preceptor.core.errors import InvalidInput

pytestmark = pytest.mark.usefixtures("flag_spelling")

MEANS = np.array([0.3, 0.5, 0.7, 0.4, 0.5, 0.6, 0.9, 0.7])
STUDENTS = pd.DataFrame({"who": list("abcdefgh"), "condition": list("xxxxyyyy"), "posttest": MEANS})
LOG = pd.concat([STUDENTS.assign(posttest=MEANS + shift) for shift in (-0.02, -0.01, 0, 0.01, 0.02)])
TRUE_P = stats.ttest_ind(MEANS[:4], MEANS[4:]).pvalue


@pytest.fixture
def run(tmp_path):
    def run(table, **options):
        table.to_csv(tmp_path / "table.csv", index=False)
        return analyze(tmp_path / "table.csv", **options)

    return run


@pytest.mark.parametrize("name", ["user_id", "Anon Student Id", "Participant", "learnerId"])
def test_a_usual_name_for_the_students_column_needs_no_option(run, name):
    assert run(LOG.rename(columns={"who": name})).p == pytest.approx(TRUE_P)


@pytest.mark.parametrize("ids", [LOG["who"], LOG.index + 100])
def test_ids_under_any_other_name_are_noticed_by_their_repeats(run, ids):
    log = LOG.assign(who=ids, id=range(len(LOG)))
    with pytest.raises(InvalidInput, match="--student who"):
        run(log)
    assert run(log, student="who").p == pytest.approx(TRUE_P)
    assert run(log, row_per_student=True).df == (1, 38)


def test_a_row_for_each_student_needs_no_ids(run):
    table = STUDENTS.assign(gender=list("fmfmmffm"), age=[12, 12, 13, 11, 14, 15, 15, 16])
    assert run(table).p == run(table.drop(columns="who")).p == pytest.approx(TRUE_P)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (STUDENTS.assign(who=list("abcdabcd")), "line 6.*two groups"),
        (STUDENTS.assign(who=list("aAcdefgh")), "line 3.*letter case"),
        (STUDENTS.assign(who=[None, *"bcdefgh"]), "line 2.*names no student"),
        (STUDENTS.assign(who=["2.34568E+11", *"bcdefgh"]), "line 2.*rounded"),
        (STUDENTS.assign(condition=["control"] * 3 + ["contorl"] + ["new"] * 4), "line 5.*slip for control"),
        (pd.concat([STUDENTS.assign(time="Pre"), STUDENTS.assign(time="Post")]), "separate rows"),
    ],
)
def test_what_would_miscount_students_is_refused(run, table, cause):
    with pytest.raises(InvalidInput, match=cause):
        run(table, student="who")


def test_classes_that_each_lie_in_one_group_are_the_unit(run):
    table = LOG.rename(columns={"who": "Class"}).assign(student=range(len(LOG)))
    assert (run(table).unit, run(table).p) == ("class", pytest.approx(TRUE_P))
    assert run(table, ignore_classes=True).df == (1, 38)
    assert run(table.assign(Class=table["student"] % 3)).unit == "student"


def test_the_headline_claims_no_difference_that_rests_on_equal_spreads(tmp_path):
    scores = [0.5, 0.51, 0.49] * 10 + [0.3, 0.7, 1]
    pd.DataFrame({"condition": ["x"] * 30 + ["y"] * 3, "posttest": scores}).to_csv(tmp_path / "table.csv")
    result = analyze(tmp_path / "table.csv")
    assert result.p < 0.05 < stats.ttest_ind(scores[:30], scores[30:], equal_var=False).pvalue
    lead = result.report().lead
    assert lead.startswith("Welch's test leaves it open") and "is above" not in lead


@pytest.mark.parametrize("names", [("Given", "Family"), ("Class", "Seat")])
def test_two_columns_may_identify_students_together(run, names):
    parts = dict(zip(names, [list("11221122"), list("12343412")], strict=True))
    log = LOG.drop(columns="who").assign(**{name: values * 5 for name, values in parts.items()})
    with pytest.raises(InvalidInput, match=f"--student {','.join(names)},"):
        run(log)
    assert run(log, student=",".join(names)).p == run(log, student=names).p == pytest.approx(TRUE_P)


def test_background_columns_are_seldom_taken_for_a_pair_of_ids():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.integers(0, [2, 3, 6, 12], (24, 4)), columns=["sex", "year", "age", "month"])
        table = table.assign(condition=["x", "y"] * 12, arm=[1, 2] * 12, score=rng.random(24))
        assert analyze(table, outcome="score").df == (1, 22)
