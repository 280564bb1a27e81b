"""A dataset in memory: a tutor, its table, and the same rows as arrays."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b
from typing import Self

import numpy as np
import pandas as pd

from preceptor.core import rewards
from preceptor.core.columns import NAMED_POSTTEST
from preceptor.core.fold import Decisions, is_forced_step, leaves_choice
from preceptor.core.tutor import Tutor
from preceptor_training.data.influence import MARGIN, winsorise, within_allowance

EPISODE_COLUMNS = ["student", "episode", "cohort", "condition", "pretest", "posttest", "training_minutes"]


@dataclass(frozen=True)
class Dataset:
    """Made by `preceptor_training.data.checking.make_dataset`, which validates it once."""

    tutor: Tutor
    table: pd.DataFrame  # every column of the format, defaults filled in; no features
    decisions: Decisions  # the table's rows, in its order
    margin: float = MARGIN  # at which `returns` and `rewards` are winsorised

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def episodes(self) -> pd.DataFrame:
        """A row for each episode, by its number, with the tutor's `reward`; NaN where that is missing."""
        grouped = self.table.groupby(self.decisions.episode)
        named = [column for column in self.table if column.startswith(NAMED_POSTTEST)]
        episodes = grouped[[*EPISODE_COLUMNS, *named, "finished", "episode_in_progress"]].last()
        pre, post, minutes = (episodes[c].to_numpy() for c in ("pretest", "posttest", "training_minutes"))
        match self.tutor.reward:
            case "nlg":
                episodes["reward"] = rewards.nlg(pre, post)
            case "learning_efficiency":
                episodes["reward"] = rewards.learning_efficiency(pre, post, minutes)
            case "logged":
                episodes["reward"] = grouped["reward"].sum(min_count=1)
        return episodes

    @cached_property
    def students(self) -> np.ndarray:
        """Each episode's student, numbered from 0 in order of appearance."""
        return pd.factorize(self.episodes["student"])[0]

    @cached_property
    def weights(self) -> np.ndarray:
        """A weight for each episode, such that each student's weights sum to one."""
        return 1 / np.bincount(self.students)[self.students]

    @cached_property
    def returns(self) -> np.ndarray:
        """Each episode's reward, winsorised so that no student can set its scale; NaN where it is missing."""
        return winsorise(self.episodes["reward"].to_numpy(), self.students, self.margin)

    @cached_property
    def rewards(self) -> np.ndarray:
        """Each row's part of its episode's return. A return made from test scores falls on the last row."""
        episode = self.decisions.episode
        logged = self.table["reward"].fillna(0) * (self.tutor.reward == "logged")
        # Running totals are bounded too, or a huge reward could be hidden by its opposite.
        so_far = winsorise(logged.groupby(episode).cumsum().to_numpy(), self.students[episode], self.margin)
        last = ~pd.Series(episode).duplicated(keep="last")
        so_far = np.where(last, np.nan_to_num(self.returns)[episode], so_far)
        return so_far - pd.Series(so_far).groupby(episode).shift(fill_value=0).to_numpy()

    @cached_property
    def free(self) -> np.ndarray:
        """The rows that left a choice: the only ones that belong in policy losses and action metrics."""
        return leaves_choice(self.decisions.allowed)

    def rows(self, keep: np.ndarray) -> Self:
        """The rows where `keep` is true, with episodes numbered afresh in their old order."""
        if keep.all():
            return self
        kept = self.decisions[keep]
        numbers = np.unique(kept.episode, return_inverse=True)[1]
        table = self.table[keep].reset_index(drop=True)
        return replace(self, table=table, decisions=replace(kept, episode=numbers))

    def select(self, episodes: np.ndarray) -> Self:
        """The episodes where a mask over `self.episodes` is true."""
        return self.rows(np.asarray(episodes)[self.decisions.episode])

    def without_forced_steps(self) -> Self:
        """The rows that a policy's memory sees. A dropped step's reward moves to the decision before it."""
        return self._shortened(~is_forced_step(self.decisions.level, self.decisions.allowed))

    def capped(self) -> Self:
        """Without the episodes and decisions that a student has beyond a busy classmate's number."""
        return self._shortened(within_allowance(self.decisions, self.students))

    def _shortened(self, keep: np.ndarray) -> Self:
        """The rows where `keep` is true. An episode that keeps any also keeps its reward, scores and end."""
        if keep.all():
            return self
        episode = self.decisions.episode
        owner = pd.Series(np.where(keep, np.arange(len(self)), np.nan))
        owner = owner.groupby(episode).ffill().groupby(episode).bfill()
        reward = self.table["reward"].groupby(owner).sum(min_count=1)
        whole = self.episodes.iloc[episode[keep]].assign(reward=reward.to_numpy()).reset_index(drop=True)
        kept = self.rows(keep)
        return replace(kept, table=kept.table.assign(**whole))

    def folds(self, count: int, seed: int) -> np.ndarray:
        """A fold for each episode, so that no student is in two. It depends on row order, never on ids."""
        return (np.random.default_rng(seed).permutation(len(set(self.students))) % count)[self.students]

    def episode_hashes(self) -> list[str]:
        """`LENGTH-DIGEST` for each episode, from its actions and known feature values, whatever its ids."""
        return list(map(content_hash, self.episode_marks()))

    def episode_marks(self, features: Collection[str] | None = None) -> list[np.ndarray]:
        """For each episode, a number for each decision that memory sees, from these features or all."""
        rows = self.decisions
        marks = rows.action.astype(np.uint64)
        for name, column in zip(self.tutor.features, rows.features.T, strict=True):
            if features is not None and name not in features:
                continue
            # A sum over known values is unmoved by column order, and by features that a tutor gains later.
            weight = np.uint64(int.from_bytes(blake2b(name.encode(), digest_size=8).digest()) | 1)
            marks += np.where(np.isnan(column), 0, (column + 0).view(np.uint32)).astype(np.uint64) * weight
        seen = np.flatnonzero(~is_forced_step(rows.level, rows.allowed))
        order = seen[np.argsort(rows.episode[seen], kind="stable")]
        lengths = np.bincount(rows.episode[seen], minlength=len(self.episodes))
        return np.split(marks[order], lengths.cumsum())[:-1]


def content_hash(marks: np.ndarray) -> str:
    return f"{len(marks)}-{digest(marks)}"


def digest(marks: np.ndarray) -> str:
    return blake2b(marks.astype("<u8").tobytes(), digest_size=10).hexdigest()
