"""Every tutor's decisions in one numbering of rows and actions, and batches of episodes drawn from them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from preceptor.core.columns import LEVELS, NONE, PROBLEM, STEP
from preceptor_training.algorithms.mtl_bim.credit import Credit
from preceptor_training.algorithms.reinforcement.experience import Experience

WINDOW = 64  # problems; of a longer episode, a batch takes a stretch
STEPS = 6  # drawn from each episode, so that hundreds of steps do not drown twelve problems


class Rows(NamedTuple):
    tutor: Tensor
    level: Tensor
    time: Tensor
    problems: Tensor  # of its episode's problems, up to and with this row
    allowed: Tensor
    action: Tensor  # one-hot, as is `previous`
    previous: Tensor
    anchor: Tensor
    reward: Tensor  # in the course's `unit` for the level, as is `doubt`
    doubt: Tensor
    known: Tensor
    next_problem: Tensor  # of a problem; NONE if there is none
    next_step: Tensor  # the next row, if that is a step of the same episode

    def __call__(self, rows: Tensor) -> "Rows":
        return Rows(*(part[rows] for part in self))


class Course:
    """What one tutor brings to the corpus. Its first row has the number `offset` there."""

    def __init__(
        self, experience: Experience, credit: Credit, number: int, offset: int, actions: list[str]
    ) -> None:
        self.experience, self.number, self.offset = experience, number, offset
        tutor, level = experience.tutor, experience.level
        self.spelling = torch.tensor([[name == a for a in actions] for name in tutor.action_names]).float()
        problem, rows = level == PROBLEM, torch.arange(len(level))
        self.problems = torch.cat([rows[problem], torch.tensor([len(rows)])])
        self.bounds = torch.cat([experience.first, self.problems[-1:]])
        self.problem_bounds = torch.searchsorted(self.problems, self.bounds)
        self.length = max(float(problem.sum()) / len(experience.first), 1)

        squares = [credit.reward[credit.known & (level == n)[:, None]].square() for n in range(len(LEVELS))]
        self.unit = torch.stack([part.mean().nan_to_num().sqrt() + 1e-7 for part in squares])
        self.sharpness = self.unit / credit.temperature
        action = self.spelling[experience.action]
        follows = pad(experience.episode.diff() == 0, (0, 1))
        self.rows = self._rows(credit, action, follows)

        # For each problem action: the step actions that it leaves a choice of, and how many follow.
        permits = torch.tensor([tutor.mask(tutor.actions.get(name, ())).tolist() for name in actions])
        self.permits = (permits.float() @ self.spelling).bool()
        within = (self.rows.problems > 0) & ~problem
        owners = self.problems[problem.cumsum(dim=0)[within] - 1]
        self.steps = action[owners].sum(dim=0) / action[problem].sum(dim=0).clamp(min=1)
        self.steps *= self.permits.sum(dim=1) > 1

    def _rows(self, credit: Credit, action: Tensor, follows: Tensor) -> Rows:
        experience, level = self.experience, self.experience.level
        problem, successor = level == PROBLEM, experience.successor
        count = problem.cumsum(dim=0) - self.problem_bounds[experience.episode]
        previous = (action * follows[:, None]).roll(1, dims=0) * ~problem[:, None]
        leads, steps_on = problem & (successor != NONE), follows & (level.roll(-1) == STEP)
        previous[successor[leads]] = action[leads]
        unit = self.unit[level, None]
        return Rows(
            torch.full_like(level, self.number),
            level,
            (count / self.length).clamp(max=2),
            count,
            (experience.allowed.float() @ self.spelling).bool(),
            action,
            previous,
            credit.anchor @ self.spelling,
            credit.reward / unit @ self.spelling,
            (credit.doubt / unit).clamp(max=5) @ self.spelling,
            (credit.known.float() @ self.spelling).bool(),
            torch.where(leads, successor + self.offset, NONE),
            torch.where(steps_on, torch.arange(len(level)) + 1 + self.offset, NONE),
        )

    def draw(self, episodes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Problems and some steps: their corpus rows, and their places in `episodes` and its window."""
        first, end = self.problem_bounds[episodes], self.problem_bounds[episodes + 1]
        skipped = (torch.rand(len(episodes)) * ((end - first - WINDOW).clamp(min=0) + 1)).long()
        places = (first + skipped)[:, None] + torch.arange(WINDOW)
        rows = torch.where(
            places < end[:, None], self.problems[places.clamp(max=len(self.problems) - 1)], NONE
        )
        low = torch.where(skipped > 0, rows[:, 0], self.bounds[episodes])
        high = self.problems[torch.minimum(places[:, -1] + 1, end)].minimum(self.bounds[episodes + 1])
        steps = (low[:, None] + torch.rand(len(episodes), STEPS) * (high - low)[:, None]).long()
        steps = steps.minimum(high[:, None] - 1)
        rows = torch.cat([rows, torch.where(self.rows.level[steps] == STEP, steps, NONE)], dim=1)
        member = (rows != NONE).nonzero()[:, 0]
        rows = rows[rows != NONE]
        return rows + self.offset, member, self.rows.problems[rows] - skipped[member]


class Corpus:
    def __init__(self, experiences: Sequence[Experience], credits: Sequence[Credit]) -> None:
        self.actions = sorted({name for each in experiences for name in each.tutor.action_names})
        self.courses: list[Course] = []
        offset = 0
        for number, (experience, credit) in enumerate(zip(experiences, credits, strict=True)):
            self.courses.append(Course(experience, credit, number, offset, self.actions))
            offset += len(experience.level)
        self.rows = Rows(*map(torch.cat, zip(*(course.rows for course in self.courses), strict=True)))
