"""Raw step events as arrays, with a row each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b

import numpy as np

from preceptor.core.columns import NONE
from preceptor.core.errors import InvalidInput, some
from preceptor.core.tutor import Tutor

UNNAMED = 0


@dataclass(frozen=True)
class Steps:
    problem: np.ndarray  # int64, from `problem_keys`
    skills: np.ndarray  # int32 [rows, most skills on a row], from `skill_positions`
    elicit: np.ndarray  # bool: the student took the step, and was not told it
    correct: np.ndarray  # float64 like the rest, where NaN is unknown; 1 or 0, at the first attempt
    hints: np.ndarray
    seconds: np.ndarray
    at: np.ndarray  # seconds since any fixed moment

    def __len__(self) -> int:
        return len(self.problem)

    def __getitem__(self, rows: np.ndarray) -> "Steps":
        return Steps(**{name: values[rows] for name, values in vars(self).items()})


Numbers = Sequence[float | None] | np.ndarray | None


def make_steps(
    tutor: Tutor,
    problem: Iterable[str | None],
    skills: Iterable[Iterable[str] | None],
    elicit: Sequence[bool] | np.ndarray,
    correct: Numbers = None,
    hints: Numbers = None,
    seconds: Numbers = None,
    at: Numbers = None,
) -> Steps:
    """Make steps from plain columns. None is unknown, for one value or for a whole column of numbers."""
    numbers = [
        np.full(len(elicit), np.nan) if column is None else np.asarray(column, dtype=np.float64)
        for column in (correct, hints, seconds, at)
    ]
    return Steps(problem_keys(problem), skill_positions(tutor, skills), np.asarray(elicit, bool), *numbers)


def problem_keys(problems: Iterable[str | None]) -> np.ndarray:
    """Hash each problem id to an integer, the same in every process, so that a state has a fixed size."""
    return np.fromiter(map(_problem_key, problems), dtype=np.int64)


@lru_cache(maxsize=4096)
def _problem_key(problem: str | None) -> int:
    if not problem:
        return UNNAMED
    return int.from_bytes(blake2b(problem.encode(), digest_size=8).digest(), signed=True)


def skill_positions(tutor: Tutor, skills: Iterable[Iterable[str] | None]) -> np.ndarray:
    """Return each row's distinct skills as ascending positions in the tutor's list, padded with -1."""
    lists: dict[tuple[str, ...], int] = {}
    rows = [lists.setdefault(tuple(names or ()), len(lists)) for names in skills]
    known = tutor.skill_positions
    if unknown := sorted({name for names in lists for name in names if name not in known}):
        raise InvalidInput(
            f"tutor {tutor.name} has no skill {some(unknown)}; it has {some(list(known)) or 'none'}", "skills"
        )
    return padded([sorted({known[name] for name in names}) for names in lists])[rows]


def padded(lists: Sequence[list[int]]) -> np.ndarray:
    width = max([1, *map(len, lists)])
    return np.array([row + [NONE] * (width - len(row)) for row in lists], np.int32).reshape(-1, width)
