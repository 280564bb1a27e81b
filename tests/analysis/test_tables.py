import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.meta_analysis import effectsize_smd

from preceptor import analyze
from preceptor.core.errors import InvalidInput

pytestmark = pytest.mark.usefixtures("flag_spelling")


@pytest.fixture
def scores():
    rng = np.random.default_rng(0)
    arm = np.repeat(["a", "b", "None"], [30, 18, 24])
    pre = rng.random(72)
    post = pre + 0.3 * (arm == "a") + rng.normal(0, 0.3, 72)
    return pd.DataFrame(
        {"student": range(72), "arm": arm, "pre": pre, "post": post, "room": np.arange(72) // 6}
    )


@pytest.fixture
def run(tmp_path):
    def run(table, *columns):
        table.to_csv(tmp_path / "scores.csv", index=False)
        result = analyze(tmp_path / "scores.csv", *columns)
        result.report().text()
        return result

    return run


def test_anova_contrasts_and_effect_sizes_match_independent_computations(run, scores):
    result = run(scores, "arm", "post")
    samples = dict(list(scores.groupby("arm")["post"]))
    assert (result.f, result.p) == pytest.approx(tuple(stats.f_oneway(*samples.values())))
    assert (result.groups["b"].n, result.groups["b"].mean) == (18, pytest.approx(samples["b"].mean()))
    assert result.eta_squared == pytest.approx(ols("post ~ arm", scores).fit().rsquared)
    assert result.eta_squared_low < result.eta_squared < result.eta_squared_high
    for contrast in result.contrasts:
        first, second = samples[contrast.first], samples[contrast.second]
        test = stats.ttest_ind(first, second)
        assert (contrast.t, contrast.p, contrast.low, contrast.high) == pytest.approx(
            (test.statistic, test.pvalue, *test.confidence_interval())
        )
        g, variance = effectsize_smd(
            first.mean(), first.std(), len(first), second.mean(), second.std(), len(second)
        )
        assert contrast.g == pytest.approx(g)
        assert contrast.g_low == pytest.approx(g - 1.96 * variance**0.5, abs=0.03)
    smallest = min(result.contrasts, key=lambda contrast: contrast.p)
    assert smallest.p_holm == pytest.approx(3 * smallest.p)


def test_ancova_matches_statsmodels_on_the_complete_rows(run, scores):
    scores.loc[[0, 40], "post"] = scores.loc[[1], "pre"] = np.nan
    result = run(scores, "arm", "post", "pre")
    fit = ols("post ~ arm + pre", scores).fit()
    assert (result.f, result.p) == pytest.approx(tuple(anova_lm(fit, typ=2).loc["arm", ["F", "PR(>F)"]]))
    assert result.df == (2, 65)
    typical = pd.DataFrame({"arm": ["a"], "pre": [scores.dropna()["pre"].mean()]})
    assert result.groups["a"].adjusted_mean == pytest.approx(fit.predict(typical)[0])
    assert (result.attrition["a"].assigned, result.attrition["a"].analysed) == (30, 28)


def test_classes_are_compared_by_their_means(run, scores):
    result = run(scores, "arm", "post", None, "room")
    means = scores.groupby(["arm", "room"])["post"].mean()
    assert result.p == pytest.approx(stats.f_oneway(*(rooms for _, rooms in means.groupby("arm"))).pvalue)
    assert (result.unit, result.df, result.groups["a"].n, result.groups["a"].students) == (
        "class",
        (2, 9),
        5,
        30,
    )


def test_a_log_that_repeats_students_counts_each_once(run, scores):
    assert run(pd.concat([scores] * 20), "arm", "post").p == pytest.approx(run(scores, "arm", "post").p)


def test_groups_that_happen_to_be_equal_do_not_prove_that_there_is_no_effect(run):
    result = run(pd.DataFrame({"arm": list("aaabbb"), "post": [1, 2, 3, 1, 2, 3.01]}), "arm", "post")
    assert (result.eta_squared_low, result.eta_squared_high) == (0, None)


def test_a_pair_that_cannot_be_tested_is_not_dropped_in_silence(run):
    result = run(pd.DataFrame({"arm": list("aabbcc"), "post": [1, 1, 2, 2, 1, 3]}), "arm", "post")
    assert len(result.contrasts) == 2
    assert "A pair of groups with no spread to test against has no contrast." in result.notes


def test_a_group_of_one_is_described_and_a_constant_covariate_is_dropped(run, scores):
    result = run(scores.iloc[:31].assign(pre=1), "arm", "post", "pre")
    assert (result.test, result.df, result.groups["b"].sd) == ("ANOVA", (1, 29), None)
    assert "The covariate does not vary, so nothing is adjusted for." in result.notes
    assert "A group of one student may be a misspelt label: 'b'." in result.notes


@pytest.mark.parametrize(
    ("changes", "columns", "message"),
    [
        ({}, ("arm", "psot"), "did you mean post"),
        ({}, ("arm",), "needs --group and --outcome"),
        ({}, ("arm", "post", "post"), "named twice"),
        ({}, ("pre", "post"), "72 different values"),
        ({}, ("room", "arm"), "is not a number"),
        ({"arm": "a"}, ("arm", "post"), "needs two groups"),
        ({"post": 0.1}, ("arm", "post"), "does not vary"),
        ({"post": np.nan}, ("arm", "post"), "fewer than two groups have values"),
        ({"room": 1}, ("arm", "post", None, "room"), "students in several groups"),
        ({"room": lambda t: t["arm"]}, ("arm", "post", None, "room"), "too few units"),
        ({"pre": lambda t: t["arm"].str.len()}, ("arm", "post", "pre"), "cannot be told from the group"),
    ],
)
def test_what_cannot_be_compared_is_refused_with_its_cause(run, scores, changes, columns, message):
    with pytest.raises(InvalidInput, match=message):
        run(scores.assign(**changes), *columns)


def test_the_command_prints_json_and_writes_a_report(cli, tmp_path, scores):
    scores.replace({"a": "<i>$a_$"}).to_excel(tmp_path / "scores.xlsx")
    options = ("--group", "arm", "--outcome", "post", "--json", "--out", "report")
    result = json.loads(cli("analyze", "scores.xlsx", *options))
    assert result["groups"]["<i>$a_$"]["n"] == 30
    assert pd.read_csv(tmp_path / "report/table-primary-tests.csv")["statistic"][0] == pytest.approx(
        result["f"]
    )
    assert "<i>" not in (tmp_path / "report/report.html").read_text()
