"""A dataset in memory, which holds a tutor, its table, and the same rows as arrays."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b
from html import escape
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from preceptor.core import rewards
from preceptor.core.columns import COLUMNS, LEVELS, NAMED_POSTTEST, PROBLEM
from preceptor.core.errors import InvalidInput, some
from preceptor.core.fold import Decisions, is_forced_step, leaves_choice
from preceptor.core.options import option
from preceptor.core.tutor import Tutor
from preceptor_training.data.influence import MARGIN, winsorise, within_allowance
from preceptor_training.stats.cross_fitting import student_folds

EPISODE_COLUMNS = ["student", "episode", "cohort", "condition", "pretest", "posttest", "training_minutes"]
MOST_NAMES = 12


class Origin(NamedTuple):
    """The folder that a dataset was read from, as it was then."""

    folder: Path
    rows: int
    study: bytes | None  # its study.json, which only an analysis parses


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A tutor's logged decisions, with a row for each.

    `load_dataset`, `from_frame`, `from_file` and `simulate` make one, and validate it once.
    """

    tutor: Tutor
    table: pd.DataFrame  # every column of the format, defaults filled in; no features
    decisions: Decisions  # the table's rows, in its order
    margin: float = MARGIN  # how far beyond the usual range `returns` and `rewards` are winsorised
    notes: tuple[str, ...] = ()  # how the importer read the user's table
    origin: Origin | None = None

    def __len__(self) -> int:
        return len(self.table)

    def __repr__(self) -> str:
        return (
            f"<Dataset {self.tutor.name}: {self.table['student'].nunique():,} students, "
            f"{len(self):,} decisions, {len(self.tutor.features):,} features>"
        )

    def _repr_html_(self) -> str:
        lines = "".join(f"<li>{escape(line)}</li>" for line in self.summary().splitlines())
        head = self.rows(np.arange(len(self)) < 5).frame.replace("", np.nan).dropna(axis=1, how="all")
        return f"<ul>{lines}</ul>{head.to_html(max_cols=20, na_rep='')}"

    @property
    def frame(self) -> pd.DataFrame:
        """The table with its features, as a new DataFrame that the caller is free to change."""
        features = pd.DataFrame(self.decisions.features, self.table.index, self.tutor.features, copy=True)
        return pd.concat([self.table, features], axis=1)

    def save(self, path: str | Path) -> None:
        """Write a dataset folder at `path`. It may replace only an earlier dataset, and no study's export."""
        from preceptor_training.data.folder import write_dataset  # that module imports this one

        features = pd.DataFrame(self.decisions.features, self.table.index, self.tutor.features, copy=False)
        table = self.table.replace({"episode": "", "allowed": ""}, np.nan)
        empty = [name for name in COLUMNS if name not in ("student", "action") and not table[name].count()]
        write_dataset(self.tutor, pd.concat([self.table.drop(columns=empty), features], axis=1), Path(path))

    def split(self, share: float, seed: int = 0) -> tuple[Self, Self]:
        """Divide the students at random, each with all of their episodes.

        Args:
            share: The share of the students that goes to the first part. The second has the rest.
            seed: The same seed gives the same parts.
        """
        students = self.table["student"].nunique()
        if not (isinstance(share, float | np.floating) and 0 < share < 1):
            raise InvalidInput(f"{option('share', share)} is not a number between 0 and 1")
        if not (isinstance(seed, int | np.integer) and seed >= 0):
            raise InvalidInput(f"{option('seed')} takes a whole number from 0, and not {seed!r}")
        if not 0 < (count := round(share * students)) < students:
            raise InvalidInput(f"{option('share', share)} of {students:,} students leaves one part empty")
        first = self.folds(students, seed) < count
        return self.select(first), self.select(~first)

    def summary(self) -> str:
        """Describe the students, actions, reward and features, and how the importer read its table."""
        tutor, table, reward = self.tutor, self.table, self.episodes["reward"]
        students = table["student"].nunique()
        lines = [
            f"Tutor: {tutor.name}, with the actions {tutor.describe_actions()}",
            f"Students: {students:,}" + (f" in {len(reward):,} episodes" if len(reward) > students else ""),
            f"Decisions: {len(self):,}, of which {self.free.sum():,} left a choice",
        ]
        for level in LEVELS:
            shares = table["action"][table["level"] == level].value_counts(normalize=True).sort_index()
            if listed := ", ".join(f"{action} {share:.1%}" for action, share in shares.items()):
                lines.append(f"Action shares at {level} level: {listed}")
        forced = table[~self.free & (self.decisions.level == PROBLEM)].dropna(subset="problem")
        listed = "; ".join(
            f"always {action}: {some(sorted(ids), MOST_NAMES)}"
            for action, ids in forced.groupby("action")["problem"].unique().items()
        )
        counts = f"{forced['problem'].nunique():,}, with {len(forced):,} decisions ({listed})"
        known = f"mean {reward.mean():.3g}, known for {reward.count():,} of {len(reward):,} episodes"
        # Tracked features are not columns of the user's own, so a few of them will do.
        features = some(list(tutor.features), len(tutor.features) if tutor.skills is None else MOST_NAMES)
        lines += [
            f"Forced problems: {counts if listed else 'none'}",
            f"Reward: {tutor.reward}, {known}" if reward.count() else "Reward: none",
            f"Features ({len(tutor.features)}): {features or 'none'}",
        ]
        return "\n".join([*lines, *self.notes])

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
        """A mask of the rows that allowed several actions. Only these belong in policy losses and metrics."""
        return leaves_choice(self.decisions.allowed)

    def rows(self, keep: np.ndarray) -> Self:
        """Return the rows where `keep` is true, with episodes numbered afresh in their old order."""
        if keep.all():
            return self
        kept = self.decisions[keep]
        numbers = np.unique(kept.episode, return_inverse=True)[1]
        table = self.table[keep].reset_index(drop=True)
        return replace(self, table=table, decisions=replace(kept, episode=numbers))

    def select(self, episodes: np.ndarray) -> Self:
        """Return the episodes where a mask over `self.episodes` is true."""
        return self.rows(np.asarray(episodes)[self.decisions.episode])

    def sorted_by_episode(self) -> Self:
        """Return the same decisions with each episode's rows side by side, and still in their order."""
        if (np.diff(self.decisions.episode) >= 0).all():
            return self
        order = np.argsort(self.decisions.episode, kind="stable")
        table = self.table.iloc[order].reset_index(drop=True)
        return replace(self, table=table, decisions=self.decisions[order])

    def without_forced_steps(self) -> Self:
        """Drop the steps that left no choice. A dropped step's reward moves to the decision before it."""
        return self._shortened(~is_forced_step(self.decisions.level, self.decisions.allowed))

    def capped(self) -> Self:
        """Drop each student's episodes and decisions beyond a cap, which the 95th percentile sets."""
        return self._shortened(within_allowance(self.decisions, self.students))

    def _shortened(self, keep: np.ndarray) -> Self:
        """Drop rows, while each episode that remains keeps its whole reward and its scores."""
        if keep.all():
            return self
        episode = self.decisions.episode
        reward = rewards.credit_rewards(self.table["reward"].to_numpy(), episode, keep)
        whole = self.episodes.iloc[episode[keep]].assign(reward=reward).reset_index(drop=True)
        kept = self.rows(keep)
        return replace(kept, table=kept.table.assign(**whole))

    def folds(self, count: int, seed: int) -> np.ndarray:
        """Return a fold for each episode, by student. It depends on the rows' order, and not on ids."""
        return student_folds(self.students, seed, count)

    def episode_hashes(self) -> list[str]:
        """Return `LENGTH-DIGEST` for each episode, from its actions and features and not from its ids."""
        return list(map(content_hash, self.decision_hashes()))

    def decision_hashes(self, features: Collection[str] | None = None) -> list[np.ndarray]:
        """Hash each decision's action and features (these, or all), by episode and without forced steps."""
        rows = self.decisions
        hashes = rows.action.astype(np.uint64)
        for name, column in zip(self.tutor.features, rows.features.T, strict=True):
            if features is not None and name not in features:
                continue
            # A sum over known values is unmoved by column order, and by features that a tutor gains later.
            weight = np.uint64(int.from_bytes(blake2b(name.encode(), digest_size=8).digest()) | 1)
            hashes += np.where(np.isnan(column), 0, (column + 0).view(np.uint32)).astype(np.uint64) * weight
        seen = np.flatnonzero(~is_forced_step(rows.level, rows.allowed))
        order = seen[np.argsort(rows.episode[seen], kind="stable")]
        lengths = np.bincount(rows.episode[seen], minlength=len(self.episodes))
        return np.split(hashes[order], lengths.cumsum())[:-1]


def content_hash(hashes: np.ndarray) -> str:
    return f"{len(hashes)}-{digest(hashes)}"


def digest(hashes: np.ndarray) -> str:
    return blake2b(hashes.astype("<u8").tobytes(), digest_size=10).hexdigest()
