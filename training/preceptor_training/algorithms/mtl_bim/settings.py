"""MTL-BIM's settings. A preset changes defaults; a setting that is given overrides it."""

from typing import Any, Literal

from pydantic import Field, model_validator

from preceptor_training.algorithms.reinforcement.advantages import AdvantageSettings

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "redistribute": False,
        "epochs": 10,
        "most_updates": 1_000_000,
        "batch": 32,
        "learning_rate": 1e-4,
        "foresight": 1,
        "kl_penalty": 0,
    },
    "tiny": {"most_updates": 60, "rounds": 2},
}


class Settings(AdvantageSettings):
    preset: Literal["default", "paper", "tiny"] = "default"

    redistribute: bool = Field(True, description="Spread returns over decisions; else learn the raw reward")
    progress: bool = Field(True, description="Also regress on the baseline's TD errors")
    sharing: bool = Field(True, description="One model for all tutors; else one for each")
    world_model: bool = Field(True, description="Use the RSSM and imagination")
    bisimulation: float = Field(0.1, ge=0, le=1000, description="The weight of the bisimulation loss")

    latents: int = Field(20, ge=2, le=256)
    memory: int = Field(24, ge=1, le=256, description="The size of the recurrent state")
    width: int = Field(64, ge=2, le=1024, description="The width of hidden layers")
    epochs: int = Field(100, ge=1, description="At most this many passes over the largest class")
    most_updates: int = Field(250, ge=1)
    batch: int = Field(48, ge=1, le=10_000, description="Episodes of each tutor in an update")
    learning_rate: float = Field(5e-3, gt=0, le=0.1)
    rounds: int = Field(6, ge=1, description="Rounds of policy iteration in imagination")

    foresight: float = Field(0.4, ge=0, le=1, description="The weight of the imagined future in Q")
    pessimism: float = Field(0.5, ge=0, le=100, description="Posterior SDs taken from each reward")

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        return PRESETS.get(given.get("preset", ""), {}) | given
