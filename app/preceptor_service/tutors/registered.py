"""A registered tutor, with the look-ups that turn a request's names into the log's values and back."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from preceptor.core.columns import ALLOWED_SEPARATOR, LEVELS, NONE
from preceptor.core.errors import InvalidInput, some
from preceptor.core.tracking.tracker import Tracker
from preceptor.core.tutor import Tutor

UNKNOWN = np.array(np.nan, dtype="<f8").tobytes()


class RegisteredTutor:
    def __init__(self, definition: Tutor, first_features: int) -> None:
        self.definition = definition
        self.name = definition.name
        self.features = definition.features
        self.actions = definition.action_names
        self.position = {name: number for number, name in enumerate(self.actions)}
        self.tracker = None if definition.skills is None else Tracker(definition)
        self._required = definition.features[:first_features]
        self.mask = lru_cache(1024)(lambda allowed: definition.mask(allowed.split(ALLOWED_SEPARATOR)))
        self.at_level = {
            level: [(name, self.position[name]) for name in names]
            for level, names in zip(LEVELS, (definition.actions, definition.step_actions), strict=True)
        }
        self.permitted = lru_cache(1024)(self._permitted)

    def _permitted(self, level: str, problem_action: int = NONE) -> str:
        """The open actions, spelled as the `allowed` column is."""
        return self.spell(
            self.definition.open_actions(np.array([LEVELS.index(level)]), np.array([problem_action]))[0]
        )

    def spell(self, mask: np.ndarray) -> str:
        return ALLOWED_SEPARATOR.join(
            name for name, is_open in zip(self.actions, mask, strict=True) if is_open
        )

    def opens(self, allowed: str, action: str | None) -> bool:
        return action in allowed.split(ALLOWED_SEPARATOR)

    def open_to_choice(self, level: str, problem_action: int, action: str) -> str:
        """For a choice that did not say. A step that its problem action does not permit counts as forced."""
        permitted = self.permitted(level, problem_action)
        return permitted if self.opens(permitted, action) else action

    def pack(self, features: dict[str, float | None]) -> bytes:
        """Features that were gained after registration may be left out, since older frontends lack them."""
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
        """A row of features for each; those that an older row lacks are unknown."""
        width = len(self.features)
        blank, size = UNKNOWN * width, 8 * width
        rows = [row if row and len(row) == size else ((row or b"") + blank)[:size] for row in packed]
        return np.frombuffer(b"".join(rows), dtype="<f8").reshape(len(packed), width)
