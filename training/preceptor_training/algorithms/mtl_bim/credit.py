"""Spreads returns over decisions: each action's advantage over the logging policy becomes its reward.

Summed along any policy's episode, these rewards give that policy's gain over the logging policy.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from preceptor.core.columns import LEVELS, STEP
from preceptor_training.algorithms.mtl_bim.history import History
from preceptor_training.algorithms.mtl_bim.settings import Settings
from preceptor_training.algorithms.mtl_bim.targets import Targets, leaving_targets, owners, return_targets
from preceptor_training.algorithms.mtl_bim.terms import Terms, plain, portable, rich
from preceptor_training.algorithms.reinforcement.advantages import centre, temperature
from preceptor_training.algorithms.reinforcement.experience import Experience
from preceptor_training.algorithms.reinforcement.regression import Posterior, Prior, log_bayes_factor, regress

ENSEMBLE = 16
BORROWED = 0.5  # the share of other tutors' advantages that is expected to hold here
# For each action by name, its advantage over a whole episode, as weights of the portable terms.
Lesson = dict[str, Tensor]


class Credit(NamedTuple):
    """In standard deviations of the return, for every row of an experience."""

    reward: Tensor  # [rows, actions]
    doubt: Tensor  # the ensemble's standard deviation of that
    known: Tensor  # which of them are targets
    anchor: Tensor  # the policy that the actor departs from
    temperature: Tensor  # by level: the reward that is worth a nat away from it


class Explanation:
    """One outcome's advantages at one level, as the effect on progress plus the effect on the rest."""

    def __init__(self, terms: Terms, targets: Targets, progress: bool, rng: np.random.Generator) -> None:
        self.terms, self.rng, self.spread = terms, rng, targets.spread[terms.rows, None]
        both = torch.stack([targets.progress, targets.rest], dim=1)[terms.rows]
        if not progress:
            both = both @ torch.tensor([[0.0, 1], [0, 1]])
        both -= both[both[:, 1].isfinite()].mean(dim=0).nan_to_num()
        self.gram, self.moments = terms.products(both)
        self.noise = both[both[:, 1].isfinite()].square().mean(dim=0).nan_to_num().numpy()
        self.prior = terms.prior._replace(scale=terms.prior.scale * targets.size)
        whole = float(both.sum(dim=1).square().nanmean().nan_to_num()) + 1e-4
        self.evidence = log_bayes_factor(self.gram / whole, self.moments.sum(axis=1) / whole, self.prior)
        self.first: Posterior | None = None
        if self.noise[0] > 1e-8:
            prior = terms.prior._replace(
                scale=terms.prior.scale * min(targets.size, 4 * self.noise[0] ** 0.5)
            )
            problem = self.gram / self.noise[0], self.moments[:, 0] / self.noise[0], prior
            self.first = regress(*problem, rng).shrunk(log_bayes_factor(*problem))
        self.fit()

    def fit(self, borrowed: np.ndarray | None = None) -> None:
        """Progress and other tutors each suggest a shape; the returns say how much more of it there is."""
        none = np.zeros(len(self.gram))
        first = self.first or Posterior(none, none[None])
        borrowed = none if borrowed is None else borrowed
        shapes, expected = np.column_stack([first.mean, borrowed]), BORROWED * borrowed
        across = self.gram @ shapes
        gram = np.block([[self.gram, across], [across.T, shapes.T @ across]])
        moment = self.moments[:, 1] - self.gram @ expected
        added = Prior(np.array([1, 0.7]), np.array(["progress", "borrowed"]), np.zeros(2, dtype=bool))
        prior = Prior(*(np.append(own, more) for own, more in zip(self.prior, added, strict=True)))
        noise = self.noise[1] + 1e-4
        problem = gram / noise, np.append(moment, moment @ shapes) / noise, prior
        # Where the whole outcome shows an effect, the rest must be free to correct the fit of progress.
        rest = regress(*problem, self.rng).shrunk(max(log_bayes_factor(*problem), self.evidence))
        mean, draws = (fit[..., :-2] + fit[..., -2:] @ shapes.T + expected for fit in rest)
        self.posterior = Posterior(first.mean + mean, first.draws + draws)

    def advantages(self, member: int | None = None) -> Tensor:
        """The posterior's mean, or one member of the ensemble that is drawn from it."""
        mean, draws = self.posterior
        weights = mean if member is None else draws[member * len(draws) // ENSEMBLE]
        return self.spread * self.terms.advantages(weights)


class Ledger:
    """One tutor's explanations, by level: of the return, and then of leaving if anyone left."""

    def __init__(self, experience: Experience, settings: Settings, rng: np.random.Generator) -> None:
        self.experience = experience
        self.lead = lead = History(experience, min(experience.levels))
        returns = return_targets(lead)
        leaves = settings.dropout_penalty and experience.returns.left.any()
        leaving = [leaving_targets(lead, settings.dropout_penalty)] if leaves else []
        self.explanations: dict[int, list[Explanation]] = {}
        self.portable: dict[int, Tensor] = {}
        for level in experience.levels:
            history = lead if level == lead.level else History(experience, level)
            owner = owners(lead)[history.rows]
            standing, time = lead.standing[owner], lead.time[owner]
            few = Terms.of(history, plain(history, standing, time))
            many = Terms.of(lead, rich(lead)) if history is lead else few
            self.explanations[level] = [
                Explanation(many, returns, settings.progress, rng),
                *(Explanation(few, targets, True, rng) for targets in leaving),
            ]
            self.portable[level] = torch.cat(list(portable(standing, time).values()), dim=1)[
                experience.free[history.rows]
            ]

    def lesson(self) -> Lesson:
        main, names = self.explanations[self.lead.level][0], self.experience.tutor.action_names
        advantages = main.terms.advantages(main.posterior.mean) / self.experience.share(self.lead.level)
        weights = _ridge(self.portable[self.lead.level], advantages)
        return {name: weights[:, n] for n, name in enumerate(names) if main.terms.coding[n].any()}

    def borrow(self, level: int, lessons: Sequence[Lesson]) -> None:
        """Actions with the same names are taken to be alike, until this tutor's own returns say otherwise."""
        main, inputs = self.explanations[level][0], self.portable[level]
        terms, names = main.terms, self.experience.tutor.action_names
        suggested, lenders = torch.zeros(len(inputs), len(names)), 0
        for lesson in lessons:
            shared = [n for n, name in enumerate(names) if name in lesson and terms.coding[n].any()]
            if len(shared) > 1:
                values = inputs @ torch.stack([lesson[names[n]] for n in shared], dim=1)
                suggested[:, shared] += values - values.mean(dim=1, keepdim=True)
                lenders += 1
        if lenders:
            suggested *= self.experience.share(level) / lenders
            weights = _ridge(terms.columns * terms.portable, suggested @ terms.coding)
            main.fit(weights.T.flatten().double().numpy())

    def teach_steps(self) -> None:
        """A problem action that permits one step action is that step throughout, so it vouches for it."""
        if len(self.explanations) > 1:
            steps = (
                (self.experience.tutor.actions[name], weights) for name, weights in self.lesson().items()
            )
            # Doubled, since `share` counts a problem's steps as half of it.
            self.borrow(STEP, [{names[0]: 2 * weights for names, weights in steps if len(names) == 1}])

    def credit(self, settings: Settings) -> Credit:
        experience = self.experience
        reward, doubt = torch.zeros(2, *experience.allowed.shape)
        heat = torch.ones(len(LEVELS))
        for level, parts in self.explanations.items():
            rows = experience.levels[level]
            logging, every = experience.logging[rows], max(len(rows) // 5000, 1)
            mean = centre(torch.stack([part.advantages() for part in parts]).sum(dim=0), logging)
            members = []
            for member in range(ENSEMBLE):
                draw = centre(torch.stack([part.advantages(member) for part in parts]).sum(dim=0), logging)
                doubt[rows] += (draw - mean).square() / ENSEMBLE
                members.append(draw[::every].clone())
            reward[rows] = mean
            allowed = experience.allowed[rows[::every]]
            heat[level] = temperature(mean[::every], torch.stack(members), allowed, experience, settings)
        known = experience.allowed & experience.free[:, None]
        return Credit(reward, doubt.sqrt(), known, experience.anchor(settings.exploration), heat)


def _ridge(inputs: Tensor, targets: Tensor) -> Tensor:
    inputs, penalty = inputs.double(), 1e-3 * len(inputs) * torch.eye(inputs.shape[1])
    return torch.linalg.solve(inputs.T @ inputs + penalty, inputs.T @ targets.double()).float()


def redistributed(experiences: Sequence[Experience], settings: Settings, seed: int) -> list[Credit]:
    rng = np.random.default_rng(seed)
    ledgers = [Ledger(experience, settings, rng) for experience in experiences]
    lessons = [ledger.lesson() for ledger in ledgers]
    for number, ledger in enumerate(ledgers):
        ledger.borrow(ledger.lead.level, lessons[:number] + lessons[number + 1 :])
        ledger.teach_steps()
    return [ledger.credit(settings) for ledger in ledgers]


def raw(experience: Experience, settings: Settings) -> Credit:
    """The paper's reward: the return on an episode's last decision, and nothing before it."""
    outcome = np.where(experience.returns.left, -settings.dropout_penalty, experience.returns.standard)
    ends = experience.successor < 0
    reward = ends * torch.tensor(outcome, dtype=torch.float32)[experience.episode]
    taken = torch.eye(experience.allowed.shape[1], dtype=torch.bool)[experience.action]
    heat = torch.full((len(LEVELS),), settings.kl_penalty * experience.share(min(experience.levels)) + 1e-3)
    known, anchor = taken & reward.isfinite()[:, None], experience.anchor(settings.exploration)
    return Credit(taken * reward.nan_to_num()[:, None], 0 * taken, known, anchor, heat)
