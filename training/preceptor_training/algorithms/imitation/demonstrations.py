"""Selects the demonstrations: the episodes that went well, and at each level one chooser to imitate."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from preceptor.core.columns import CHOOSERS, LEVELS, NONE, POLICY, STUDENT, TUTOR, ChosenBy
from preceptor.core.errors import InvalidInput
from preceptor_training.data.dataset import Dataset

SelectionRule = Literal["auto", "qlg", "return", "all"]

# A handful of fallbacks or stray choices must not stand for a whole level.
MIN_CHOICES, MIN_SHARE = 50, 0.1
# A rule must keep as many students as the paper's smallest study. A few will do if the rule has the data that
# it needs for half of the episodes.
ENOUGH_STUDENTS, MIN_STUDENTS = 24, 5


@dataclass(frozen=True)
class Demonstrations:
    """The selected episodes, out of `candidates` that had choices to imitate."""

    dataset: Dataset
    choosers: np.ndarray  # for each level, a position in CHOOSERS; NONE where there was no free choice
    rule: str
    candidates: int

    @property
    def imitated(self) -> np.ndarray:
        return imitated_rows(self.dataset, self.choosers)

    def record(self) -> dict[str, Any]:
        """Return the selection as it is stored in a bundle's manifest."""
        named = zip(LEVELS, self.choosers, strict=True)
        return {
            "choosers": {level: CHOOSERS[chooser] for level, chooser in named if chooser != NONE},
            "demonstrations": {
                "rule": self.rule,
                "kept": len(self.dataset.episodes),
                "of": self.candidates,
                "choices": int(self.imitated.sum()),
            },
        }

    def describe(self) -> list[str]:
        lines = [
            f"Demonstrations: {len(self.dataset.episodes):,} of {self.candidates:,} episodes ({self.rule})"
        ]
        levels = self.dataset.decisions.level
        for level in np.flatnonzero(self.choosers != NONE):
            used, free = (int(rows[levels == level].sum()) for rows in (self.imitated, self.dataset.free))
            others = f"; {free - used:,} made by others are left out" if free > used else ""
            lines.append(
                f"At {LEVELS[level]} level it imitates the {CHOOSERS[self.choosers[level]]}: "
                f"{used:,} free choices{others}"
            )
        return lines


def imitated_rows(dataset: Dataset, choosers: np.ndarray) -> np.ndarray:
    return dataset.free & (dataset.decisions.chooser == choosers[dataset.decisions.level])


def select_demonstrations(
    dataset: Dataset, rule: SelectionRule = "auto", chooser: ChosenBy | None = None
) -> Demonstrations:
    """Apply `rule`. With "auto", apply the first rule that keeps enough students and every level."""
    choosers = np.array([_chooser(dataset, level, chooser) for level in range(len(LEVELS))])
    imitated = imitated_rows(dataset, choosers)
    if not imitated.any():
        whose = f" made by the {chooser}" if chooser else ""
        raise InvalidInput(f"the data of {dataset.tutor.name} hold no free choice{whose}")
    rows = dataset.decisions
    candidates = dataset.episodes.loc[np.unique(rows.episode[imitated])]

    for name, eligible, kept in _rules(candidates, rule):
        students = kept["student"].nunique()
        keep = dataset.episodes.index.isin(kept.index)
        enough = students >= ENOUGH_STUDENTS or (students >= MIN_STUDENTS and 2 * eligible >= len(candidates))
        every_level = set(rows.level[imitated & keep[rows.episode]]) == set(rows.level[imitated])
        if every_level and (enough or rule != "auto" or len(kept) == len(candidates)):
            return Demonstrations(dataset.select(keep), choosers, name, len(candidates))
    needs = "both test scores" if rule == "qlg" else "a reward"
    raise InvalidInput(
        f"demonstrations={rule} keeps too few episodes of {dataset.tutor.name}: it needs {needs}"
    )


def high_qlg(pretest: np.ndarray, posttest: np.ndarray) -> np.ndarray:
    """Return who has high quantised learning gain: they moved up a tercile, or stayed in the top one."""

    def tercile(scores: np.ndarray) -> np.ndarray:
        low, high = np.percentile(scores, [33, 66])
        # Where a third of the class shares the best score, nobody is above the cut; they are still the top.
        return np.where((scores > high) | (scores == scores.max()), 2, scores >= low)

    before, after = tercile(pretest), tercile(posttest)
    return (after > before) | (after == 2)


def _rules(episodes: pd.DataFrame, rule: SelectionRule) -> Iterator[tuple[str, int, pd.DataFrame]]:
    """Yield, best first, a rule's name, how many episodes it applies to, and the episodes that it keeps."""
    scored = episodes.dropna(subset=["pretest", "posttest"])
    rewarded = episodes.dropna(subset="reward")
    if rule in ("auto", "qlg") and len(scored):
        high = high_qlg(scored["pretest"].to_numpy(), scored["posttest"].to_numpy())
        yield "high quantised learning gain", len(scored), scored[high]
    if rule in ("auto", "return"):
        for name, pool in (
            ("return at or above the median", rewarded[rewarded["finished"]]),
            ("return so far at or above the median, since few episodes have finished", rewarded),
        ):
            if len(pool):
                yield name, len(pool), pool[pool["reward"] >= pool["reward"].median()]
    if rule == "all":
        yield "all", len(episodes), episodes
    if rule == "auto":
        yield "all, since too few have test scores or rewards to select by", len(episodes), episodes


def _chooser(dataset: Dataset, level: int, wanted: ChosenBy | None) -> int:
    """Return whom to imitate at a level: the first of student, tutor and policy who chose often enough."""
    rows = dataset.decisions
    here = dataset.free & (rows.level == level)
    by_student = np.zeros((len(dataset.episodes), len(CHOOSERS)), dtype=np.int64)
    np.add.at(by_student, (dataset.students[rows.episode[here]], rows.chooser[here]), 1)
    counts = by_student.sum(axis=0)
    # Each chooser's busiest student is not counted, or one student could become the only one imitated.
    if wanted is None and (others := counts - by_student.max(axis=0, initial=0)).any():
        counts = others
    enough = min(MIN_CHOICES, MIN_SHARE * counts.sum()) if wanted is None else 1
    preferred = (STUDENT, TUTOR, POLICY) if wanted is None else (CHOOSERS.index(wanted),)
    return next((chooser for chooser in preferred if counts[chooser] >= max(enough, 1)), NONE)
