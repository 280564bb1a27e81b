"""Recognises by their ids the students whom a bundle trained on, in episodes that it never saw."""

from hashlib import blake2b
from typing import Literal

import numpy as np

from preceptor.core.bundle import TutorEntry
from preceptor.core.errors import InvalidInput
from preceptor.core.options import option
from preceptor_training.data.dataset import Dataset

Ids = Literal["auto", "same", "different"]  # whether an id that training also had is the same person

SERIAL = r"\D*(?:\d+\D+)?\d{1,5}"  # an id that is a running number, such as 17, s17 or s0-17
MOST_CONFLICTS = 0.25  # the share of reused ids whose first decision may differ from that in training


def student_hashes(entry: TutorEntry, dataset: Dataset) -> list[str]:
    """Return `STUDENT-NAME-START` for each episode: hashes of the id, the name and the first decision.

    The graph's checksum is the salt, so that no student can be followed from one bundle to another,
    and yet one seed gives one bundle.
    """

    def hashed(size: int, *parts: object) -> str:
        return blake2b(repr(parts).encode(), key=entry.graph_sha256.encode(), digest_size=size).hexdigest()

    # Combining datasets puts each one's number before its episodes' names.
    names = dataset.episodes["episode"].str.replace(r"^(?:\d+/)+", "", regex=True)
    marks = dataset.decision_hashes(set(entry.definition.features))
    return [
        f"{hashed(6, student)}-{hashed(3, student, name)}-{hashed(3, student, own[:1].tolist())}"
        for student, name, own in zip(dataset.episodes["student"], names, marks, strict=True)
    ]


def returning(entry: TutorEntry, dataset: Dataset, confirm: bool = False) -> np.ndarray:
    """Return a mask of the episodes whose student's id was in training too.

    With `confirm`, serial ids are refused if many of them conflict: training had the same id and episode
    name, but another first decision. Two classes that are both numbered from 1 look like that, and so does
    one class in a later file. Any other kind of id names one person everywhere.
    """
    known = {text.rsplit("-", cut)[0] for text in entry.students for cut in range(3)}
    hashes, students = student_hashes(entry, dataset), dataset.episodes["student"]
    identical, named, matched = (
        np.array([text.rsplit("-", cut)[0] in known for text in hashes], dtype=bool) for cut in range(3)
    )
    shared, conflicts = students[matched].nunique(), students[named & ~identical].nunique()
    if confirm and conflicts > MOST_CONFLICTS * shared and students[matched].str.fullmatch(SERIAL).all():
        raise InvalidInput(
            f"{shared:,} ids, such as {students[matched].iloc[0]!r}, were in training too, with other "
            "decisions, and the data cannot tell whether they are the same people; pass "
            f"{option('ids', 'same')} to leave them out, or {option('ids', 'different')} if this is another "
            "class that is numbered alike"
        )
    return matched
