"""Counts what each condition's students were shown, and who chose it. Forced decisions do not count."""

import pandas as pd

from preceptor_training.data.completion import is_complete
from preceptor_training.data.dataset import Dataset


def _choices(dataset: Dataset, group: pd.Series) -> pd.DataFrame:
    student = dataset.decisions.episode
    return dataset.table.assign(group=group.to_numpy()[student], number=student)[dataset.free]


def delivery(dataset: Dataset, group: pd.Series, pinned: dict[str, str]) -> pd.DataFrame | None:
    """Count each group's fallbacks: the decisions that the tutor made in place of the condition's policy."""
    rows = _choices(dataset, group)
    groups, chooser = rows["group"], rows["chosen_by"]
    fell_back = chooser == "tutor"
    if not pinned and fell_back.all():  # as in a log that does not say who chose
        return None
    table = fell_back.groupby(groups).agg(decisions="size", fallbacks="sum", fallback_share="mean")
    table["students_with_fallbacks"] = rows["number"].where(fell_back).groupby(groups).nunique()
    table["chosen_by_students"] = (chooser == "student").groupby(groups).sum()
    if pinned:
        version = groups.map(pinned)
        strayed = (chooser == "policy") & rows["policy"].notna() & (rows["policy"] != version)
        table["by_another_policy"] = (strayed & version.notna()).groupby(groups).sum()
        table["policy"] = table.index.map(lambda name: pinned.get(name, ""))
    return table.reset_index()


def action_counts(dataset: Dataset, group: pd.Series) -> pd.DataFrame:
    """Give the mean and SD of each action's count per student who finished, and its share of its level."""
    episodes = dataset.episodes
    finished = episodes.index[is_complete(episodes)]
    rows = _choices(dataset, group)
    counts = rows.groupby(["number", "level", "action"]).size().unstack(["level", "action"], fill_value=0)
    counts = counts.reindex(finished, fill_value=0).rename_axis("number")
    long = counts.melt(ignore_index=False, value_name="count").assign(group=group)
    table = long.groupby(["level", "group", "action"])["count"].agg(mean="mean", sd="std").reset_index()
    table["share"] = table["mean"] / table.groupby(["level", "group"])["mean"].transform("sum")
    return table[["group", "level", "action", "mean", "sd", "share"]]
