"""Recognises by their ids the students whom a bundle trained on, in episodes that it never saw."""

from hashlib import blake2b
from typing import Literal

import numpy as np

from preceptor.core.bundle import TutorEntry
from preceptor_training.data.dataset import Dataset

Ids = Literal["auto", "same", "different"]  # whether an id means the person whom it meant in training

SERIAL = r"\D*(?:\d+\D+)?\d{1,5}"  # as in 17, s17 and s0-17
MOST_CONFLICTS = 0.25


def student_hashes(entry: TutorEntry, dataset: Dataset) -> list[str]:
    """`STUDENT-NAME-START` for each episode: hashes of its student's id, its name and its first decision.

    The graph's checksum is the salt, so that no student can be followed from one bundle to another.
    """

    def hashed(size: int, *parts: object) -> str:
        return blake2b(repr(parts).encode(), key=entry.graph_sha256.encode(), digest_size=size).hexdigest()

    # Combining datasets puts each one's number before its episodes' names.
    names = dataset.episodes["episode"].str.replace(r"^(?:\d+/)+", "", regex=True)
    marks = dataset.episode_marks(set(entry.definition.features))
    return [
        f"{hashed(6, student)}-{hashed(3, student, name)}-{hashed(3, student, own[:1].tolist())}"
        for student, name, own in zip(dataset.episodes["student"], names, marks, strict=True)
    ]


def returning(entry: TutorEntry, dataset: Dataset, ids: Ids = "auto") -> tuple[np.ndarray, int]:
    """A mask of the episodes of training's students, and how many others merely share an id with one.

    Two classes may both be numbered from 1. That shows as conflicts: an id and an episode's name that
    training had too, but with another first decision. Any other kind of id names one person everywhere.
    """
    known = {text.rsplit("-", cut)[0] for text in entry.students for cut in range(3)}
    if not known:
        return np.zeros(len(dataset.episodes), dtype=bool), 0
    hashes = student_hashes(entry, dataset)
    identical, named, matched = (
        np.array([text.rsplit("-", cut)[0] in known for text in hashes], dtype=bool) for cut in range(3)
    )
    students = dataset.episodes["student"]
    if ids == "auto" and students[matched].str.fullmatch(SERIAL).all():
        conflicts = students[named & ~identical].nunique()
        ids = "different" if conflicts > MOST_CONFLICTS * students[matched].nunique() else "same"
    return (np.zeros_like(matched), students[matched].nunique()) if ids == "different" else (matched, 0)
