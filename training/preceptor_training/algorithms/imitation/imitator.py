"""The settings, the loop over tutors, and the policy module that the imitation learners share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from preceptor.core.columns import POLICY, ChosenBy
from preceptor_training.algorithms.imitation.choices import Choices, gather_choices
from preceptor_training.algorithms.imitation.demonstrations import (
    Demonstrations,
    SelectionRule,
    select_demonstrations,
)
from preceptor_training.algorithms.imitation.ensemble import EnsembleSettings, LevelFit, mean_log_loss
from preceptor_training.algorithms.interface import Trained
from preceptor_training.algorithms.policy_module import PolicyModule, masked_log_softmax
from preceptor_training.data.dataset import Dataset
from preceptor_training.progress import say

MIN_LOG_PROBABILITY = -30.0  # so that no single choice rules a cluster out for good


class ImitationSettings(EnsembleSettings):
    demonstrations: SelectionRule = Field("auto", description="Which episodes to imitate")
    chooser: ChosenBy | None = Field(
        None, description="Whose choices; by default student, tutor, then policy"
    )


@dataclass(frozen=True)
class Imitation:
    """What a learner returns for one tutor."""

    module: PolicyModule
    log_loss: float  # on held-out students, in nats a choice
    results: dict[str, Any] = field(default_factory=dict)
    summary: list[str] = field(default_factory=list)


def imitate(
    datasets: Sequence[Dataset], settings: ImitationSettings, seed: int, fit: Callable[[Choices], LevelFit]
) -> Trained:
    """Learn one policy for all of a tutor's students, by calling `fit` on each level's choices."""

    def learn(demos: Demonstrations) -> Imitation:
        fits = [fit(choices) for choices in gather_choices(demos, seed)]
        return Imitation(ImitationModule.of(demos, fits), mean_log_loss(fits))

    return for_each_tutor(datasets, settings, learn)


def for_each_tutor(
    datasets: Sequence[Dataset], settings: ImitationSettings, learn: Callable[[Demonstrations], Imitation]
) -> Trained:
    """Select each tutor's demonstrations, and call `learn` on them."""
    modules, results, summary = {}, {}, []
    for dataset in datasets:
        name = dataset.tutor.name
        demos = select_demonstrations(
            dataset.without_forced_steps(), settings.demonstrations, settings.chooser
        )
        say(f"Imitating {demos.imitated.sum():,} choices of {name}")
        learnt = learn(demos)
        modules[name] = learnt.module
        results[name] = demos.record() | learnt.results | {"held_out_log_loss": round(learnt.log_loss, 5)}
        fit = f"Log loss in predicting held-out students' choices: {learnt.log_loss:.4f}"
        summary += [f"Tutor {name}", *(f"  {line}" for line in [*demos.describe(), *learnt.summary, fit])]
    return Trained({**modules}, results, summary)


class ImitationModule(PolicyModule):
    """Serves each level's model. It has no memory; its subclasses remember the student's choices."""

    def __init__(
        self,
        models: Mapping[int, nn.Module],  # by level: features -> logits [rows, clusters or 1, actions]
        choosers: Sequence[int] | np.ndarray,  # by level: who is imitated
        actions: int,
    ) -> None:
        super().__init__()
        self.levels, self.models, self.actions = list(models), nn.ModuleList(models.values()), actions
        # A policy's random actions are not evidence about the student, even where a policy is imitated.
        self.chooser_codes = torch.tensor([0.0 if who == POLICY else float(who + 1) for who in choosers])

    @classmethod
    def of(cls, demos: Demonstrations, fits: list[LevelFit], **options: Any) -> Self:
        models = {fit.choices.level: fit.model for fit in fits}
        return cls(models, demos.choosers, len(demos.dataset.tutor.action_names), **options)

    def log_policies(self, features: Tensor, level: Tensor, allowed: Tensor, clusters: int = 1) -> Tensor:
        """Return [rows, clusters, actions]. A level that had no choices to learn from is uniform."""
        logits = allowed[:, None].float() * torch.zeros(clusters, self.actions)
        for number, model in zip(self.levels, self.models, strict=True):
            logits = torch.where((level == number)[:, None, None], model(features), logits)
        return masked_log_softmax(logits, allowed[:, None]).clamp(min=MIN_LOG_PROBABILITY)

    def chooser_code(self, level: Tensor, allowed: Tensor) -> Tensor:
        """Return 1 + the chooser whose choice here would be evidence about the student, or 0 if none.

        Who chose is known only at the next decision, so the code is kept in memory until `is_evidence` runs.
        """
        return is_free(allowed) * self.chooser_codes[level][:, None]

    def forward(
        self,
        features: Tensor,
        memory: Tensor,
        action: Tensor,
        chooser: Tensor,
        level: Tensor,
        allowed: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        return self.log_policies(features, level, allowed)[:, 0], memory, torch.ones_like(memory)


def is_free(allowed: Tensor) -> Tensor:
    return (allowed.float().sum(dim=1, keepdim=True) > 1).float()


def is_evidence(chooser_code: Tensor, chooser: Tensor) -> Tensor:
    return (chooser_code > 0) & (chooser_code == chooser[:, None] + 1)
