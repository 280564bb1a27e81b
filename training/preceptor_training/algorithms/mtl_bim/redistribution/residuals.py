"""The R-learner's outcome residuals: the return to go from each decision, less a cross-fitted baseline V.

Each residual is split in two. Its *progress* is the generalised advantage estimate (Schulman et al., 2016),

    progress_t = sum over k of LAMBDA^k * (r_{t+k} + V(s_{t+k+1}) - V(s_{t+k})),

without the final return. It has little noise, but misses any effect that V cannot see. The *remainder* is the
rest of the residual. It is noisy, and corrects what progress misses.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from preceptor_training.algorithms.mtl_bim.redistribution.covariates import Covariates

LAMBDA = 0.7


class OutcomeResiduals(NamedTuple):
    """The two parts of each row's residual. Both are divided by `noise_scale`, for weighted least squares."""

    progress: Tensor
    remainder: Tensor  # NaN where the outcome is missing
    noise_scale: Tensor
    outcome_std: float


def parents(top: Covariates) -> Tensor:
    """Return, for every row of the experience, the index in `top` of the latest top-level decision."""
    return ((top.experience.level == top.level).cumsum(dim=0) - 1).clamp(min=0)


def return_residuals(top: Covariates, split: bool) -> OutcomeResiduals:
    """Return the residuals of the standardised return. Without `split`, they are all remainder."""
    experience = top.experience
    ends = experience.episode.roll(-1) != experience.episode
    rewards = torch.where(ends, 0, experience.reward.clamp(-4, 4))
    parts = _residuals(top, torch.tensor(experience.returns.values).float(), rewards, noisy=True)
    whole = parts.progress + parts.remainder
    return parts if split else parts._replace(progress=0 * parts.progress, remainder=whole)


def dropout_residuals(top: Covariates, penalty: float) -> OutcomeResiduals:
    """Return the residuals of the drop-out penalty. Its own fit keeps its noise out of the return's."""
    outcome = -penalty * torch.tensor(top.experience.returns.dropped_out).float()
    rewards = torch.zeros(len(top.experience.episode))
    rewards[top.rows[top.last]] = outcome[top.episode[top.last]]
    return _residuals(top, outcome, rewards, noisy=False)


def _residuals(top: Covariates, outcome: Tensor, rewards: Tensor, noisy: bool) -> OutcomeResiduals:
    """Split the residuals of each episode's `outcome`, of which `rewards` arrived at each row.

    A `noisy` outcome is kept out of the last TD error, and its noise scale is modelled.
    """
    experience, parent = top.experience, parents(top)
    to_go = outcome[experience.episode] - experience.sum_before(rewards)
    baseline = _baseline(top, to_go[top.rows])
    residual = to_go - baseline[parent] * (top.episode[parent] == experience.episode)

    reward = torch.zeros(len(baseline)).index_add_(0, parent, rewards)
    gae = reward + torch.where(top.last, 0, baseline.roll(-1)) - baseline  # at first, the TD errors
    scale = torch.ones(len(baseline))
    if noisy:
        gae[top.last] = 0
        error, inputs = residual[top.rows].abs(), torch.cat([top.pretreatment, top.factors], dim=1)
        scale = top.cross_fit(inputs, error / error.nanmean()).clamp(0.4, 3)
    for rows in reversed(top.by_position[1:]):
        gae[rows - 1] += LAMBDA * gae[rows]
    progress, scale = rewards.index_put((top.rows,), gae), scale[parent]  # a step's progress is its reward
    outcome_std = float(outcome[~outcome.isnan()].std(correction=0))
    return OutcomeResiduals(progress / scale, (residual - progress) / scale, scale, outcome_std)


def _baseline(top: Covariates, to_go: Tensor) -> Tensor:
    """Predict from the history if that beats the initial covariates by a standard error, or else from them.

    Actions move features, so a baseline that only fitted noise in them would credit actions with progress.
    """
    initial, history = top.cross_fit(top.initial(), to_go), top.cross_fit(top.history(), to_go)
    gains = torch.bincount(top.episode, ((to_go - initial) ** 2 - (to_go - history) ** 2).nan_to_num())
    return history if gains.sum() > gains.std(correction=0) * len(gains) ** 0.5 else initial
