"""d3rlpy's double DQN and CQL, given every help that ours get: scaling, components and residual returns.

It has one action set and no masks, so it decides the problems, and steps stay random.
"""

import logging
from typing import Any

import d3rlpy
import numpy as np
import structlog
import torch

from preceptor.core.columns import PROBLEM
from preceptor_training.algorithms.reinforcement.experience import Experience, LearnerSettings
from preceptor_training.algorithms.reinforcement.q_learning import TARGET_EVERY, projection, states
from preceptor_training.data.dataset import Dataset
from preceptor_training.simulation.choosers import Chooser
from preceptor_training.simulation.world import Classroom, Turn

structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
SHARED = LearnerSettings()


class Rival(Chooser):
    def __init__(
        self, dataset: Dataset, seed: int, components: int, alpha: float, width: int = 64, **config: Any
    ) -> None:
        """An `alpha` of zero gives double DQN."""
        d3rlpy.seed(seed)
        self.experience = each = Experience(dataset.rows(dataset.decisions.level == PROBLEM), seed)
        self.axes, ends = projection(each, components), (each.successor < 0).numpy()
        outcome = each.residual_return(SHARED.dropout_penalty)[each.episode]
        columns = (
            states(each.features, self.axes, each.level).numpy(),
            each.action.numpy(),
            ends * outcome,
            ends,
        )
        self.data = d3rlpy.dataset.MDPDataset(*(column[~np.isnan(outcome)] for column in columns))
        config |= {"encoder_factory": d3rlpy.models.VectorEncoderFactory([width, width])}
        config |= {"target_update_interval": TARGET_EVERY} | ({"alpha": alpha} if alpha else {})
        self.learner = (d3rlpy.algos.DiscreteCQLConfig if alpha else d3rlpy.algos.DoubleDQNConfig)(
            **config
        ).create()

    def fit(self, updates: int) -> "Rival":
        quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
        self.learner.fit(self.data, updates, n_steps_per_epoch=updates, **quiet)
        return self

    def weights(self, classroom: Classroom, turn: Turn) -> np.ndarray:
        even = turn.allowed / turn.allowed.sum(axis=1, keepdims=True)
        if turn.level != PROBLEM:
            return even
        scaled = self.experience.scaler.scale(classroom.features())
        best = self.learner.predict(states(scaled, self.axes, torch.zeros(len(scaled))).numpy())
        return (1 - SHARED.exploration) * np.eye(even.shape[1])[best] + SHARED.exploration * even
