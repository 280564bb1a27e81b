import sys
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from joblib import Parallel, delayed

from preceptor.commands import comparison as commands
from preceptor.core.bundle import Bundle
from preceptor.core.errors import InvalidInput
from preceptor_training.algorithms import bundling
from preceptor_training.comparison import experiment
from preceptor_training.comparison.action_metrics import rank, score
from preceptor_training.comparison.cluster_profiles import independence_test
from preceptor_training.comparison.comparison_report import comparison_report
from preceptor_training.comparison.parallel import workers
from preceptor_training.comparison.strategy_report import _choice_of_k, strategy_report
from preceptor_training.data.checking import make_dataset
from preceptor_training.data.folder import write_dataset
from tests.imitation.classes import QUICK, planted_class

MARKUP = "<b>2021</b>"


@pytest.fixture(scope="module")
def dataset():
    """Those of the second strategy gain more; the cohort that comes first in the rows came last in time."""
    posttest = 0.5 + 0.3 * (np.arange(24) % 2) + np.linspace(0, 0.05, 24)
    cohort, at = np.repeat(["2022", MARKUP], 12), np.repeat(pd.to_datetime(["2022", "2021"], utc=True), 12)
    return planted_class(24, 30, pretest=0.3, posttest=posttest, cohort=cohort, at=at)[0]


def test_metrics_match_a_case_worked_by_hand():
    second = np.array([0.1, 0.6, 0.4, 0.7, 0.8])
    scores = score(np.array([0, 0, 1, 1, 1]), np.column_stack([1 - second, second, np.zeros(5)]))
    half = (1 / 2 + 2 / 3) / 2
    assert list(scores.values()) == pytest.approx(
        [
            0.6,
            half,
            half,
            half,
            5 / 6,
            (5 / 6 + 11 / 12) / 2,
            (1 / 3 + 1 / 2) / 2,
            -np.log([0.9, 0.4, 0.4, 0.7, 0.8]).mean(),
        ]
    )


@pytest.mark.parametrize(
    ("folds", "chi_square", "apart"),
    [([[3, 2, 1]] * 5, 10, True), ([[3, 2, 1]] * 5 + [[3, 1, 2]], 31 / 3, True), ([[1, 1, 1]] * 5, 0, False)],
)
def test_ranks_and_their_tests(folds, chi_square, apart):
    scores = pd.DataFrame(folds, columns=["a", "b", "c"]).rename_axis(index="split", columns="method")
    ranking = rank(scores.stack().rename("AUC").reset_index(), "AUC")
    assert ranking.chi_square == pytest.approx(chi_square)
    assert ranking.ranks["a"] == (1 if apart else 2) and (ranking.pairs["a"]["c"] < 0.05) == apart


@pytest.mark.parametrize("count", [3, 5])
def test_folds_that_agree_are_no_proof_of_a_slight_difference(count):
    lead = np.resize([0.001, 0.02, 0.002], count)
    scores = pd.DataFrame({"a": 0.8 + lead, "b": 0.8, "c": 0.5}).rename_axis(index="split", columns="method")
    ranking = rank(scores.stack().rename("AUC").reset_index(), "AUC")
    assert ranking.pairs.min(axis=None) >= 6.0 ** (1 - count)  # the chance that so many folds agree
    assert ranking.pairs["a"]["c"] < 0.05 < ranking.pairs["a"]["b"]


def test_the_papers_table_of_cohorts():
    statistic, freedom, p, _ = independence_test(pd.DataFrame([[3, 9, 8, 2, 2], [6, 5, 11, 3, 4]]))
    assert (statistic, freedom, p) == pytest.approx((3.038, 4, 0.551), abs=1e-3)


