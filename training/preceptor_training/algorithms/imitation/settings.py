"""The settings that the imitation learners share."""

from pydantic import Field

from preceptor.core.columns import ChosenBy
from preceptor_training.algorithms.imitation.demonstrations import Rule
from preceptor_training.algorithms.interface import BaseSettings


class NetworkSettings(BaseSettings):
    demonstrations: Rule = Field("auto", description="Which episodes to imitate")
    chooser: ChosenBy | None = Field(
        None, description="Whose choices; by default student, tutor, then policy"
    )
    width: int = Field(64, ge=1, le=1024, description="Units in each of the two hidden layers")
    updates: int = Field(
        10_000, ge=0, description="The most network updates; held-out students stop it sooner"
    )
    learning_rate: float = Field(0.01, gt=0, le=1)


class OccupancySettings(NetworkSettings):
    occupancy: float = Field(1, ge=0, le=100, description="Weight of the occupancy loss")
