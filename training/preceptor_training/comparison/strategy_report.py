"""The report on an EM-EDM bundle's strategies."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from preceptor.core.bundle import Bundle
from preceptor.core.errors import InvalidInput
from preceptor.core.options import option
from preceptor_training.algorithms.imitation.em_edm import describe
from preceptor_training.comparison.cluster_profiles import ClusterProfiles, independence_test
from preceptor_training.comparison.smoothing import mixture_results
from preceptor_training.data.dataset import Dataset
from preceptor_training.reports.plots import Plot, interval_plot, label
from preceptor_training.reports.report import Report, Section, Table, p_value


def strategy_report(bundle: Bundle, dataset: Dataset, seeds: int = 2) -> Report:
    """`seeds` is how many times to train again, to see whether the clusters are stable."""
    name = dataset.tutor.name
    results, clusters = mixture_results(bundle, name), ClusterProfiles(bundle, dataset)
    choosers = results["choosers"]
    whose = " and ".join(f"the {chooser} at {level} level" for level, chooser in choosers.items())
    if len(set(choosers.values())) == 1:
        whose = f"the {min(choosers.values())}"
    lead = f"{'. '.join(describe(results))}. The choices were made by {whose}."
    kept = results["demonstrations"]
    members = clusters.members[["student", "episode", "cohort", "cluster", "weight"]]
    sizes = Section(
        "Sizes",
        [
            f"Training imitated {kept['kept']:,} of {kept['of']:,} episodes ({kept['rule']}). Here, each "
            f"of {len(members):,} episodes is placed in a cluster by its whole run of choices.",
            Table("sizes", clusters.sizes()),
            "A mean weight well below 1 marks a cluster that is hard to tell from another.",
        ],
    )
    *each, numbers = _behaviour(clusters)
    sections = [_choice_of_k(results), sizes, *each, _outcomes(clusters), _cohorts(clusters)]
    if seeds:
        sections.append(_stability(clusters, seeds))
    sections += [numbers, Section("Students", [Table("students", members)])]
    return Report(f"Strategies in {name}", lead, sections)


def _choice_of_k(results: dict[str, Any]) -> Section:
    title = f"Why K = {results['clusters']}"
    if not results["search"]:
        return Section(title, ["No other K was tried: it was set, or there were too few students' choices."])
    table = pd.DataFrame(results["search"]).rename(columns={"clusters": "K"})
    table["chosen"] = (table["K"] == results["clusters"]) & (table["sticky"] == bool(results["switching"]))
    names = [
        f"{k}{', sticky' if sticky else ''}" for k, sticky in zip(table["K"], table["sticky"], strict=True)
    ]
    loss, error = table["log_loss"], table["standard_error"]
    caption = "Held-out log loss by K, with a standard error of the difference from the chosen K"
    behind = loss - loss[table["chosen"]].min()
    near = table[(table["K"] < results["clusters"]) & (behind < 2 * error)].nsmallest(1, "log_loss")
    cautions = [
        f"K = {k} is within two standard errors, so some clusters may be parts of one strategy. "
        f"To see it, train with {option('settings', {'clusters': int(k)})}."
        for k in near["K"]
    ]
    return Section(
        title,
        [
            "Each candidate predicted students whom it had not seen. Unless K was set, the simplest was "
            "taken on which the best gains no more than a standard error, or than 3% of its gain over one "
            "strategy. A sticky candidate lets a student change strategy.",
            *cautions,
            interval_plot(caption, names, loss, loss - error, loss + error, "nats a choice; lower is better"),
            Table("search", table.rename(columns=lambda name: name.replace("_", " "))),
        ],
    )


def _behaviour(clusters: ClusterProfiles) -> list[Section]:
    mix, drivers, sections = clusters.action_mix(), clusters.drivers(), []
    for cluster, own in mix.groupby("cluster"):
        parts: list[str | Table | Plot] = []
        for level, rows in own.groupby("level"):
            totals = rows.groupby("action")["choices"].sum()
            shares = ", ".join(f"{action} {count / totals.sum():.0%}" for action, count in totals.items())
            parts += [f"At {level} level: {shares}.", _mix_plot(rows, str(level))]
        caption = (
            "What drives it. A standard deviation more of a feature's rank goes with more of one action and "
            "less of another, by up to these percentage points"
        )
        features = drivers[drivers["cluster"] == cluster].drop(columns="cluster")
        sections.append(
            Section(f"Cluster {cluster}", [*parts, Table(f"drivers-{cluster}", features, caption)])
        )
    wide = mix.pivot(index=["level", "cluster", "place"], columns="action", values="share")
    wide = wide.add_prefix("share of ").reset_index().rename_axis(columns=None)
    return [*sections, Section("Action mix in numbers", [Table("action-mix", wide)])]


def _mix_plot(rows: pd.DataFrame, level: str) -> Plot:
    shares = rows.pivot(index="place", columns="action", values="share")

    def draw(axes: Axes) -> None:
        width, below = 0.85 * min(np.diff(shares.index), default=1), shares.cumsum(axis=1) - shares
        bars = [axes.bar(shares.index, shares[action], width, below[action]) for action in shares]
        axes.legend(
            bars, [label(action, 14) for action in shares], loc="center left", bbox_to_anchor=(1, 0.5)
        )
        axes.set(xlabel="Place in the problem sequence", ylim=(0, 1))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1))

    return Plot(f"Shares of the free {level}-level choices along the sequence", draw, height=2.2)


def _outcomes(clusters: ClusterProfiles) -> Section:
    title, table = "Test scores and learning gain", clusters.outcomes()
    if table.empty:
        return Section(title, ["The dataset has no test scores, training times or rewards."])
    caution = "Students were not given strategies at random, so a difference need not be a strategy's doing."
    caption = "Means by cluster, with a one-way ANOVA; times and rewards are finishers'"
    return Section(title, [Table("outcomes", table, caption), caution])


def _cohorts(clusters: ClusterProfiles) -> Section:
    title, counts = "Cohorts", clusters.cohorts()
    if min(counts.shape) < 2:
        return Section(title, ["Comparing cohorts needs two of them, and two clusters."])
    statistic, freedom, p, sparse = independence_test(counts)
    test = f"Do cohorts differ in their strategies? Chi-square({freedom}) = {statistic:.3f}; p: {p_value(p)}."
    if sparse:
        test += " Some expected counts are below 5, so p is rough."
    return Section(title, [Table("cohorts", counts.reset_index(), "Students in each cluster"), test])


def _stability(clusters: ClusterProfiles, seeds: int) -> Section:
    title = "Stability across seeds"
    try:
        table = clusters.stability(seeds)
    except InvalidInput as error:
        return Section(title, [f"This dataset cannot be trained on: {error.message}."])
    about = "Trained again on this dataset. An index of 1 means the same clusters, and 0 chance."
    return Section(title, [about, Table("stability", table)])
