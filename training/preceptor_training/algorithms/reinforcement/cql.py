"""`cql`: conservative Q-learning, which is `dqn` with a penalty on actions that the log seldom took."""

from pydantic import Field

from preceptor_training.algorithms.reinforcement.dqn import train
from preceptor_training.algorithms.reinforcement.q_learning import QSettings

__all__ = ["Settings", "train"]


class Settings(QSettings):
    conservatism: float = Field(0.1, ge=0, le=1000, description="The weight of CQL's penalty")
