"""Action masks: which actions a logged decision allowed, and a mask as the `allowed` column's text."""

from collections.abc import Iterable

import numpy as np

from preceptor.core.columns import ALLOWED_SEPARATOR, NONE, PROBLEM
from preceptor.core.errors import InvalidInput, some
from preceptor.core.grouping import latest
from preceptor.core.tutor import Tutor


def encode_mask(tutor: Tutor, mask: np.ndarray) -> str:
    return ALLOWED_SEPARATOR.join(name for name, on in zip(tutor.action_names, mask, strict=True) if on)


def decode_mask(tutor: Tutor, text: str) -> np.ndarray:
    names = text.split(ALLOWED_SEPARATOR) if text else []
    if unknown := sorted(set(names) - set(tutor.action_names)):
        raise InvalidInput(f"column allowed names actions that tutor {tutor.name} lacks: {some(unknown)}")
    return tutor.mask(names)


def resolve_allowed(
    tutor: Tutor, episode: np.ndarray, level: np.ndarray, action: np.ndarray, listed: Iterable[str | None]
) -> np.ndarray:
    """Return the action mask of each row of a log.

    It is the row's `listed` actions at its level, or else all that the tutor permits under the episode's last
    problem action. A step's list is not narrowed by that action, whose own row may never have been logged.
    """
    texts = {"": 0}
    codes = np.fromiter((texts.setdefault(text or "", len(texts)) for text in listed), dtype=np.int64)
    masks = np.array([decode_mask(tutor, text) if text else tutor.mask(tutor.action_names) for text in texts])
    problem_row = latest(episode, level == PROBLEM)
    problem_action = np.where((codes == 0) & (problem_row != NONE), action[problem_row], NONE)
    return masks[codes] & tutor.permitted_actions(level, problem_action)
