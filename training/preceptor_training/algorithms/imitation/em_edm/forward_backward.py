"""The forward-backward algorithm, for the posterior over which cluster made each choice.

The cluster is the hidden state of a Markov chain: after each choice it is redrawn from the prior with
probability `switching`. At zero this is the paper's mixture, in which the prior enters once for an episode.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from preceptor.core.grouping import positions
from preceptor_training.algorithms.imitation.choices import Choices

PSEUDO_COUNT = 0.5  # added to each cluster's count, so that its prior never reaches zero


class ClusterPosterior(NamedTuple):
    """The result of inference for a stack of models, with Baum-Welch updates of their parameters."""

    responsibilities: Tensor  # [models, clusters, rows]
    log_likelihood: np.ndarray  # [models, episodes]
    block_log_likelihood: np.ndarray  # [models, blocks], each given the blocks before it
    prior: np.ndarray  # [models, clusters]
    switching: np.ndarray  # [models]


class ForwardBackward:
    """Episodes cut into blocks of choices that share a cluster, and packed by time step without padding."""

    def __init__(self, episode: np.ndarray, order: np.ndarray, episodes: int, block: int | None) -> None:
        """`order` sorts each episode's rows in time. With no `block` length, an episode is one block."""
        by_time = order.argsort()
        step = positions(episode[by_time])[by_time.argsort()] // (block or len(episode))
        # Episodes are sorted longest first, so those at each time step are a prefix of the previous step's.
        place = np.argsort(np.argsort(-np.bincount(episode), kind="stable"))[episode]
        _, first, blocks = np.unique(step * episodes + place, return_index=True, return_inverse=True)
        self.block, self.episode, self.episodes = torch.from_numpy(blocks), episode[first], episodes
        self.sizes = np.bincount(step[first])
        self.starts = self.sizes.cumsum() - self.sizes

    @classmethod
    def of(cls, levels: list[Choices], block: int | None, episodes: int = 0) -> Self:
        """Lay the levels' rows end to end. `episodes` also counts any at the end that have no choices."""
        episode = np.concatenate([choices.episode for choices in levels])
        order = np.concatenate([choices.rows for choices in levels])
        return cls(episode, order, max(episodes, episode.max() + 1), block)

    def infer(
        self,
        log_likelihood: Tensor,
        prior: np.ndarray,
        switching: np.ndarray,
        train: np.ndarray | None = None,
    ) -> ClusterPosterior:
        """Return the responsibilities, and the updated prior and switching probability.

        `log_likelihood` is [models, clusters, rows]. The updates use the mask `train` [models, episodes].
        """
        summed = torch.zeros(*log_likelihood.shape[:2], len(self.episode))
        peak = summed.index_add_(2, self.block, log_likelihood).amax(dim=1, keepdim=True)
        emission = (summed - peak).double().exp().numpy()
        stay, redraw = 1 - switching[:, None, None], (switching[:, None] * prior)[..., None]

        forward = np.empty_like(emission)  # P(cluster | earlier blocks)
        forward[..., : self.sizes[0]] = prior[..., None]
        steps = list(zip(self.starts[:-1], self.starts[1:], self.sizes[1:], strict=True))
        for before, start, size in steps:
            joint = forward[..., before : before + size] * emission[..., before : before + size]
            forward[..., start : start + size] = stay * joint / joint.sum(axis=1, keepdims=True) + redraw
        normaliser = (forward * emission).sum(axis=1, keepdims=True)
        backward = emission / normaliser  # P(this block and later ones | cluster), rescaled
        for before, start, size in reversed(steps):
            later = backward[..., start : start + size]
            backward[..., before : before + size] *= stay * later + (redraw * later).sum(
                axis=1, keepdims=True
            )

        weight = np.ones(normaliser.shape) if train is None else train[:, None, self.episode]
        opening, later = np.split(backward * weight, [self.sizes[0]], axis=2)
        redraws, transitions = (redraw * later).sum(axis=2), weight[:, 0, self.sizes[0] :].sum(axis=1)
        # The M-step for the prior nu. Without switching, these expected counts are sum_i u_ij.
        prior_counts = prior * opening.sum(axis=2) + redraws + PSEUDO_COUNT
        by_block = np.log(normaliser[:, 0]) + peak[:, 0].numpy()
        return ClusterPosterior(
            torch.from_numpy(forward * backward).float().index_select(2, self.block),
            np.array([np.bincount(self.episode, model, self.episodes) for model in by_block]),
            by_block,
            prior_counts / prior_counts.sum(axis=1, keepdims=True),
            np.clip(redraws.sum(axis=1) / np.maximum(transitions, 1), 1e-6 * (switching > 0), 0.5),
        )
