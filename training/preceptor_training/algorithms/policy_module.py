"""The torch module that an algorithm returns for each tutor."""

import torch
from torch import Tensor, nn

# The logit of a masked action: low enough to give probability zero, and finite so that no gradient is NaN.
MASKED_LOGIT = -1e9
DOMINANT_LOGIT = 1e3  # a lead in logits that leaves the other actions probability zero


class PolicyModule(nn.Module):
    """One tutor's policy for one decision, with a row for each student.

    The action mask and exploration are applied to its logits when it is exported.
    """

    memory_size = 1  # an episode starts with this many zeros

    def forward(
        self,
        features: Tensor,  # raw, in the order of Tutor.inputs; NaN is unknown
        memory: Tensor,
        previous_action: Tensor,  # position in Tutor.action_names; -1 at an episode's start
        previous_chooser: Tensor,  # position in CHOOSERS; -1 at an episode's start
        level: Tensor,  # position in LEVELS
        allowed: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return logits over all actions, the next memory, and cluster weights (a column of ones if none)."""
        raise NotImplementedError


def masked_log_softmax(logits: Tensor, allowed: Tensor) -> Tensor:
    return torch.log_softmax(torch.where(allowed, logits, MASKED_LOGIT), dim=-1)
