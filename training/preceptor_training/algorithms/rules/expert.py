"""`expert`: worked examples first, then faded ones, then problem solving, by a count of problems.

Within a faded example it tells and elicits by turns. If its action is closed, it takes the nearest open one.
"""

from collections.abc import Iterable, Sequence

import torch
from pydantic import Field
from torch import Tensor

from preceptor.core.columns import PROBLEM
from preceptor.core.errors import InvalidInput, some
from preceptor.core.tutor import Tutor
from preceptor_training.algorithms.interface import BaseSettings, Trained
from preceptor_training.algorithms.policy_module import PolicyModule
from preceptor_training.algorithms.rules.constant import CERTAIN
from preceptor_training.data.dataset import Dataset


class Settings(BaseSettings):
    example: str = Field("WE", description="The action that it starts with")
    faded: str = Field("FWE", description="The action that follows; a tutor without it goes on with examples")
    practice: str = Field("PS", description="The action that it ends with")
    examples: int = Field(3, ge=0, le=10**6, description="How many problems are examples")
    fading: int = Field(5, ge=0, le=10**6, description="How many problems are faded")
    tell: str = Field("tell", description="The step-level action that shows a step")
    elicit: str = Field("elicit", description="The step-level action that asks for it")


class Fading(PolicyModule):
    """Its memory is the number of problems so far."""

    def __init__(self, tutor: Tutor, settings: Settings) -> None:
        super().__init__()
        example, faded, practice = settings.example, settings.faded, settings.practice
        stages = [(example, faded, practice), (faded, example, practice), (practice, faded, example)]
        turns = [(settings.tell, settings.elicit), (settings.elicit, settings.tell)]
        self.stage_logits, self.turn_logits = _ranked(tutor, stages), _ranked(tutor, turns)
        self.stage_ends = torch.tensor([settings.examples, settings.examples + settings.fading])
        self.tell = tutor.action_names.index(settings.tell) if settings.tell in tutor.step_actions else -2

    def forward(
        self,
        features: Tensor,
        memory: Tensor,
        action: Tensor,
        chooser: Tensor,
        level: Tensor,
        allowed: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        is_problem = (level == PROBLEM)[:, None]
        stage = (memory >= self.stage_ends).long().sum(dim=1)
        logits = torch.where(
            is_problem, self.stage_logits[stage], self.turn_logits[(action == self.tell).long()]
        )
        return logits, memory + is_problem, torch.ones_like(memory)


def _ranked(tutor: Tutor, orders: Sequence[tuple[str, ...]]) -> Tensor:
    """For each order of preference, logits that pick its first open action."""
    ranks = [
        [len(order) - order.index(name) if name in order else 0 for name in tutor.action_names]
        for order in orders
    ]
    return CERTAIN * torch.tensor(ranks)


def train(datasets: Sequence[Dataset], settings: Settings, seed: int) -> Trained:
    tutors = [dataset.tutor for dataset in datasets]
    for tutor in tutors:
        _check_names(settings, ("example", "practice"), list(tutor.actions))
    # A default may be absent, since not every tutor fades. A name that the user gave is a slip if it is.
    given = settings.model_dump(exclude_defaults=True)
    _check_names(settings, {"faded"} & set(given), sorted({name for t in tutors for name in t.actions}))
    _check_names(
        settings, {"tell", "elicit"} & set(given), sorted({n for t in tutors for n in t.step_actions})
    )
    return Trained({tutor.name: Fading(tutor, settings) for tutor in tutors})


def _check_names(settings: Settings, keys: Iterable[str], actions: list[str]) -> None:
    for key in keys:
        if (name := getattr(settings, key)) not in actions:
            raise InvalidInput(
                f"there is no action {name}; use --set {key}=NAME, with one of {some(actions) or 'none'}"
            )
