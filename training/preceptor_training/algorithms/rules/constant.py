"""`constant`: the same action whenever it is open, and an even draw where it is not."""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor

from preceptor.core.columns import PROBLEM
from preceptor.core.errors import InvalidInput, some
from preceptor.core.tutor import Tutor
from preceptor_training.algorithms.interface import BaseSettings, Trained
from preceptor_training.algorithms.policy_module import PolicyModule
from preceptor_training.data.dataset import Dataset

CERTAIN = 1e3  # a lead in logits that leaves the other actions probability zero


class Settings(BaseSettings):
    action: str | None = Field(None, description="The problem-level action")
    step: str | None = Field(None, description="The step-level action; by default an even draw")


class Preference(PolicyModule):
    def __init__(self, tutor: Tutor, action: str | None = None, step: str | None = None) -> None:
        super().__init__()
        self.problem_logits = CERTAIN * torch.tensor([name == action for name in tutor.action_names])
        self.step_logits = CERTAIN * torch.tensor([name == step for name in tutor.action_names])

    def forward(
        self,
        features: Tensor,
        memory: Tensor,
        action: Tensor,
        chooser: Tensor,
        level: Tensor,
        allowed: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        logits = torch.where((level == PROBLEM)[:, None], self.problem_logits, self.step_logits)
        return logits, memory, torch.ones_like(memory)


def train(datasets: Sequence[Dataset], settings: Settings, seed: int) -> Trained:
    tutors = [dataset.tutor for dataset in datasets]
    for tutor in tutors:
        if settings.action not in tutor.actions:
            raise InvalidInput(f"constant needs --set action=NAME, with one of {some(list(tutor.actions))}")
    steps = sorted({step for tutor in tutors for step in tutor.step_actions})
    if settings.step is not None and settings.step not in steps:
        raise InvalidInput(f"{settings.step} is no step-level action; there are {some(steps) or 'none'}")
    return Trained({tutor.name: Preference(tutor, settings.action, settings.step) for tutor in tutors})
