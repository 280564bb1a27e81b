"""Tests whether a column differs between the actions by more than chance."""

from collections.abc import Collection, Iterator
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from preceptor_training.data.dataset import Dataset
from preceptor_training.importing.ranks import FEWEST_ROWS, changes, rank_scores

FALSE_ALARM = 0.005  # for all of a table's tests together (Bonferroni)
SUGGESTIVE_Z = 2
SEARCH_Z = 1  # added to the critical value, for a search among interactions
MOST_ACTIONS = 8
ACTIVE_SHARE, STRAY_SHARE = 0.2, 0.02  # real logs have a few faulty rows


class ActionContrast(NamedTuple):
    """One action against the others that were allowed, on some of the sampled rows."""

    action: str
    rows: np.ndarray
    taken: np.ndarray
    propensity: np.ndarray  # of the action: logged, or else its share of these rows
    logged: bool


class Balance:
    """Score tests of covariate balance: nothing known beforehand predicts an action less its probability."""

    def __init__(self, dataset: Dataset, rows: np.ndarray, columns: int) -> None:
        self._episode = dataset.decisions.episode[rows]
        self._student = dataset.students[self._episode]
        self._contrasts = list(_contrasts(dataset, rows))
        views = 3 if len(np.unique(self._episode)) < len(rows) else 2
        tests = max(views * columns * len(self._contrasts), 1)
        self.critical = -NormalDist().inv_cdf(FALSE_ALARM / 2 / tests)

    def worst(self, values: np.ndarray) -> tuple[ActionContrast | None, float]:
        """Find the contrast where a column, its change or its being empty is least balanced, and its z."""
        views = (values, np.isnan(values), changes(values, self._episode))
        tests = [
            (one, self._z(rank_scores(view[one.rows]), one)) for one in self._contrasts for view in views
        ]
        return max(tests, key=lambda test: test[1], default=(None, 0.0))

    def one_sided_pattern(self, values: np.ndarray, contrast: ActionContrast) -> str | None:
        """Describe how a column is filled in or moves on only one side of a contrast, if it does."""
        own, change = values[contrast.rows], changes(values, self._episode)[contrast.rows]
        filled, everywhere = np.nan_to_num(own), np.ones(len(own), dtype=bool)
        for side, word in ((contrast.taken, "is"), (~contrast.taken, "is not")):
            usual = np.median(filled[~side])
            signs = {
                "is filled in": (~np.isnan(own), everywhere),
                f"is other than {usual:g}": (filled != usual, everywhere),
                "changes": (change != 0, ~np.isnan(change)),
            }
            for verb, (active, known) in signs.items():
                here, there = active[known & side], active[known & ~side]
                quiet = len(there) >= FEWEST_ROWS and there.mean() <= STRAY_SHARE
                if quiet and here.sum() > ACTIVE_SHARE * len(here):
                    return f"{verb} only where the action {word} {contrast.action}"
        return None

    def given(self, covariate: np.ndarray, values: np.ndarray, contrast: ActionContrast) -> float:
        """Return the z of a column once a covariate is regressed out of it."""
        own, other = rank_scores(values[contrast.rows]), rank_scores(covariate[contrast.rows])
        return self._z(own - other * (own @ other) / max(other @ other, 1), contrast)

    def confounders(
        self, columns: dict[str, np.ndarray], omitted: Collection[str], reward: np.ndarray
    ) -> list[str]:
        """Find omitted columns that contradict the logged probabilities, and explain the reward's difference.

        A tutor may choose by two columns together, so each one's strongest interaction is tested too.
        """
        found = []
        scores = np.column_stack([np.ones(len(reward)), *map(rank_scores, columns.values())])
        tested = {name: column for column, name in enumerate(columns, 1) if name in omitted}
        for contrast in self._contrasts:
            effect, own = self._z(rank_scores(reward[contrast.rows]), contrast), scores[contrast.rows]
            for name, column in tested.items() if contrast.logged and effect >= SUGGESTIVE_Z else ():
                partner = np.abs((own[:, column] * (contrast.taken - contrast.propensity)) @ own).argmax()
                for term in (scores[:, column], scores[:, column] * scores[:, partner]):
                    z = self._z(rank_scores(term[contrast.rows]), contrast)
                    imbalanced = z >= self.critical + SEARCH_Z
                    if imbalanced and self.given(term, reward, contrast) < max(effect / 2, SUGGESTIVE_Z):
                        found.append(name)
        return list(dict.fromkeys(found))

    def _z(self, scores: np.ndarray, contrast: ActionContrast) -> float:
        """Return the score statistic |sum x (a - p)| / sd, for a covariate x, action a and propensity p.

        The variance is the largest of three: empirical, binomial (for rare actions) and clustered by student.
        """
        terms = scores * (contrast.taken - contrast.propensity)
        variance = max(
            np.square(terms).sum(),
            np.square(scores) @ (contrast.propensity * (1 - contrast.propensity)),
            np.square(np.bincount(self._student[contrast.rows], terms)).sum(),
        )
        return float(abs(terms.sum()) / np.sqrt(variance)) if variance else 0


def _contrasts(dataset: Dataset, sample: np.ndarray) -> Iterator[ActionContrast]:
    """Yield the commonest actions, each among the free rows that had the same actions allowed."""
    table = dataset.table.iloc[sample].reset_index(drop=True)
    masks, mask = np.unique(dataset.decisions.allowed[sample], axis=0, return_inverse=True)
    free = table[dataset.free[sample]]
    for number, group in free.groupby(mask[free.index]):
        if 2 * group["probability"].count() >= len(group):
            group = group.dropna(subset="probability")
        probability, shares = group["probability"], group["action"].value_counts(normalize=True)
        # A log has only the taken action's probability. That gives the others' if there is one other, or
        # if each action's probability is the same throughout.
        binary, each = masks[number].sum() == 2, probability.groupby(group["action"])
        logged = bool(probability.notna().all() and (binary or (each.nunique() == 1).all()))
        logged &= binary or abs(each.first().sum() - 1) < 0.02
        if len(group) < FEWEST_ROWS or len(shares) < 2:
            continue
        for action in shares.index[: MOST_ACTIONS if len(shares) > 2 else 1]:
            taken = (group["action"] == action).to_numpy()
            propensity = np.full(len(group), each.first()[action] if logged else shares[action])
            if logged and binary:
                propensity = np.where(taken, probability, 1 - probability)
            yield ActionContrast(action, group.index.to_numpy(), taken, propensity, logged)
