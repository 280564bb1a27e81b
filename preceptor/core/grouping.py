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


def latest(group: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """Return for each row the last marked row of its group, up to and including itself, or -1."""
    order = np.argsort(group, kind="stable")
    last = np.maximum.accumulate(np.where(marked[order], np.arange(len(order)), -1))
    rows = np.empty(len(order), dtype=np.int64)
    rows[order] = np.where((last >= 0) & (group[order[last]] == group[order]), order[last], -1)
    return rows
