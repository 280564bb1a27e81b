"""`dqn`: double DQN (van Hasselt et al., 2016) on the log, with one network for each tutor.

    loss = huber(Q(s, a) - r - discount * Q_target(s', argmax Q(s', .)))

`QLearner.update` computes the loss.
"""

from preceptor_training.algorithms.reinforcement.q_learning import QSettings as Settings
from preceptor_training.algorithms.reinforcement.q_learning import train

__all__ = ["Settings", "train"]
