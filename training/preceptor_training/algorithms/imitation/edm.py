"""`edm`: energy-based distribution matching, with one policy for all students.

    minimise  -E log pi(a | s)  +  occupancy * (L + L^2)
    L = E_demonstrated E(s) - E_model E(s)                 the occupancy loss

Islam et al. (2024) minimise the KL divergence between occupancy measures (eq. 1), split it into a state term
and an action term (eq. 2), and replace the state term by L (eq. 3). The model's states are sampled by
stochastic gradient Langevin dynamics (SGLD). Two things differ from the paper:

- L^2 is added. L alone can fall without limit, and the square bounds the gap between the two mean energies.
- The logits f(s)[a] are written as log pi(a | s) - E(s), with a network output for E, so
  E(s) = -logsumexp f(s) still holds.

Jarrett, Bica and van der Schaar (2020), "Strictly Batch Imitation Learning by Energy-based Distribution
Matching".
"""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor

from preceptor_training.algorithms.imitation.ard_regression import fit_regression
from preceptor_training.algorithms.imitation.choices import FACTOR_BOUND, Choices
from preceptor_training.algorithms.imitation.ensemble import LevelFit, MlpEnsemble, train_ensemble
from preceptor_training.algorithms.imitation.imitator import ImitationSettings, imitate
from preceptor_training.algorithms.interface import Trained
from preceptor_training.data.dataset import Dataset

BUFFER_SIZE, RESTART_PROBABILITY = 1000, 0.05
SGLD_STEPS, SGLD_STEP_SIZE, SGLD_NOISE = 20, 0.01, 0.01
# Sampling is most of the cost, so one run of the chains supplies the negative samples of several updates.
CHAINS, UPDATES_PER_RUN = 32, 16


class Settings(ImitationSettings):
    occupancy: float = Field(1, ge=0, le=100, description="Weight of the occupancy loss")


def train(datasets: Sequence[Dataset], settings: Settings, seed: int) -> Trained:
    return imitate(datasets, settings, seed, lambda choices: fit(choices, settings))


def fit(choices: Choices, settings: Settings) -> LevelFit:
    """Fit a policy for each row of `choices.responsibilities`: one for `edm`, and K in EM-EDM's M-step."""
    regression = fit_regression(choices)
    network = MlpEnsemble(regression, settings.width)
    inputs, responsibilities = network.inputs(choices.states), choices.responsibilities.T.contiguous()
    sampler = LangevinSampler(network, responsibilities.mean(dim=0))

    def loss(batch: Tensor) -> Tensor:
        logits, energies = network(inputs[batch])
        demonstrated = (energies * responsibilities[batch]).sum(dim=-1).mean(dim=-1)
        occupancy = demonstrated - sampler.mean_energy()
        return choices.cross_entropy(logits, batch) + settings.occupancy * (occupancy + occupancy**2).sum()

    return train_ensemble(network, regression, loss, settings)


class LangevinSampler:
    """Finds states of low energy, by SGLD on persistent chains. Each chain follows one cluster's energy.

    Sampling exp(-E) would need noise of sqrt(2 * step size). As in JEM (Grathwohl et al., 2020), the noise is
    set apart from the step size and is much smaller, so the chains tend towards exp(-200 E).
    """

    def __init__(self, network: MlpEnsemble, prior: Tensor) -> None:
        self.network, self.calls = network, 0
        self.buffer = self._noise(BUFFER_SIZE)
        self.cluster = torch.eye(len(prior))[torch.multinomial(prior, BUFFER_SIZE, replacement=True)]

    def mean_energy(self) -> Tensor:
        """Return each member's mean energy over the sampled states."""
        if self.calls % UPDATES_PER_RUN == 0:
            self._run_chains()
        self.calls += 1
        return self._energy(self.buffer[:, self.chains]).mean(dim=-1)

    def _run_chains(self) -> None:
        self.chains = torch.randperm(BUFFER_SIZE)[:CHAINS]
        restart = torch.rand(CHAINS, 1) < RESTART_PROBABILITY
        states = torch.where(restart, self._noise(CHAINS), self.buffer[:, self.chains])
        for _ in range(SGLD_STEPS):
            (gradient,) = torch.autograd.grad(self._energy(states.requires_grad_()).sum(), states)
            states = states.detach() - SGLD_STEP_SIZE * gradient + SGLD_NOISE * torch.randn_like(states)
        self.buffer[:, self.chains] = states.clamp(-FACTOR_BOUND, FACTOR_BOUND)

    def _energy(self, states: Tensor) -> Tensor:
        return (self.network(states)[1] * self.cluster[self.chains]).sum(dim=-1)

    def _noise(self, count: int) -> Tensor:
        """Return uniform noise with variance 1, like the inputs."""
        members, inputs, _ = self.network.weights[0].shape
        return 3**0.5 * (2 * torch.rand(members, count, inputs) - 1)
