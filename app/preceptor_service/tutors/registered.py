"""A registered tutor, with the look-ups that turn a request's names into the log's values and back."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from preceptor.core.columns import ALLOWED_SEPARATOR, LEVELS, NONE
from preceptor.core.errors import InvalidInput, some
from preceptor.core.masks import decode_mask, encode_mask
from preceptor.core.tracking.tracker import Tracker
from preceptor.core.tutor import Tutor

UNKNOWN = np.array(np.nan, dtype="<f8").tobytes()


class RegisteredTutor:
    """A tutor's definition. Its first `first_features` features are required in every request."""

    def __init__(self, definition: Tutor, first_features: int) -> None:
        self.definition = definition
        self.name = definition.name
        self.features = definition.features
        self.actions = definition.action_names
        self.position = {name: number for number, name in enumerate(self.actions)}
        self.tracker = None if definition.skills is None else Tracker(definition)
        self._required = definition.features[:first_features]
        self.mask = lru_cache(1024)(partial(decode_mask, definition))
        self.encode_mask = partial(encode_mask, definition)
        self.at_level = {
            level: [(name, self.position[name]) for name in names]
            for level, names in zip(LEVELS, (definition.actions, definition.step_actions), strict=True)
        }
        self.permitted = lru_cache(1024)(self._permitted)

    def _permitted(self, level: str, problem_action: int = NONE) -> str:
        """Return the actions that the tutor permits at a level, after a problem action if one is given."""
        return self.encode_mask(self.definition.permitted_actions(LEVELS.index(level), problem_action))

    def is_allowed(self, allowed: str, action: str | None) -> bool:
        return action in allowed.split(ALLOWED_SEPARATOR)

    def default_allowed(self, level: str, problem_action: int, action: str) -> str:
        """Return `allowed` for a choice that gave none. An action that was not permitted counts as forced."""
        permitted = self.permitted(level, problem_action)
        return permitted if self.is_allowed(permitted, action) else action

    def pack(self, features: dict[str, float | None]) -> bytes:
        """Pack features as doubles. Those added after registration are optional, for older frontends."""
        if tuple(features) == self.features:
            return np.fromiter(features.values(), "<f8", len(features)).tobytes()
        if features.keys() != (known := set(self.features)):
            if unknown := [name for name in features if name not in known]:
                raise InvalidInput(
                    f"tutor {self.name} has no feature {some(unknown)}", f"features.{unknown[0]}"
                )
            if missing := [name for name in self._required if name not in features]:
                message = f"missing features: {some(missing)}; send null for one that is unknown"
                raise InvalidInput(message, f"features.{missing[0]}")
        return np.fromiter(map(features.get, self.features), "<f8", len(self.features)).tobytes()

    def unpack(self, packed: Sequence[bytes | None]) -> np.ndarray:
        """Unpack rows of features into a matrix, with NaN for those that an older row lacks."""
        width = len(self.features)
        blank, size = UNKNOWN * width, 8 * width
        rows = [row if row and len(row) == size else ((row or b"") + blank)[:size] for row in packed]
        return np.frombuffer(b"".join(rows), dtype="<f8").reshape(len(packed), width)
