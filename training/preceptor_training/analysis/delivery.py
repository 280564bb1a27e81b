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
    if not pinned and (rows["chosen_by"] == "tutor").all():  # as in a log that does not say who chose
        return None
    fell_back, version = rows["chosen_by"] == "tutor", rows["group"].map(pinned)
    table = pd.DataFrame(
        {
            "decisions": rows.groupby("group").size(),
            "fallbacks": fell_back.groupby(rows["group"]).sum(),
            "fallback_share": fell_back.groupby(rows["group"]).mean(),
            "students_with_fallbacks": rows["number"].where(fell_back).groupby(rows["group"]).nunique(),
            "chosen_by_students": (rows["chosen_by"] == "student").groupby(rows["group"]).sum(),
        }
    )
    if pinned:
        strayed = (rows["chosen_by"] == "policy") & rows["policy"].notna() & (rows["policy"] != version)
        table["by_another_policy"] = (strayed & version.notna()).groupby(rows["group"]).sum()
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
