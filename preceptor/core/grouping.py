"""Indexing of rows that belong to groups, such as episodes. Groups may interleave, and each is in order."""

import numpy as np


def positions(group: np.ndarray) -> np.ndarray:
    """Return each row's place within its group, from 0."""
    order = np.argsort(group, kind="stable")
    grouped = group[order]
    places = np.empty(len(order), dtype=np.int64)
    places[order] = np.arange(len(order)) - np.searchsorted(grouped, grouped)
    return places


def by_position(group: np.ndarray) -> list[np.ndarray]:
    """Return the rows that come first in their groups, then those that come second, and so on."""
    places = positions(group)
    return np.split(np.argsort(places, kind="stable"), np.bincount(places).cumsum())[:-1]
