"""`edm`: energy-based distribution matching (Jarrett et al., 2020), with one policy for all students.

The loss is -E log pi(a | s) + L + L^2, where L = E_demonstrated E(s) - E_sampled E(s).
"""

from collections.abc import Sequence

from preceptor_training.algorithms.imitation.choices import gather_choices
from preceptor_training.algorithms.imitation.demonstrations import Demonstrations
from preceptor_training.algorithms.imitation.descent import fit_pooled
from preceptor_training.algorithms.imitation.learning import Learnt, imitate, one_strategy
from preceptor_training.algorithms.imitation.settings import OccupancySettings
from preceptor_training.algorithms.interface import Trained
from preceptor_training.data.dataset import Dataset

Settings = OccupancySettings


def train(datasets: Sequence[Dataset], settings: Settings, seed: int) -> Trained:
    def learn(shown: Demonstrations) -> Learnt:
        levels = gather_choices(shown, seed)
        return one_strategy(shown, levels, fit_pooled(levels, settings, settings.occupancy))

    return imitate(datasets, settings, learn)
