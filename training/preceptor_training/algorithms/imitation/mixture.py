"""The served graph: each cluster's policy, weighted by a causal filter over the student's earlier choices."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from preceptor.core.columns import POLICY
from preceptor_training.algorithms.policy_module import PolicyModule, masked_log_softmax

# No one choice rules a strategy out for good.
LEAST_LOG_CHANCE = -30.0


def memory_parts(clusters: int, actions: int) -> list[int]:
    """Sizes of: the log posterior less the log prior; each cluster's log probabilities at the last decision;
    the gate's votes; whether it has voted; the count of choices heard; 1 + the chooser to listen to.
    """
    return [clusters, clusters * actions, clusters, 1, 1, 1]


def listening_codes(choosers: Sequence[int] | np.ndarray) -> Tensor:
    """1 + each level's chooser, or 0: a policy's draws say nothing of the student, even if it is imitated."""
    return torch.tensor([0.0 if chooser == POLICY else float(chooser + 1) for chooser in choosers])


def is_heard(listening: Tensor, chooser: Tensor) -> Tensor:
    return (listening > 0) & (listening == chooser[:, None] + 1)


def _is_free(allowed: Tensor) -> Tensor:
    return (allowed.float().sum(dim=1, keepdim=True) > 1).float()


class Mixture(PolicyModule):
    def __init__(
        self,
        heads: Mapping[int, nn.Module],  # by level: features -> logits [rows, clusters or 1, actions]
        choosers: Sequence[int] | np.ndarray,  # by level: whose actions are evidence
        actions: int,
        prior: Sequence[float] | np.ndarray = (1.0,),
        switching: float = 0.0,
        gate: nn.Module | None = None,  # features -> votes [rows, clusters]
    ) -> None:
        super().__init__()
        self.levels, self.heads = list(heads), nn.ModuleList(heads.values())
        self.listens = listening_codes(choosers)
        self.log_prior = torch.tensor(np.log(prior)).float()
        self.switching, self.gate = float(switching), gate
        self.shape = (len(prior), actions)
        self.memory_size = sum(memory_parts(*self.shape))

    def log_policies(self, features: Tensor, level: Tensor, allowed: Tensor) -> Tensor:
        """[rows, clusters, actions]. A level that had no choices to learn from gets an even draw."""
        logits = allowed[:, None].float() * torch.zeros(self.shape)
        for number, head in zip(self.levels, self.heads, strict=True):
            logits = torch.where((level == number)[:, None, None], head(features), logits)
        return masked_log_softmax(logits, allowed[:, None]).clamp(min=LEAST_LOG_CHANCE)

    def listener(self, level: Tensor, allowed: Tensor) -> Tensor:
        return _is_free(allowed) * self.listens[level][:, None]

    def forward(
        self,
        features: Tensor,
        memory: Tensor,
        action: Tensor,
        chooser: Tensor,
        level: Tensor,
        allowed: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        belief, last, votes, voted, heard, listening = memory.split(memory_parts(*self.shape), dim=1)
        last, log_policies = last.unflatten(1, self.shape), self.log_policies(features, level, allowed)
        if self.shape[0] == 1:
            return log_policies[:, 0], memory, torch.ones_like(belief)

        taken = (action[:, None] == torch.arange(self.shape[1])).float()
        posterior = torch.log_softmax(self.log_prior + belief + (last * taken[:, None]).sum(dim=2), dim=1)
        if self.switching:
            posterior = (posterior.exp() * (1 - self.switching) + self.switching * self.log_prior.exp()).log()
        moved = is_heard(listening, chooser)
        belief, heard = torch.where(moved, posterior - self.log_prior, belief), heard + moved.float()

        log_weights = self.log_prior + belief
        if self.gate is not None:
            first = _is_free(allowed) * (1 - voted)
            votes, voted = votes + first * self.gate(features), voted + first
            # The gate is the weaker guide, so it gives way as the student's own choices are heard.
            log_weights = log_weights + votes / (1 + heard)
        weights = torch.softmax(log_weights, dim=1)
        after = [belief, log_policies.flatten(1), votes, voted, heard, self.listener(level, allowed)]
        return (weights[:, :, None] * log_policies.exp()).sum(dim=1).log(), torch.cat(after, dim=1), weights
