"""Algorithm 1 of the EM-EDM paper: expectation maximisation over a mixture of EDM policies.

    E-step (eq. 5):  u_ij  proportional to  nu_j prod_t pi_j(a_it | s_it)
    M-step:          nu_j = (sum_i u_ij + 1/2) / (N + K/2)
                     theta_j is learnt by EDM, with episode i weighted by u_ij

Four things differ from the paper:

- nu_j enters u_ij once for an episode. Eq. 5 as printed multiplies it in at every step.
- The E-step uses out-of-fold likelihoods, since a network would memorise its first assignment of students.
- The pseudo-count of 1/2 keeps a cluster's prior above zero.
- `ForwardBackward.infer` computes the update of nu, so it runs within `e_step`, and `m_step` updates theta.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from preceptor_training.algorithms.imitation import edm
from preceptor_training.algorithms.imitation.choices import Choices
from preceptor_training.algorithms.imitation.em_edm.forward_backward import ClusterPosterior, ForwardBackward
from preceptor_training.algorithms.imitation.em_edm.linear_mixture import (
    MixtureCandidate,
    stratified_folds,
    with_responsibilities,
)
from preceptor_training.algorithms.imitation.ensemble import LevelFit, held_out_likelihood
from preceptor_training.progress import say

MAX_ITERATIONS, PRIOR_UPDATES = 3, 10
# EM stops when less than this share of responsibility moves, or it gains fewer nats a choice than this.
TOLERANCE, MIN_GAIN = 0.02, 0.003


class EmResult(NamedTuple):
    fits: list[LevelFit]
    posterior: ClusterPosterior
    predicted: np.ndarray  # each choice's out-of-fold log probability, given the earlier choices alone


def run_em(levels: list[Choices], start: MixtureCandidate, settings: edm.Settings) -> EmResult:
    """Iterate from `start`, and return the iteration that best predicts held-out students."""
    by_choice = ForwardBackward.of(levels, block=1)
    chain = by_choice if start.switching else ForwardBackward.of(levels, block=None)
    largest_first = np.argsort(-start.prior, kind="stable")
    prior, switching = start.prior[None, largest_first], np.array([start.switching])
    posterior = e_step(chain, start.log_likelihood[largest_first], prior, switching)
    levels = [_stratified(choices) for choices in with_responsibilities(levels, posterior)]

    iterations: list[EmResult] = []
    for iteration in range(1, MAX_ITERATIONS + 1):
        say(f"Fitting {start.clusters} strategies, round {iteration}")
        fits, previous = m_step(levels, posterior, settings), posterior
        likelihood = held_out_likelihood(fits)
        posterior = e_step(chain, likelihood, posterior.prior, posterior.switching)

        # Without some chance of switching, the backward pass over a long episode would overflow.
        filtered = by_choice.infer(likelihood[None], posterior.prior, posterior.switching + 1e-12)
        predicted = filtered.block_log_likelihood[0, by_choice.block]
        gain = predicted.mean() - iterations[-1].predicted.mean() if iterations else np.inf
        iterations.append(EmResult(fits, posterior, predicted))
        moved = (posterior.responsibilities - previous.responsibilities).abs().sum(dim=1).mean() / 2
        if moved < TOLERANCE or gain < MIN_GAIN:
            break
    return max(iterations, key=lambda result: result.predicted.sum())


def e_step(
    chain: ForwardBackward, log_likelihood: Tensor, prior: np.ndarray, switching: np.ndarray
) -> ClusterPosterior:
    """Compute the responsibilities u from log pi_j(a | s), given as [clusters, rows].

    The M-step's update of nu costs almost nothing, so it is iterated here with the policies held fixed.
    """
    for _ in range(PRIOR_UPDATES):
        posterior = chain.infer(log_likelihood[None], prior, switching)
        prior, switching = posterior.prior, posterior.switching
    return posterior


def m_step(levels: list[Choices], posterior: ClusterPosterior, settings: edm.Settings) -> list[LevelFit]:
    """Learn every cluster's policy by EDM, from fresh weights, with choices weighted by responsibility."""
    return [edm.fit(choices, settings) for choices in with_responsibilities(levels, posterior)]


def _stratified(choices: Choices) -> Choices:
    """Redraw the folds, so that no member of the ensemble misses most of a small cluster."""
    fold = stratified_folds(choices.student, choices.responsibilities.argmax(dim=0).numpy())
    return replace(choices, fold=torch.from_numpy(fold)) if fold.any() else choices
