"""The E-step: which strategy made each choice, given the episode's whole run of choices.

After each choice the strategy is redrawn from the prior with chance `switching`. At zero this is the plain
mixture, sum_j nu_j prod_t pi_j(a_t | s_t), with the prior entering once for each episode.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor


class Posterior(NamedTuple):
    responsibilities: Tensor  # [models, clusters, rows]
    log_likelihood: np.ndarray  # [models, episodes]
    by_block: np.ndarray  # [models, blocks]: the same, each block given those before it
    prior: np.ndarray  # [models, clusters], re-estimated
    switching: np.ndarray  # [models], re-estimated


class Sequences:
    """Episodes cut into blocks of choices that share a strategy, laid out turn by turn without padding."""

    def __init__(self, episode: np.ndarray, order: np.ndarray, episodes: int, block: int | None) -> None:
        """`order` sorts each episode's rows in time. With no `block`, an episode is one block."""
        position = pd.Series(order).groupby(episode).rank().to_numpy(dtype=np.int64) - 1
        turn = position // block if block else np.zeros_like(position)
        # With the longest episodes first, those that reach a turn are the first of those in the turn before.
        place = np.argsort(np.argsort(-np.bincount(episode), kind="stable"))[episode]
        _, first, blocks = np.unique(turn * episodes + place, return_index=True, return_inverse=True)
        self.block, self.episode, self.episodes = torch.from_numpy(blocks), episode[first], episodes
        self.sizes = np.bincount(turn[first])
        self.starts = self.sizes.cumsum() - self.sizes

    def infer(
        self,
        log_likelihood: Tensor,
        prior: np.ndarray,
        switching: np.ndarray,
        counted: np.ndarray | None = None,
    ) -> Posterior:
        """Forward-backward on [models, clusters, rows]. Only `counted` [models, episodes] re-estimate."""
        summed = torch.zeros(*log_likelihood.shape[:2], len(self.episode)).index_add_(
            2, self.block, log_likelihood
        )
        peak = summed.amax(dim=1, keepdim=True)
        evidence = (summed - peak).double().exp().numpy()
        stay, redraw = 1 - switching[:, None, None], (switching[:, None] * prior)[..., None]

        predicted = np.empty_like(evidence)
        predicted[..., : self.sizes[0]] = prior[..., None]
        turns = list(zip(self.starts[:-1], self.starts[1:], self.sizes[1:], strict=True))
        for before, start, size in turns:
            joint = predicted[..., before : before + size] * evidence[..., before : before + size]
            predicted[..., start : start + size] = stay * joint / joint.sum(axis=1, keepdims=True) + redraw
        total = (predicted * evidence).sum(axis=1, keepdims=True)
        ahead = evidence / total
        for before, start, size in reversed(turns):
            later = ahead[..., start : start + size]
            ahead[..., before : before + size] *= stay * later + (redraw * later).sum(axis=1, keepdims=True)
        posterior = predicted * ahead

        weight = np.ones(total.shape) if counted is None else counted[:, None, self.episode]
        opening, later = np.split(ahead * weight, [self.sizes[0]], axis=2)
        redraws = (redraw * later).sum(axis=2)
        draws = prior * opening.sum(axis=2) + redraws + 0.5
        chances = weight[:, 0, self.sizes[0] :].sum(axis=1)
        by_block = np.log(total[:, 0]) + peak[:, 0].numpy()
        return Posterior(
            torch.from_numpy(posterior).float().index_select(2, self.block),
            np.array([np.bincount(self.episode, model, self.episodes) for model in by_block]),
            by_block,
            draws / draws.sum(axis=1, keepdims=True),
            np.clip(redraws.sum(axis=1) / np.maximum(chances, 1), 1e-6 * (switching > 0), 0.5),
        )
