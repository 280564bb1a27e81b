"""Finds episodes that a bundle or another dataset already has, by their content, whatever their ids."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import permutations

import numpy as np

from preceptor.core.bundle import Bundle
from preceptor_training.data.dataset import Dataset, content_hash, digest

BEYOND_CHANCE = 3


def seen_by(bundle: Bundle, dataset: Dataset) -> np.ndarray:
    """Return a mask of the episodes that the bundle was trained on, going by the features that it had."""
    entry = bundle.entry(dataset.tutor.name)
    return seen_episodes(entry.episodes, dataset.decision_hashes(set(entry.definition.features)))


def found_in(other: Dataset, dataset: Dataset) -> np.ndarray:
    """Return a mask of the episodes of which `other` has the whole or the beginning."""
    theirs, ours = _comparable(other, dataset)
    return seen_episodes(list(map(content_hash, theirs)), ours)


def without_copies(datasets: Sequence[Dataset]) -> list[Dataset]:
    """Keep one copy of each episode, since exports overlap: the longest, or else the fullest dataset's."""
    kept = list(datasets)
    fullness = [(len(one.tutor.features), len(one), one.episodes["reward"].count()) for one in kept]
    for one, other in permutations(sorted(range(len(kept)), key=fullness.__getitem__), 2):
        own, theirs = _comparable(kept[one], kept[other])
        hashes, lengths = list(map(content_hash, own)), set(map(len, own))
        again = np.flatnonzero(seen_episodes(hashes, theirs, accept_complete=False))
        beginnings = {content_hash(theirs[episode][:length]) for episode in again for length in lengths}
        kept[one] = kept[one].select(np.array([text not in beginnings for text in hashes], dtype=bool))
    return kept


def _comparable(*datasets: Dataset) -> list[list[np.ndarray]]:
    shared = set.intersection(*(set(dataset.tutor.features) for dataset in datasets))
    return [dataset.decision_hashes(shared) for dataset in datasets]


def seen_episodes(hashes: list[str], marks: list[np.ndarray], *, accept_complete: bool = True) -> np.ndarray:
    """Return a mask of the episodes that match a hash. An episode may have grown, so its beginning counts.

    Strangers can match too: a student who left after one problem looks like half of any class. So the
    matches of one length count if there are far more than chance gives, or, if `accept_complete`, when
    every hash is accounted for.
    """
    by_length: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for text in hashes:
        count, _, content = text.partition("-")
        by_length[int(count)][content] += 1
    matched, significant = np.zeros((2, len(marks)), dtype=bool)
    shortest_first = sorted(range(len(marks)), key=lambda episode: len(marks[episode]))
    for length, wanted in sorted(by_length.items(), reverse=True):
        starts = {e: digest(marks[e][:length]) for e in shortest_first if len(marks[e]) >= length}
        alike = sum(count * (count - 1) for count in Counter(starts.values()).values())
        by_chance = wanted.total() * alike / max(len(starts) - 1, 1)
        found = []
        for episode, content in starts.items():
            if wanted[content] and not matched[episode]:
                wanted[content] -= 1
                found.append(episode)
        matched[found] = True
        significant[found] = len(found) > BEYOND_CHANCE * by_chance
    return matched if accept_complete and matched.sum() == len(hashes) else significant
