"""What followed each decision, less what was foreseen before it: the outcomes that advantages explain."""

from typing import NamedTuple

import torch
from torch import Tensor

from preceptor_training.algorithms.mtl_bim.forecasts import held_out
from preceptor_training.algorithms.mtl_bim.history import History

TRACE = 0.7  # the lambda of a lambda-return


class Targets(NamedTuple):
    """For every row of an experience. `progress` and `rest` add up to the whole surprise, over `spread`."""

    progress: Tensor  # rewards on the way, and the change in the forecast: little noise, but not all effects
    rest: Tensor  # NaN where the outcome is missing
    spread: Tensor  # some students' outcomes vary more, and count for less
    size: float  # the outcome's standard deviation


def owners(lead: History) -> Tensor:
    """For every row of the experience, the place of the latest row of the leading level."""
    return ((lead.experience.level == lead.level).cumsum(dim=0) - 1).clamp(min=0)


def _forecast(lead: History, target: Tensor) -> Tensor:
    """A forecast from the episode so far, if it beats one from the outset by a standard error.

    Actions move features, so a forecast that only fitted noise in them would credit actions with progress.
    """
    early, late = (held_out(inputs, target, lead.folds) for inputs in (lead.outset, lead.evidence))
    gains = ((target - early).square() - (target - late).square()).nan_to_num()
    by_episode = torch.bincount(lead.episode, gains)
    return late if by_episode.sum() > by_episode.std(correction=0) * len(by_episode) ** 0.5 else early


def _targets(lead: History, outcome: Tensor, along: Tensor, uneven: bool) -> Targets:
    """`outcome` is an episode's whole; `along` is the part of it that each row brought at once."""
    experience, owner = lead.experience, owners(lead)
    to_come = outcome[experience.episode] - experience.earned(along)
    foreseen = _forecast(lead, to_come[lead.rows])
    surprise = to_come - foreseen[owner] * (lead.episode[owner] == experience.episode)

    brought = torch.zeros(len(foreseen)).index_add_(0, owner, along)
    change = brought + torch.where(lead.last, 0, foreseen.roll(-1)) - foreseen
    if uneven:  # at an episode's end the outcome itself arrives, noise and all
        change[lead.last] = 0
    for rows in reversed(lead.turns):
        change[rows - 1] += TRACE * change[rows]
    progress = along.index_put((lead.rows,), change)

    spread = torch.ones(len(foreseen))
    if uneven:
        error = surprise[lead.rows].abs()
        inputs = torch.cat([lead.background, lead.factors], dim=1)
        spread = held_out(inputs, error / error.nanmean(), lead.folds).clamp(0.4, 3)
    spread = spread[owner]
    size = float(outcome[~outcome.isnan()].std(correction=0))
    return Targets(progress / spread, (surprise - progress) / spread, spread, size)


def return_targets(lead: History) -> Targets:
    experience = lead.experience
    ends = experience.episode.roll(-1) != experience.episode
    along = torch.where(ends, 0, experience.reward.clamp(-4, 4))
    return _targets(lead, torch.tensor(experience.returns.standard, dtype=torch.float32), along, uneven=True)


def leaving_targets(lead: History, penalty: float) -> Targets:
    """Leaving is explained apart from the return, so that it adds no noise where no action causes it."""
    experience = lead.experience
    outcome = -penalty * torch.tensor(experience.returns.left).float()
    along = torch.zeros(len(experience.episode))
    along[lead.rows[lead.last]] = outcome[lead.episode[lead.last]]
    return _targets(lead, outcome, along, uneven=False)
