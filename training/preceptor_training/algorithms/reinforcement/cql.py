"""`cql`: conservative Q-learning (Kumar et al., 2020), with the CQL(H) penalty for discrete actions.

    loss = dqn's loss + conservatism * (logsumexp Q(s, .) - Q(s, a))

The penalty lowers the values of actions that the log seldom took. `conservatism` is alpha in eq. 10 of the
EM-EDM paper (Islam et al., 2024), and `QLearner.update` computes the loss.
"""

from pydantic import Field

from preceptor_training.algorithms.reinforcement.q_learning import QSettings, train

__all__ = ["Settings", "train"]


class Settings(QSettings):
    conservatism: float = Field(0.1, ge=0, le=1000, description="The weight of CQL's penalty")
