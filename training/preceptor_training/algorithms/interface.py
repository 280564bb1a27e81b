"""What an algorithm's module provides: a `Settings` class, and `train(datasets, settings, seed)`."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, Field

if TYPE_CHECKING:  # the fixed rules use this module, and need no torch
    from preceptor_training.algorithms.policy_module import PolicyModule
    from preceptor_training.algorithms.rules.rule import Rule


class BaseSettings(BaseModel):
    """The settings that every algorithm has."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    exploration: float = Field(0, ge=0, le=1, description="Share of choices made uniformly at random")


@dataclass(frozen=True)
class Trained:
    """What an algorithm's `train` returns."""

    modules: dict[str, "PolicyModule | Rule"]  # by tutor name
    results: dict[str, Any] = field(default_factory=dict)  # measured, for the manifest; JSON values
    summary: list[str] = field(default_factory=list)  # the same in a few lines, for people
