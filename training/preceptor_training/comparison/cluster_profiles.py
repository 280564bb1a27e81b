"""Computes the tables of a strategy report: who is in each cluster, what they do, and how they fared."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.stats import chi2_contingency, f_oneway
from sklearn.metrics import adjusted_rand_score

from preceptor.core.bundle import Bundle
from preceptor.core.columns import LEVELS, NAMED_POSTTEST
from preceptor.core.rewards import nlg
from preceptor_training.algorithms.bundling import train
from preceptor_training.algorithms.scaling import RankScaler
from preceptor_training.comparison.smoothing import Smoothed, mixture_results, smooth
from preceptor_training.data.completion import complete_outcomes
from preceptor_training.data.dataset import Dataset
from preceptor_training.progress import say

DRIVERS = 5
STAGES = 12


@dataclass(frozen=True)
class ClusterProfiles:
    """A bundle's clusters on a dataset. They are numbered from 0, as in `predict` and `/decide`."""

    bundle: Bundle
    dataset: Dataset

    @cached_property
    def smoothed(self) -> Smoothed:
        return smooth(self.bundle, self.dataset)

    @cached_property
    def members(self) -> pd.DataFrame:
        """The episodes that have imitated choices, each with its cluster and its mean responsibility."""
        rows, _, responsibilities = self.smoothed
        weights = pd.DataFrame(responsibilities).groupby(self.dataset.decisions.episode[rows]).mean()
        return (
            complete_outcomes(self.dataset)
            .loc[weights.index]
            .assign(cluster=weights.idxmax(axis=1), weight=weights.max(axis=1))
        )

    def sizes(self) -> pd.DataFrame:
        prior = mixture_results(self.bundle, self.dataset.tutor.name)["prior"]
        by_cluster = self.members.groupby("cluster")["weight"]
        table = pd.DataFrame({"cluster": range(len(prior)), "share in training": prior})
        table["episodes"] = by_cluster.size().reindex(table.index, fill_value=0)
        return table.assign(
            **{"share here": table["episodes"] / len(self.members), "mean weight": by_cluster.mean()}
        )

    def levels(self) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Yield each level's name, its rows among the imitated choices, and its allowed actions."""
        rows, decisions = self.smoothed.rows, self.dataset.decisions
        for level in np.unique(decisions.level[rows]):
            own = decisions.level[rows] == level
            yield LEVELS[level], own, np.flatnonzero(decisions.allowed[rows][own].any(axis=0))

    def action_mix(self) -> pd.DataFrame:
        """Return the actions' shares by cluster and place in the episode, weighted by responsibility."""
        rows, _, responsibilities = self.smoothed
        decisions, names, tables = self.dataset.decisions, self.dataset.tutor.action_names, []
        # Where there are problem rows, a step takes its problem's place.
        counted = decisions.level == decisions.level.min()
        place = pd.Series(counted).groupby(decisions.episode).cumsum().clip(lower=1).to_numpy()[rows]
        width = int(np.ceil(place.max() / (2 * STAGES if place.max() <= 2 * STAGES else STAGES)))
        place = (place - 1) // width * width + 1
        for level, own, actions in self.levels():
            taken = pd.DataFrame(
                decisions.action[rows][own, None] == actions, columns=np.take(names, actions)
            )
            for cluster, weight in enumerate(responsibilities[own].T):
                counts = taken.mul(weight, axis=0).groupby(place[own]).sum()
                counts = counts[counts.sum(axis=1) >= 0.5].rename_axis(index="place", columns="action")
                shares = counts.div(counts.sum(axis=1), axis=0)
                table = pd.DataFrame({"choices": counts.stack(), "share": shares.stack()}, dtype=float)
                tables.append(table.reset_index().assign(level=level, cluster=cluster))
        return pd.concat(tables)

    def drivers(self) -> pd.DataFrame:
        """Return the features whose rank most changes each cluster's action probabilities.

        Each slope is marginal, so correlated features share it: it is an association and not a cause.
        """
        rows, policies, _ = self.smoothed
        tutor, records = self.dataset.tutor, []
        for level, own, actions in self.levels():
            features = self.dataset.decisions.inputs[np.flatnonzero(rows)[own]]
            scaled = RankScaler(features).scale(features).numpy()
            scaled -= scaled.mean(axis=0)
            scaled /= scaled.std(axis=0).clip(min=1e-6)
            names = np.take(tutor.action_names, actions)
            for cluster in range(policies.shape[1]):
                slopes = 100 * policies[own, cluster][:, actions].T.astype(np.float32) @ scaled / len(scaled)
                points = np.abs(slopes).max(axis=0)
                for at in np.argsort(-points, kind="stable")[:DRIVERS]:
                    more, less = names[slopes[:, at].argmax()], names[slopes[:, at].argmin()]
                    records.append((level, cluster, tutor.inputs[at], more, less, float(points[at])))
        table = pd.DataFrame(records, columns=["level", "cluster", "feature", "more", "less", "points"])
        return table[table["points"] >= 0.05]

    def outcomes(self) -> pd.DataFrame:
        """Return each outcome's means by cluster, with a one-way ANOVA on each student's first episode."""
        members = self.members.drop_duplicates("student")
        gain = nlg(members["pretest"].to_numpy(), members["posttest"].to_numpy(), clip=False)
        members = members.assign(**{"NLG (not clipped)": gain})
        named = [column for column in members if column.startswith(NAMED_POSTTEST)]
        records = []
        for outcome in ["pretest", "posttest", *named, "NLG (not clipped)", "training_minutes", "reward"]:
            known = members.dropna(subset=outcome).groupby("cluster")[outcome]
            groups = [values.to_numpy() for _, values in known]
            if not groups:
                continue
            testable = len(groups) > 1 and any(np.ptp(group) > 0 for group in groups)
            f, p = f_oneway(*groups) if testable else (np.nan, np.nan)
            means = known.mean().add_prefix("cluster ").to_dict()
            records.append({"outcome": outcome, "students": sum(map(len, groups)), "F": f, "p": p} | means)
        return pd.DataFrame(records)

    def cohorts(self) -> pd.DataFrame:
        members = self.members.drop_duplicates("student")
        counts = pd.crosstab(members["cohort"], members["cluster"])
        return counts.add_prefix("cluster ").rename_axis(columns=None)

    def stability(self, seeds: int) -> pd.DataFrame:
        """Train again on this dataset with other seeds, and compare the clusterings."""
        records, manifest = [], self.bundle.manifest
        for number in range(1, seeds + 1):
            seed = (manifest.seed + number) % 2**32
            say(f"Training again with seed {seed}")
            again = ClusterProfiles(
                train("em-edm", [self.dataset], manifest.settings, seed).bundle, self.dataset
            )
            agreement = adjusted_rand_score(*self.members["cluster"].align(again.members["cluster"], "inner"))
            found = mixture_results(again.bundle, self.dataset.tutor.name)
            records.append((str(seed), found["clusters"], bool(found["switching"]), agreement))
        return pd.DataFrame(records, columns=["seed", "K", "sticky", "adjusted Rand index"])


def independence_test(counts: pd.DataFrame) -> tuple[float, int, float, bool]:
    """Return chi-square, its degrees of freedom and p, and whether some expected count is below 5."""
    test = chi2_contingency(counts, correction=False)
    return float(test.statistic), int(test.dof), float(test.pvalue), bool((test.expected_freq < 5).any())
