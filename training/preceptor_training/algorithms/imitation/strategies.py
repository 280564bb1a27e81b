"""Soft EM with the full policies, from the candidate that the search chose."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from preceptor_training.algorithms.imitation.candidates import Candidate, sequences_of
from preceptor_training.algorithms.imitation.choices import Choices
from preceptor_training.algorithms.imitation.descent import Fitted, fit_level, held_out_likelihood
from preceptor_training.algorithms.imitation.sequences import Posterior
from preceptor_training.algorithms.imitation.settings import OccupancySettings
from preceptor_training.progress import say

ROUNDS = 3
SETTLED = 0.02  # the share of responsibility that may still move in the last round
SLIGHT = 0.003  # nats a choice: a round that gains less is the last
HARDLY_EVER = np.array([1e-12])


class Strategies(NamedTuple):
    fits: list[Fitted]
    prior: np.ndarray
    switching: float
    responsibilities: Tensor  # [clusters, rows]
    predicted: np.ndarray  # each row's held-out log probability under the causal filter


def fit_strategies(levels: list[Choices], start: Candidate, settings: OccupancySettings) -> Strategies:
    """The E-step asks the members that never saw the student, so none can cling to its first students."""
    turns = sequences_of(levels, block=1)
    sequences = turns if start.switching else sequences_of(levels, block=None)

    def expect(likelihood: Tensor, prior: np.ndarray, switching: np.ndarray) -> Posterior:
        for _ in range(10):
            posterior = sequences.infer(likelihood[None], prior, switching)
            prior, switching = posterior.prior, posterior.switching
        return posterior

    largest_first = np.argsort(-start.prior, kind="stable")
    before = expect(
        start.log_likelihood[largest_first], start.prior[None, largest_first], np.array([start.switching])
    )
    sizes = [len(level) for level in levels]
    clusters = before.responsibilities[0].argmax(dim=0).split(sizes)
    levels = [level.spread_by(own.numpy()) for level, own in zip(levels, clusters, strict=True)]
    rounds: list[Strategies] = []
    for number in range(1, ROUNDS + 1):
        say(f"Fitting {start.clusters} strategies, round {number}")
        shares = before.responsibilities[0].split(sizes, dim=1)
        fits = [
            fit_level(level, own, settings, settings.occupancy)
            for level, own in zip(levels, shares, strict=True)
        ]
        likelihood = held_out_likelihood(levels, fits)
        after = expect(likelihood, before.prior, before.switching)
        # Without some chance of switching, the backward pass over a long episode would overflow.
        causal = turns.infer(likelihood[None], after.prior, after.switching + HARDLY_EVER).by_block[
            0, turns.block
        ]
        rounds.append(
            Strategies(fits, after.prior[0], float(after.switching[0]), after.responsibilities[0], causal)
        )
        moved = (after.responsibilities - before.responsibilities).abs().sum(dim=1).mean() / 2
        if moved < SETTLED or (number > 1 and causal.mean() < rounds[-2].predicted.mean() + SLIGHT):
            break
        before = after
    return max(rounds, key=lambda strategies: strategies.predicted.sum())
