"""A level's policies: a blend of the regression's logits and those of an ensemble of small networks."""

import torch
from torch import Tensor, nn

from preceptor_training.algorithms.imitation.basis import expand
from preceptor_training.algorithms.imitation.regression import Regression

GAIN = 0.35
INPUT_VARIANCE = 8.0


class Network(nn.Module):
    """A tanh and an ELU layer for each member, stacked. Clusters share them; each has logits and an energy.

    EDM's f(s)[a] is written as log pi(a | s) - E(s), so that E(s) = -logsumexp f(s) as in the paper.
    """

    def __init__(self, regression: Regression, width: int) -> None:
        super().__init__()
        members, self.clusters, self.actions, _ = regression.weights.shape
        self.columns, self.loudness = _inputs(regression)
        outputs = self.clusters * (self.actions + 1)
        self.weights = nn.ParameterList(
            [
                torch.randn(members, len(self.columns), width) * GAIN,
                torch.randn(members, width, width) / width**0.5,
                torch.zeros(members, width, outputs),
            ]
        )
        self.biases = nn.ParameterList([torch.zeros(members, 1, size) for size in (width, width, outputs)])

    def inputs(self, base: Tensor) -> Tensor:
        return base.index_select(1, self.columns)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [members, rows, clusters, actions] and energies [members, rows, clusters]."""
        hidden = torch.tanh((inputs * self.loudness) @ self.weights[0] + self.biases[0])
        hidden = nn.functional.elu(hidden @ self.weights[1] + self.biases[1])
        outputs = (hidden @ self.weights[2] + self.biases[2]).unflatten(-1, (self.clusters, self.actions + 1))
        return outputs[..., :-1], outputs[..., -1]


def _inputs(regression: Regression) -> tuple[Tensor, Tensor]:
    """Base columns, each as loud as the regression found it relevant, so that noise is learnt last."""
    base, features = regression.choices.base, len(regression.choices.basis.gain)
    importance = torch.zeros(base.shape[1])
    for side in regression.terms.T[:2]:
        importance.index_add_(0, side, regression.importance())
    # A feature enters on one scale. Ranks bend straight boundaries, so plain wins unless it is far worse.
    ranked, plain = importance[-2 * features :].chunk(2)
    prefers_plain = plain > ranked / 2
    importance[-2 * features :] = (ranked + plain).repeat(2) * torch.cat([~prefers_plain, prefers_plain])
    importance = (importance * base.var(dim=0, correction=0)) ** 1.5 + 1e-30
    columns = (importance >= importance.max() / 1000).nonzero()[:, 0]
    return columns, (INPUT_VARIANCE * importance[columns] / importance.sum()).sqrt()


class Head(nn.Module):
    """From raw features to logits [rows, clusters, tutor's actions], averaged over the members."""

    def __init__(self, regression: Regression, network: Network, blend: float) -> None:
        super().__init__()
        self.basis, self.actions = regression.choices.basis, regression.choices.actions
        self.terms, self.network, self.blend = regression.terms, network, blend
        self.weights = regression.weights.mean(dim=0).flatten(0, 1).T.contiguous()

    def forward(self, features: Tensor) -> Tensor:
        base = self.basis(features)
        linear = (expand(base, self.terms) @ self.weights).unflatten(1, (self.network.clusters, -1))
        bent = self.network(self.network.inputs(base))[0].mean(dim=0)
        return torch.lerp(linear, bent, self.blend) @ self.actions
