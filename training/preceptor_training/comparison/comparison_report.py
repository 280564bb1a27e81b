"""The report of a comparison: each method's scores, and the tests of whether they differ."""

from itertools import combinations

import pandas as pd
from matplotlib.axes import Axes
from scikit_posthocs import critical_difference_diagram

from preceptor_training.comparison.action_metrics import ALPHA, METRICS, RANKED, Ranking, rank
from preceptor_training.comparison.experiment import BY_COHORT, BY_FOLD, LEAKY, UNIFORM_LOSS, ComparisonRuns
from preceptor_training.reports.plots import COLOURS, Plot
from preceptor_training.reports.report import Report, Section, Table, cell, p_value


def comparison_report(comparison: ComparisonRuns) -> Report:
    demos, scores = comparison.demos, comparison.scores
    choosers = demos.record()["choosers"]
    sections, findings = [], []
    for level, own in scores[scores["task"] == BY_FOLD].groupby("level"):
        causal = own[own["method"] != LEAKY]
        rankings = {metric: ranking for metric in RANKED if (ranking := rank(causal, metric))}
        findings.append(_finding(causal, str(level), choosers[level], rankings.get("log loss")))
        sections.append(_folds(own, str(level)))
        if rankings:
            sections.append(_tests(rankings, str(level)))
    for level, own in scores[scores["task"] == BY_COHORT].groupby("level"):
        table = own.sort_values("split", key=lambda names: pd.factorize(names)[0], kind="stable")
        table = table[["split", "method", *METRICS]].rename(columns={"split": "cohorts"})
        sections.append(
            Section(f"Task 2: from one cohort to the next, {level} level", [Table(f"task2-{level}", table)])
        )

    about = [f"{line}." for line in demos.describe()] + comparison.notes
    if "student" not in choosers.values():
        about.append("No student made these choices, so they say nothing of students' own strategies.")
    about.append(
        "Every prediction uses only its own state and earlier rows, through the served graph. Forced "
        "decisions are not scored. gail and airl are offline variants. cql and cql-t seek reward and do not "
        "imitate, so a low score here is no fault in them."
    )
    if (scores["method"] == LEAKY).any():
        about.append(
            f'"{LEAKY}" assigns a student to a strategy from the whole episode, which leaks the answers. '
            "No service could do so, and it takes no part in the tests."
        )
    sections += [Section("What was compared", about), Section("Every run", [Table("runs", scores)])]
    return Report(f"Predicting choices in {demos.dataset.tutor.name}", " ".join(findings), sections)


def _finding(scores: pd.DataFrame, level: str, chooser: str, ranking: Ranking | None) -> str:
    means = scores.groupby("method")[["log loss", "AUC", UNIFORM_LOSS]].mean()
    best, choices = means["log loss"].idxmin(), f"the {chooser}'s {level}-level choices"
    loss, auc, even = means.loc[best]
    if loss >= even:
        return f"No method beats an even draw on {choices} (log loss {loss:.3f} against {even:.3f})."
    finding = (
        f"{best} best predicts {choices} (log loss {loss:.3f}, an even draw {even:.3f}; AUC {cell(auc)})"
    )
    if ranking is None:
        return f"{finding}; ranks are tested only for three methods or more."
    ties = [method for method, p in ranking.pairs[best].items() if p >= ALPHA and method != best]
    return f"{finding}, " + (
        f"but cannot be told from {', '.join(ties)}." if ties else "ahead of every other method."
    )


def _folds(scores: pd.DataFrame, level: str) -> Section:
    by_method = scores.groupby("method", sort=False)[METRICS]
    return Section(
        f"Task 1: {scores['split'].nunique()} folds of students, {level} level",
        [
            Table(f"task1-{level}", by_method.mean().reset_index(), "Means over the folds"),
            Table(f"task1-{level}-deviations", by_method.std().reset_index(), "Standard deviations"),
        ],
    )


def _tests(rankings: dict[str, Ranking], level: str) -> Section:
    friedman = pd.DataFrame(
        [(metric, ranking.chi_square, ranking.p) for metric, ranking in rankings.items()],
        columns=["metric", "chi-square", "p"],
    )
    methods = next(iter(rankings.values())).ranks.sort_values().index
    conover = pd.DataFrame(
        {"method": one, "against": other}
        | {f"p ({name})": own.pairs[one][other] for name, own in rankings.items()}
        for one, other in combinations(methods, 2)
    )
    caption = (
        "The largest p of Conover's test (Holm-adjusted), Friedman's, and a paired t-test corrected for the "
        "folds' shared training students; 1 wherever Friedman's test finds no difference"
    )
    return Section(
        f"Do the methods differ at {level} level?",
        [
            Table(f"friedman-{level}", friedman, "Friedman's test over the folds"),
            *(_diagram(metric, ranking) for metric, ranking in rankings.items()),
            Table(f"conover-{level}", conover, caption),
        ],
    )


def _diagram(metric: str, ranking: Ranking) -> Plot:
    def draw(axes: Axes) -> None:
        critical_difference_diagram(
            ranking.ranks,
            ranking.pairs,
            ax=axes,
            color_palette=dict.fromkeys(ranking.ranks.index, "#1c2630"),
            crossbar_props={"color": COLOURS[1]},
        )

    caption = (
        f"Mean rank by {metric}; 1 is best (Friedman's p: {p_value(ranking.p)}). "
        f"A bar joins methods that cannot be told apart at {ALPHA}."
    )
    return Plot(caption, draw, height=1.2 + 0.2 * len(ranking.ranks))