def test_the_protocol_holds_students_out_and_reports_what_it_found(dataset, monkeypatch, tmp_path):
    seen, bundles = [], {}

    def train(algorithm, datasets, settings, seed):
        """Each method is really trained, but only once, since exports are slow."""
        seen.append((algorithm, set(datasets[0].episodes["student"])))
        if algorithm not in bundles:
            quick = {} if "cql" in algorithm else QUICK
            bundles[algorithm] = bundling.train(algorithm, datasets, settings | quick, seed)
        return bundles[algorithm]

    monkeypatch.setattr(experiment, "train", train)
    renamed = dataset.table.assign(student="x" + dataset.table["student"])
    strangers = planted_class(3, 5, seed=1)[0]
    second = make_dataset(
        dataset.tutor,
        pd.concat([renamed, strangers.table]),
        np.vstack([dataset.decisions.features, strangers.decisions.features]),
    )
    comparison = experiment.compare(
        dataset, ["em-edm", "bc", "edm", "cql-t"], folds=3, demonstrations="all", rl_dataset=second
    )

    everyone = set(dataset.episodes["student"])
    *folds, cohort = [students for algorithm, students in seen if algorithm == "bc"]
    assert sorted(student for fold in folds for student in everyone - fold) == sorted(everyone)
    assert cohort == {f"s0-{number}" for number in range(12, 24)}
    assert seen[-1] == ("cql-t", {"s1-0", "s1-1", "s1-2"})  # not the same episodes under other ids
    assert any(note.startswith("cql-t is left out") for note in comparison.notes)

    report = comparison_report(comparison)
    page = report.write(tmp_path / "out").read_text()
    losses = pd.read_csv(tmp_path / "out/table-task1-problem.csv", index_col="method")["log loss"]
    assert losses[experiment.LEAKY] < losses["em-edm"] < losses["bc"] - 0.2
    assert report.lead.startswith("em-edm best predicts the student's problem-level choices")
    assert MARKUP not in page and "&lt;b&gt;2021&lt;/b&gt; to 2022" in page and page.count("<img") == 3
    assert "an even draw 0.693" in report.lead
    poor = replace(comparison, scores=comparison.scores.assign(**{"log loss": 0.7}))
    assert comparison_report(poor).lead.startswith("No method beats")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["ppo"]}, "no method ppo"),
        ({"folds": 30}, "30 folds need"),
        ({"cohorts": ["1999"]}, "cohort 1999"),
        ({"cohorts": ["2022", "2022"]}, "each named once"),
        ({"rl_dataset": planted_class(3)[0], "methods": ["bc"]}, "has neither"),
        ({"rl_dataset": planted_class(3)[0], "demonstrations": "all"}, "no student who is not"),
    ],
)
def test_a_comparison_that_cannot_run_says_why(dataset, options, message):
    with pytest.raises(InvalidInput, match=message):
        experiment.compare(dataset, **options)


def test_the_strategy_report_names_what_was_planted(dataset, tmp_path):
    settings = QUICK | {"demonstrations": "all", "sticky": False, "habit": False}
    bundling.train("em-edm", [dataset], settings).bundle.write(tmp_path / "policy")
    table = dataset.table.join(pd.DataFrame(dataset.decisions.features, columns=dataset.tutor.features))
    write_dataset(dataset.tutor, table, tmp_path / "logs")
    commands.strategies(tmp_path / "policy", tmp_path / "logs", tmp_path / "out", seeds=1)

    def read(name):
        return pd.read_csv(tmp_path / f"out/table-{name}.csv")

    assert read("sizes")["episodes"].tolist() == [12, 12]
    assert read("search").query("chosen")["K"].tolist() == [2]
    drivers = [read(f"drivers-{cluster}").iloc[0] for cluster in range(2)]
    assert {(row["feature"], row["more"]) for row in drivers} == {("skill", "PS"), ("skill", "WE")}
    outcomes = read("outcomes").set_index("outcome")
    assert outcomes["p"]["posttest"] < 0.001 and np.isnan(outcomes["p"]["pretest"])
    assert read("cohorts").iloc[:, 1:].to_numpy().tolist() == [[6, 6], [6, 6]]
    assert read("stability")["adjusted Rand index"].tolist() == [1]
    assert read("action-mix").filter(like="share").sum(axis=1).to_numpy() == pytest.approx(1)

    # Another class, which cannot be trained on, and in which one student dropped out.
    pair = planted_class(2, 30, seed=1, training_minutes=[100, 7], finished=[True, False], action="PS")[0]
    report = strategy_report(Bundle.read(tmp_path / "policy"), pair, seeds=1)
    assert "cannot be trained on: only one action" in report.write(tmp_path / "out").read_text()
    assert read("outcomes").filter(like="cluster").to_numpy().tolist() == [[100]]


@pytest.mark.parametrize(("error", "named"), [(0.004, []), (0.006, ["K = 3"])])
def test_the_report_names_the_best_smaller_k_that_came_close(error, named):
    search = pd.DataFrame({"clusters": [1, 2, 3, 4], "sticky": False, "log_loss": [0.6, 0.511, 0.51, 0.5]})
    results = {
        "clusters": 4,
        "switching": 0,
        "search": search.assign(standard_error=error).to_dict("records"),
    }
    assert [part[:5] for part in _choice_of_k(results).parts if "within two" in str(part)] == named


@pytest.mark.filterwarnings("ignore")  # Ray's own: deprecations, and files that it leaves open
def test_runs_reach_a_private_ray_cluster(monkeypatch):
    if not find_spec("ray"):
        pytest.skip("the ray extra is not installed")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)

    def whereabouts():
        import os

        import ray

        return (
            ray.util.get_node_ip_address(),
            os.environ["RAY_USAGE_STATS_ENABLED"],
            ray.get_runtime_context().get_actor_id(),
        )

    with workers("ray", 1):
        ((address, statistics, actor),) = Parallel()([delayed(whereabouts)()])
    assert (address, statistics) == ("127.0.0.1", "0") and actor
    assert not sys.modules["ray"].is_initialized()
