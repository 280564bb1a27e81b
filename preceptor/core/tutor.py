"""The definition of a tutor: its features, its reward, and the actions that it permits at each level."""

import tomllib
from collections import Counter
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import tomli_w
from pydantic import Field, ValidationError, field_validator, model_validator

from preceptor.core.columns import ALLOWED_SEPARATOR, LARGEST_NUMBER, NONE, PROBLEM, kind_of
from preceptor.core.errors import InvalidInput, some
from preceptor.core.strict import Strict
from preceptor.core.tracking.features import FEATURES

TutorName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=64)]
Label = Annotated[str, Field(min_length=1, max_length=128, pattern=r"^[^\x00-\x1f]+$")]
Bound = Annotated[float, Field(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER, allow_inf_nan=False)]


class Tutor(Strict, frozen=True):
    name: TutorName
    reward: Literal["nlg", "learning_efficiency", "logged"] = "logged"
    reward_range: tuple[Bound, Bound] | None = None  # the lowest and highest that one logged reward can be
    features: tuple[Label, ...] = Field(max_length=2000)
    actions: dict[Label, tuple[Label, ...]] = Field(min_length=1, max_length=100)
    skills: tuple[Label, ...] | None = None  # with a list, even an empty one, features are tracked from steps

    @model_validator(mode="before")
    @classmethod
    def _tracks_all_by_default(cls, given: Any) -> Any:
        tracked = isinstance(given, dict) and given.get("skills") is not None
        return {"features": tuple(FEATURES), **given} if tracked else given

    @model_validator(mode="after")
    def _can_be_tracked(self) -> Self:
        if self.skills is not None and (unknown := [name for name in self.features if name not in FEATURES]):
            raise ValueError(f"a tutor with skills has only tracked features, and not {some(unknown)}")
        return self

    @field_validator("reward_range")
    @classmethod
    def _range_rises(cls, bounds: tuple[float, float] | None) -> tuple[float, float] | None:
        if bounds and bounds[0] >= bounds[1]:
            raise ValueError("give the lowest reward and then the highest, as in [0, 1]")
        return bounds

    @field_validator("features", "skills")
    @classmethod
    def _names_are_distinct(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"listed twice: {some(repeated)}")
        return names

    @field_validator("features")
    @classmethod
    def _features_are_not_columns(cls, features: tuple[str, ...]) -> tuple[str, ...]:
        if reserved := [name for name in features if kind_of(name)]:
            raise ValueError(f"{some(reserved)} would clash with a dataset column; use another name")
        return features

    @field_validator("actions")
    @classmethod
    def _actions_offer_a_choice(cls, actions: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        if any(ALLOWED_SEPARATOR in name for action, steps in actions.items() for name in (action, *steps)):
            raise ValueError(f"an action's name cannot contain {ALLOWED_SEPARATOR}")
        actions = {action: tuple(sorted(set(steps))) for action, steps in actions.items()}
        if len(actions) < 2 and all(len(steps) < 2 for steps in actions.values()):
            raise ValueError(f"there is only one action ({some(list(actions))}), so nothing to decide")
        return actions

    @property
    def inputs(self) -> tuple[str, ...]:
        """The numbers that a policy sees at a decision: the features, and then the episode's pretest."""
        return (*self.features, "pretest")

    @cached_property
    def skill_positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.skills or ())}

    @cached_property
    def step_actions(self) -> tuple[str, ...]:
        return tuple(sorted({step for steps in self.actions.values() for step in steps}))

    @cached_property
    def action_names(self) -> tuple[str, ...]:
        """Every action of both levels, in the order that arrays use, whatever order the file had."""
        return tuple(dict.fromkeys([*sorted(self.actions), *self.step_actions]))

    def mask(self, actions: Collection[str]) -> np.ndarray:
        return np.array([name in actions for name in self.action_names])

    def permitted_actions(
        self, level: np.ndarray | int, problem_action: np.ndarray | int = NONE
    ) -> np.ndarray:
        """Return the mask of the actions that the tutor permits, for one decision or for an array of them.

        A step with no problem action (-1) may take any step action.
        """
        steps = [self.mask(self.actions.get(name, ())) for name in self.action_names]
        permitted = np.array([*steps, self.mask(self.step_actions)])[problem_action]
        return np.where(np.equal(level, PROBLEM)[..., None], self.mask(self.actions), permitted)

    def check_provides(self, other: "Tutor", what: str) -> None:
        """Refuse `other`, the tutor of a bundle or dataset, unless this one has its actions and features."""
        if other.actions != self.actions:
            raise InvalidInput(
                f"{what} has the actions {other.describe_actions()}, "
                f"but tutor {self.name} has {self.describe_actions()}"
            )
        if missing := [name for name in other.features if name not in self.features]:
            raise InvalidInput(f"{what} needs features that tutor {self.name} lacks: {some(missing)}")

    def describe_actions(self) -> str:
        return ", ".join(
            f"{action} ({'/'.join(steps)})" if steps else action for action, steps in self.actions.items()
        )

    @classmethod
    def read(cls, path: str | Path) -> Self:
        try:
            return cls.model_validate(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
        except ValidationError as error:
            raise InvalidInput.from_validation(error, str(path)) from None
        except ValueError as error:
            raise InvalidInput(f"{path} is not a TOML file: {error}") from None

    def write(self, path: str | Path) -> None:
        Path(path).write_text(tomli_w.dumps(self.model_dump(exclude_none=True)), encoding="utf-8")
