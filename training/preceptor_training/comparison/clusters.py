"""The figures of a strategy report: who follows which strategy, what it does, and how its students fared."""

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
from preceptor_training.comparison.hindsight import Hindsight, look_back, recorded
from preceptor_training.data.dataset import Dataset
from preceptor_training.progress import say

DRIVERS = 5
STAGES = 12


@dataclass(frozen=True)
class Clusters:
    """Clusters are numbered from 0, as `predict` and `/decide` have them."""

    bundle: Bundle
    dataset: Dataset

    @cached_property
    def hindsight(self) -> Hindsight:
        return look_back(self.bundle, self.dataset)

    @cached_property
    def members(self) -> pd.DataFrame:
        """A row for each episode with imitated choices: its cluster, and its mean weight on that cluster."""
        rows, _, responsibilities = self.hindsight
        weights = pd.DataFrame(responsibilities).groupby(self.dataset.decisions.episode[rows]).mean()
        return self.dataset.episodes.loc[weights.index].assign(
            cluster=weights.idxmax(axis=1), weight=weights.max(axis=1)
        )

    def sizes(self) -> pd.DataFrame:
        prior = recorded(self.bundle, self.dataset.tutor.name)["prior"]
        by_cluster = self.members.groupby("cluster")["weight"]
        table = pd.DataFrame({"cluster": range(len(prior)), "share in training": prior})
        table["episodes"] = by_cluster.size().reindex(table.index, fill_value=0)
        return table.assign(
            **{"share here": table["episodes"] / len(self.members), "mean weight": by_cluster.mean()}
        )

    def levels(self) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Each level's name, its rows among the imitated choices, and the actions that were open there."""
        rows, decisions = self.hindsight.rows, self.dataset.decisions
        for level in np.unique(decisions.level[rows]):
            own = decisions.level[rows] == level
            yield LEVELS[level], own, np.flatnonzero(decisions.allowed[rows][own].any(axis=0))

    def action_mix(self) -> pd.DataFrame:
        """Shares of the actions taken, by cluster and place in the episode, weighted by responsibility."""
        rows, _, responsibilities = self.hindsight
        decisions, names, tables = self.dataset.decisions, self.dataset.tutor.action_names, []
        # Where there are problem rows, a step takes its problem's place.
        counted = decisions.level == decisions.level.min()
        place = pd.Series(counted).groupby(decisions.episode).cumsum().clip(lower=1).to_numpy()[rows]
        width = int(np.ceil(place.max() / (2 * STAGES if place.max() <= 2 * STAGES else STAGES)))
        place = (place - 1) // width * width + 1
        for level, own, actions in self.levels():
            taken = decisions.action[rows][own, None] == actions
            for cluster, weight in enumerate(responsibilities[own].T):
                counts = (
                    pd.DataFrame(taken * weight[:, None], columns=[names[a] for a in actions])
                    .groupby(place[own])
                    .sum()
                )
                counts = counts[counts.sum(axis=1) >= 0.5]
                long = (
                    counts.rename_axis(index="place", columns="action")
                    .stack()
                    .rename("choices")
                    .reset_index()
                )
                long["share"] = long["choices"] / long.groupby("place")["choices"].transform("sum")
                tables.append(long.assign(level=level, cluster=cluster))
        return pd.concat(tables)[["level", "cluster", "place", "action", "choices", "share"]].astype(
            {"choices": float}
        )

    def drivers(self) -> pd.DataFrame:
        """For each cluster, the features whose rank moves its chance of an action most, over the same states.

        Features that rise and fall together share the credit, so each is an association and not a cause.
        """
        rows, policies, _ = self.hindsight
        tutor, records = self.dataset.tutor, []
        for level, own, actions in self.levels():
            features = self.dataset.decisions.inputs[np.flatnonzero(rows)[own]]
            scaled = RankScaler(features).scale(features).numpy()
            scaled -= scaled.mean(axis=0)
            spread = scaled.std(axis=0).clip(min=1e-6)
            for cluster in range(policies.shape[1]):
                slopes = (
                    policies[own, cluster][:, actions].T.astype(np.float32) @ scaled / len(scaled) / spread
                )
                for feature in np.argsort(-np.abs(slopes).max(axis=0), kind="stable")[:DRIVERS]:
                    rises, falls = slopes[:, feature].argmax(), slopes[:, feature].argmin()
                    names = [tutor.action_names[actions[at]] for at in (rises, falls)]
                    records.append(
                        (
                            level,
                            cluster,
                            tutor.inputs[feature],
                            *names,
                            100 * float(np.abs(slopes[:, feature]).max()),
                        )
                    )
        table = pd.DataFrame(records, columns=["level", "cluster", "feature", "more", "less", "points"])
        return table[table["points"] >= 0.05]

    def outcomes(self) -> pd.DataFrame:
        """Each outcome's means by cluster, with a one-way ANOVA on each student's first episode."""
        members = self.members.drop_duplicates("student")
        gain = nlg(members["pretest"].to_numpy(), members["posttest"].to_numpy(), clip=False)
        members = members.assign(**{"NLG (not clipped)": gain})
        # Part of an episode has only part of its time and rewards.
        members.loc[~members["finished"] & members["posttest"].isna(), ["training_minutes", "reward"]] = (
            np.nan
        )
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
        return (
            pd.crosstab(members["cohort"], members["cluster"])
            .add_prefix("cluster ")
            .rename_axis(columns=None)
        )

    def stability(self, seeds: int) -> pd.DataFrame:
        """Train again on this dataset with other seeds, and compare who lands with whom."""
        records, manifest = [], self.bundle.manifest
        for number in range(1, seeds + 1):
            seed = (manifest.seed + number) % 2**32
            say(f"Training again with seed {seed}")
            again = Clusters(train("em-edm", [self.dataset], manifest.settings, seed).bundle, self.dataset)
            both = pd.concat(
                [self.members["cluster"], again.members["cluster"]], axis=1, join="inner"
            ).to_numpy()
            found = recorded(again.bundle, self.dataset.tutor.name)
            records.append(
                (str(seed), found["clusters"], bool(found["switching"]), adjusted_rand_score(*both.T))
            )
        return pd.DataFrame(records, columns=["seed", "K", "sticky", "adjusted Rand index"])


def independence(counts: pd.DataFrame) -> tuple[float, int, float, bool]:
    """Chi-square, its degrees of freedom and p, and whether some expected count is too small to trust it."""
    test = chi2_contingency(counts, correction=False)
    return float(test.statistic), int(test.dof), float(test.pvalue), bool((test.expected_freq < 5).any())
