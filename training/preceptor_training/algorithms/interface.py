"""What an algorithm's module provides: a `Settings` class, and `train(datasets, settings, seed)`."""

from dataclasses import dataclass, field
from typing import Any

import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn

# Low enough to give probability zero, and finite so that no gradient is NaN.
CLOSED = -1e9


class BaseSettings(BaseModel):
    """The keys of `--set KEY=VALUE`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    exploration: float = Field(0, ge=0, le=1, description="Share of choices spread evenly over open actions")


class Graph(nn.Module):
    """One tutor's policy for one decision, a row for each student. Masks and exploration are added to it."""

    memory_size = 1  # an episode starts with this many zeros

    def forward(
        self,
        features: Tensor,  # raw, in the order of Tutor.inputs; NaN is unknown
        memory: Tensor,
        previous_action: Tensor,  # -1 at an episode's start
        previous_chooser: Tensor,  # position in CHOOSERS; -1 at an episode's start
        level: Tensor,
        allowed: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Logits over all actions, the next memory, and cluster weights (a column of ones if none)."""
        raise NotImplementedError


@dataclass(frozen=True)
class Trained:
    graphs: dict[str, Graph]  # by tutor name
    results: dict[str, Any] = field(default_factory=dict)  # measured, for the manifest; JSON values
    summary: list[str] = field(default_factory=list)  # the same in a few lines, for people


def masked_log_softmax(logits: Tensor, allowed: Tensor) -> Tensor:
    return torch.log_softmax(torch.where(allowed, logits, CLOSED), dim=-1)
