"""The training corpus: every domain's decisions under one numbering of rows and actions.

A domain is the paper's word for a tutor. Actions that have the same name in two domains are one action.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from preceptor.core.columns import LEVELS, NONE, PROBLEM, STEP
from preceptor_training.algorithms.mtl_bim.redistribution.advantage_model import RewardTargets
from preceptor_training.algorithms.reinforcement.experience import Experience

SEQUENCE_LENGTH = 64  # problems; a batch takes a random window of a longer episode
SAMPLED_STEPS = 6  # from each episode, so that hundreds of steps do not outweigh a dozen problems


class CorpusRows(NamedTuple):
    """Decisions, with their actions and rows in the corpus's numbering."""

    domain: Tensor
    level: Tensor
    time: Tensor  # the problems so far, over the domain's mean number
    allowed: Tensor
    action: Tensor  # one-hot
    previous_action: Tensor  # one-hot: the last problem's action for a problem, the last action for a step
    reference: Tensor
    reward: Tensor  # divided by the domain's `reward_scale`, as is `reward_std`
    reward_std: Tensor
    reward_known: Tensor
    next_problem: Tensor  # for a problem, the row of the next one, or NONE
    next_step: Tensor  # the next row if that is a step of the same episode, or NONE

    def take(self, rows: Tensor) -> "CorpusRows":
        return CorpusRows(*(part[rows] for part in self))


class Domain:
    """One tutor's part of the corpus, which starts at the row `offset`."""

    def __init__(
        self, experience: Experience, targets: RewardTargets, number: int, offset: int, actions: list[str]
    ) -> None:
        self.experience, self.number, self.offset = experience, number, offset
        tutor, level, successor = experience.tutor, experience.level, experience.successor
        problem, end = level == PROBLEM, torch.tensor([len(level)])
        # Multiplying by this matrix takes the tutor's own actions to the corpus's.
        self.action_map = torch.tensor([[name == a for a in actions] for name in tutor.action_names]).float()
        self.problem_rows = torch.cat([problem.nonzero()[:, 0], end])
        self.episode_bounds = torch.cat([experience.first_row, end])
        self.problem_bounds = torch.searchsorted(self.problem_rows, self.episode_bounds)
        self.problems_so_far = problem.cumsum(dim=0) - self.problem_bounds[experience.episode]
        self.mean_problems = max(float(problem.sum()) / len(experience.first_row), 1)

        # The networks see each level's rewards divided by their root mean square.
        squares = [targets.reward[targets.known & (level == n)[:, None]] ** 2 for n in range(len(LEVELS))]
        self.reward_scale = torch.stack([part.mean().nan_to_num().sqrt() + 1e-7 for part in squares])
        self.inverse_temperature = self.reward_scale / targets.temperature

        action, continues = self.action_map[experience.action], pad(experience.episode.diff() == 0, (0, 1))
        previous_action = (action * continues[:, None]).roll(1, dims=0) * ~problem[:, None]
        has_next_problem, has_next_step = problem & (successor != NONE), continues & (level.roll(-1) == STEP)
        previous_action[successor[has_next_problem]] = action[has_next_problem]
        self.rows = CorpusRows(
            domain=torch.full_like(level, number),
            level=level,
            time=(self.problems_so_far / self.mean_problems).clamp(max=2),
            allowed=(experience.allowed.float() @ self.action_map).bool(),
            action=action,
            previous_action=previous_action,
            reference=targets.reference @ self.action_map,
            reward=targets.reward / self.reward_scale[level, None] @ self.action_map,
            reward_std=(targets.std / self.reward_scale[level, None]).clamp(max=5) @ self.action_map,
            reward_known=(targets.known.float() @ self.action_map).bool(),
            next_problem=torch.where(has_next_problem, successor + offset, NONE),
            next_step=torch.where(has_next_step, torch.arange(len(level)) + 1 + offset, NONE),
        )

        # These give, for each problem action, the step actions that it allows and its mean free steps.
        steps = [tutor.actions.get(name, ()) for name in actions]
        self.step_masks = torch.tensor([[name in allowed for name in actions] for allowed in steps])
        parents = self.problem_rows[problem.cumsum(dim=0)[(self.problems_so_far > 0) & ~problem] - 1]
        self.mean_steps = action[parents].sum(dim=0) / action[problem].sum(dim=0).clamp(min=1)
        self.mean_steps *= self.step_masks.sum(dim=1) > 1

    def sample(self, episodes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Sample a window of problems from each episode, and a few of the steps within it.

        Return their rows in the corpus, their sequence (an index into `episodes`), and the number of the
        window's problems up to and including each.
        """
        first, end = self.problem_bounds[episodes], self.problem_bounds[episodes + 1]
        skipped = (torch.rand(len(episodes)) * ((end - first - SEQUENCE_LENGTH).clamp(min=0) + 1)).long()
        window = (first + skipped)[:, None] + torch.arange(SEQUENCE_LENGTH)
        problems = torch.where(window < end[:, None], self.problem_rows[window.minimum(end[:, None])], NONE)
        low = torch.where(skipped > 0, problems[:, 0], self.episode_bounds[episodes])
        high = self.problem_rows[end.minimum(window[:, -1] + 1)].minimum(self.episode_bounds[episodes + 1])
        steps = (low[:, None] + torch.rand(len(episodes), SAMPLED_STEPS) * (high - low)[:, None]).long()
        steps = steps.minimum(high[:, None] - 1)
        padded = torch.cat([problems, torch.where(self.rows.level[steps] == STEP, steps, NONE)], dim=1)
        rows, sequence = padded[padded != NONE], (padded != NONE).nonzero()[:, 0]
        return rows + self.offset, sequence, self.problems_so_far[rows] - skipped[sequence]


class Corpus:
    """The domains, and all their rows in one table."""

    def __init__(self, experiences: Sequence[Experience], targets: Sequence[RewardTargets]) -> None:
        self.actions = sorted({name for each in experiences for name in each.tutor.action_names})
        self.domains: list[Domain] = []
        offset = 0
        for number, experience in enumerate(experiences):
            self.domains.append(Domain(experience, targets[number], number, offset, self.actions))
            offset += len(experience.level)
        self.rows = CorpusRows(*map(torch.cat, zip(*(domain.rows for domain in self.domains), strict=True)))
