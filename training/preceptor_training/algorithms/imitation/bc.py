"""`bc`: behaviour cloning, which minimises -E log pi(a | s) and nothing else."""

from collections.abc import Sequence

from pydantic import Field

from preceptor_training.algorithms.imitation.choices import gather_choices
from preceptor_training.algorithms.imitation.demonstrations import Demonstrations
from preceptor_training.algorithms.imitation.descent import fit_pooled
from preceptor_training.algorithms.imitation.history import past_choices
from preceptor_training.algorithms.imitation.learning import Learnt, imitate, one_strategy
from preceptor_training.algorithms.imitation.settings import NetworkSettings
from preceptor_training.algorithms.interface import Trained
from preceptor_training.data.dataset import Dataset


class Settings(NetworkSettings):
    history: bool = Field(False, description="Also see the student's earlier choices")


def train(datasets: Sequence[Dataset], settings: Settings, seed: int) -> Trained:
    def learn(shown: Demonstrations) -> Learnt:
        levels = gather_choices(shown, seed, past_choices(shown) if settings.history else None)
        fits = fit_pooled(levels, settings, occupancy_weight=0)
        return one_strategy(shown, levels, fits, settings.history)

    return imitate(datasets, settings, learn)
