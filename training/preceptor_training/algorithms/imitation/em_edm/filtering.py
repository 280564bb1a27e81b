"""Serves the mixture by Bayesian filtering, so that a prediction uses only the student's earlier choices.

posterior_j  proportional to  belief_j pi_j(a | s)
belief_j     = (1 - switching) posterior_j + switching nu_j
pi(a | s)    = sum_j belief_j pi_j(a | s)
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from preceptor_training.algorithms.imitation.imitator import ImitationModule, is_evidence, is_free


class MixtureModule(ImitationModule):
    """Its memory starts with log belief - log prior. `strategies` relies on that, in stored bundles too."""

    def __init__(
        self,
        models: Mapping[int, nn.Module],
        choosers: Sequence[int] | np.ndarray,
        actions: int,
        prior: Sequence[float] | np.ndarray,
        switching: float = 0.0,
        gate: nn.Module | None = None,  # features -> a logit for each cluster, added to the log prior
    ) -> None:
        super().__init__(models, choosers, actions)
        self.log_prior, self.switching, self.gate = torch.tensor(np.log(prior)).float(), switching, gate
        self.clusters = len(prior)
        self.memory_parts = [self.clusters, self.clusters * actions, self.clusters, 1, 1, 1]
        self.memory_size = sum(self.memory_parts)

    def forward(
        self,
        features: Tensor,
        memory: Tensor,
        action: Tensor,
        chooser: Tensor,
        level: Tensor,
        allowed: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        log_ratio, last_policies, gate_logits, gated, observed, code = memory.split(self.memory_parts, dim=1)

        taken = (action[:, None] == torch.arange(self.actions)).float()
        log_likelihood = (last_policies.unflatten(1, (self.clusters, -1)) * taken[:, None]).sum(dim=2)
        posterior = torch.log_softmax(self.log_prior + log_ratio + log_likelihood, dim=1)
        if self.switching:
            posterior = (posterior.exp() * (1 - self.switching) + self.switching * self.log_prior.exp()).log()
        evidence = is_evidence(code, chooser)
        log_ratio, observed = (
            torch.where(evidence, posterior - self.log_prior, log_ratio),
            observed + evidence.float(),
        )

        log_belief = self.log_prior + log_ratio
        if self.gate is not None:
            first = is_free(allowed) * (1 - gated)
            gate_logits, gated = gate_logits + first * self.gate(features), gated + first
            # The gate is the weaker guide, so it fades as the student's own choices are observed.
            log_belief = log_belief + gate_logits / (1 + observed)
        belief = torch.softmax(log_belief, dim=1)

        policies = self.log_policies(features, level, allowed, self.clusters)
        after = [
            log_ratio,
            policies.flatten(1),
            gate_logits,
            gated,
            observed,
            self.chooser_code(level, allowed),
        ]
        return (belief[:, :, None] * policies.exp()).sum(dim=1).log(), torch.cat(after, dim=1), belief
