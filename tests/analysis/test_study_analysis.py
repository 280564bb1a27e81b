import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from preceptor import analyze
from preceptor.core.errors import InvalidInput
from preceptor.core.tutor import Tutor
from preceptor_training.data.folder import write_dataset

pytestmark = pytest.mark.usefixtures("flag_spelling")

TUTOR = Tutor(name="t", reward="nlg", features=(), actions={"PS": (), "WE": ()})
FACTS = {
    "name": "fall",
    "tutor": "t",
    "unit": "student",
    "conditions": {"new": "v2", "old": "v1"},
    "assigned": {"new": 25, "old": 22},
    "enrolled": {"new": 25, "old": 20},
    "deviations": ["v2 was rolled back."],
}


@pytest.fixture
def students():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"student": range(40), "condition": np.repeat(["new", "old"], 20)})
    table = table.assign(pretest=rng.uniform(0, 0.9, 40), posttest=rng.random(40), finished=table.index >= 4)
    table = table.assign(
        posttest=table["posttest"].where(table["finished"]), training_minutes=30.0 + table.index
    )
    return table.assign(posttest_isomorphic=table["posttest"] ** 0.5, cohort=table.index % 4)


@pytest.fixture
def run(tmp_path):
    def run(students, facts=None, **options):
        new = students["condition"] == "new"
        rows = [
            students.assign(action="PS", allowed="PS", chosen_by="tutor"),
            students.assign(action="PS", chosen_by="policy", policy="v1"),
            students.assign(action=np.where(new, "WE", "PS"), chosen_by=np.where(new, "tutor", "policy")),
        ]
        write_dataset(TUTOR, pd.concat(rows, ignore_index=True), tmp_path / "study")
        if facts:
            (tmp_path / "study/study.json").write_text(json.dumps(facts))
        result = analyze(tmp_path / "study", **options)
        return result, result.report()

    return run


def test_a_study_needs_no_options(run, students, tmp_path):
    result, report = run(students, FACTS)
    nlg = (students["posttest"] - students["pretest"]) / np.sqrt(1 - students["pretest"])
    assert nlg.min() < -1  # so clipping would show
    assert (result.outcome, result.p) == ("NLG", pytest.approx(stats.ttest_ind(nlg[4:20], nlg[20:]).pvalue))
    others = {other.outcome: other for other in result.other_outcomes}
    old = students[20:]
    expected = {
        "NLG isomorphic": (old["posttest_isomorphic"] - old["pretest"]) / np.sqrt(1 - old["pretest"]),
        "learning efficiency": 60 * (old["posttest"] - old["pretest"]) / old["training_minutes"],
        "posttest per hour": 60 * old["posttest"] / old["training_minutes"],
    }
    for name, values in expected.items():
        assert others[name].groups["old"].mean == pytest.approx(values.mean())
    assert (others["posttest"].test, others["training minutes"].groups["new"].mean) == ("ANCOVA", 41.5)
    assert result.balance[0].groups["new"].n == 20
    assert vars(result.attrition["new"]) == {
        "assigned": 25,
        "enrolled": 25,
        "started": 20,
        "analysed": 16,
        "lost": 0.36,
    }
    assert "Assigned, but left out for lack of consent: 2 of the students." in result.notes
    assert result.attrition_p == pytest.approx(stats.fisher_exact([[16, 9], [20, 2]]).pvalue)
    delivery = [(row["decisions"], row["fallbacks"], row["by_another_policy"]) for row in result.delivery]
    assert delivery == [(40, 20, 20), (40, 0, 0)]
    assert [(row["action"], row["mean"]) for row in result.actions] == [
        ("PS", 1),
        ("WE", 1),
        ("PS", 2),
        ("WE", 0),
    ]
    assert "v2 was rolled back." in report.write(tmp_path / "report").read_text()


def test_a_table_of_tests_gives_the_same_outcomes_and_so_does_the_reports_own(run, students, tmp_path):
    study, report = run(students, FACTS, outcome="posttest")
    report.write(tmp_path / "report")
    marks = students.assign(**{name: 20 * students[name] for name in students.filter(like="test")})
    marks.assign(posttest_notes="late").rename(columns={"pretest": "Pre-test"}).to_csv(tmp_path / "marks.csv")
    with pytest.raises(InvalidInput, match="--max-score"):
        analyze(tmp_path / "marks.csv")
    expected = {result.outcome: result.p for result in (study, *study.other_outcomes)}
    for file, max_score in [("marks.csv", 20), ("report/table-students.csv", 1)]:
        table = analyze(tmp_path / file, max_score=max_score)
        assert {result.outcome: result.p for result in (table, *table.other_outcomes)} == pytest.approx(
            expected
        )
        assert table.balance[0].p == pytest.approx(study.balance[0].p)
    gains = analyze(tmp_path / "marks.csv", outcome="nlg", max_score=20)
    assert (gains.outcome, gains.p) == ("NLG", pytest.approx(expected["NLG"]))


def test_a_log_that_does_not_say_who_chose_has_no_fallbacks(students, tmp_path):
    write_dataset(TUTOR, students.assign(action="PS"), tmp_path / "log")
    result = analyze(tmp_path / "log")
    assert (result.delivery, len(result.actions)) == ([], 2)


@pytest.mark.parametrize("facts", [FACTS | {"unit": "class"}, None])
def test_the_class_is_the_unit_where_classes_were_assigned(run, students, facts):
    result, _ = run(students.assign(cohort=students.index // 5), facts)
    assert (result.unit, result.df) == ("class", (1, 6))


def test_later_episodes_and_outsiders_are_left_out_and_a_missing_pretest_loses_no_posttest(run, students):
    students.loc[39, "pretest"] = np.nan
    outsiders = students.assign(student=students["student"] + 100, condition=None)
    table = pd.concat([students.assign(episode="1"), students.assign(episode="2", posttest=1.0), outsiders])
    result, _ = run(table, outcome="posttest", covariate="pretest")
    assert (result.groups["old"].n, result.groups["old"].mean) == (
        20,
        pytest.approx(students["posttest"][20:].mean()),
    )


@pytest.mark.parametrize("count", [2, 6, 20])
def test_a_study_that_has_barely_begun_shows_its_counts(run, students, tmp_path, count):
    result, report = run(students[:count], FACTS)
    assert (result.p, result.attrition["new"].started, result.attrition["old"].started) == (None, count, 0)
    assert "There is no test of NLG" in report.write(tmp_path / "report").read_text()


def test_a_dataset_without_conditions_can_be_compared_by_cohort(run, students):
    with pytest.raises(InvalidInput, match="no student in the dataset has a condition"):
        run(students.assign(condition=None))
    assert run(students.assign(condition=None), group="cohort")[0].df == (3, 32)
