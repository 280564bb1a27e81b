"""EDM's occupancy loss (eq. 3), with negatives from Langevin dynamics on a persistent buffer."""

import torch
from torch import Tensor

from preceptor_training.algorithms.imitation.basis import BOUND
from preceptor_training.algorithms.imitation.network import Network

BUFFER, RESTARTS = 1000, 0.05
STEPS, STEP_SIZE, NOISE = 20, 0.01, 0.01
# Sampling is the cost, so one run of the chains supplies the negatives of several updates.
NEGATIVES, UPDATES_PER_RUN = 32, 16


class Occupancy:
    def __init__(self, network: Network, prior: Tensor) -> None:
        self.network = network
        self.buffer = self._fresh(BUFFER)
        self.cluster = torch.eye(len(prior))[torch.multinomial(prior, BUFFER, replacement=True)]
        self.updates = 0

    def loss(self, energies: Tensor, responsibilities: Tensor) -> Tensor:
        """Each member's mean energy of demonstrated states, less that of sampled ones, and its square."""
        if self.updates % UPDATES_PER_RUN == 0:
            self.chains = self.sample()
        self.updates += 1
        demonstrated = (energies * responsibilities).sum(dim=-1).mean(dim=-1)
        gap = demonstrated - self._energy(self.buffer[:, self.chains], self.chains).mean(dim=-1)
        return (gap + gap**2).sum()

    def sample(self) -> Tensor:
        """Move some of the buffer's chains down their cluster's energy, and say which."""
        chains = torch.randperm(BUFFER)[:NEGATIVES]
        restart = torch.rand(len(chains), 1) < RESTARTS
        states = torch.where(restart, self._fresh(len(chains)), self.buffer[:, chains])
        for _ in range(STEPS):
            (slope,) = torch.autograd.grad(self._energy(states.requires_grad_(), chains).sum(), states)
            states = states.detach() - STEP_SIZE * slope + NOISE * torch.randn_like(states)
        self.buffer[:, chains] = states.clamp(-BOUND, BOUND)
        return chains

    def _energy(self, states: Tensor, chains: Tensor) -> Tensor:
        return (self.network(states)[1] * self.cluster[chains]).sum(dim=-1)

    def _fresh(self, count: int) -> Tensor:
        """Uniform noise with the inputs' variance of 1."""
        members, inputs, _ = self.network.weights[0].shape
        return 3**0.5 * (2 * torch.rand(members, count, inputs) - 1)
