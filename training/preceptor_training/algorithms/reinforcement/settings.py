"""The settings that the reinforcement learners share."""

from pydantic import Field

from preceptor_training.algorithms.interface import BaseSettings


class LearnerSettings(BaseSettings):
    exploration: float = Field(
        0.05, ge=0, le=1, description=BaseSettings.model_fields["exploration"].description
    )
    dropout_penalty: float = Field(
        2,
        ge=0,
        le=100,
        description="What a drop-out costs, in standard deviations of the return",
    )


class AdvantageSettings(LearnerSettings):
    caution: float = Field(
        0.4, ge=0, le=1e6, description="How closely weak evidence keeps to the logging policy"
    )
    kl_penalty: float = Field(
        0.1,
        ge=0,
        le=1e6,
        description="The cost of a nat from the logging policy at every problem, in return SDs",
    )
