"""The linear part of a level's policies: a multinomial regression on the terms, for each cluster.

A cluster's weights are the shared ones plus its own departures, each with its own learnt prior, so clusters
pool what they have in common. One member is fitted for each fold of students.
"""

from copy import copy

import torch
from torch import Tensor

from preceptor_training.algorithms.imitation.basis import CONSTANT, with_pairs
from preceptor_training.algorithms.imitation.choices import Choices
from preceptor_training.algorithms.imitation.relevance import Relevance

ROUNDS, RELEVANCE_ROUNDS, DESCENT_STEPS = 4, 8, 8
DISPERSIONS = (3, 9, 27, 81)


class Regression:
    def __init__(self, choices: Choices, responsibilities: Tensor, terms: Tensor) -> None:
        self.choices, self.responsibilities, self.terms = choices, responsibilities, terms
        self.design = choices.design(terms)
        members, clusters = choices.members, len(responsibilities)
        self.weights = torch.zeros(members, clusters, len(choices.chosen), len(terms))
        self.shared, self.varying = (Relevance(terms[:, 2], members) for _ in range(2))

    def logits(self) -> Tensor:
        return self.weights @ self.design.T

    def held_out(self) -> Tensor:
        return self.choices.held_out(self.logits())

    def loss(self) -> float:
        return self.choices.loss(self.held_out(), self.responsibilities)

    def importance(self) -> Tensor:
        """The prior variance that each term adds to a cluster's logits."""
        variances = self.shared.variances + (self.weights.shape[1] - 1) * self.varying.variances
        return torch.where(self.terms[:, 2] == CONSTANT, 0, variances.mean(dim=0)).float()

    def improve(self, dispersion: float = 1) -> None:
        """Learn the priors under a Laplace approximation, then the weights under those priors."""
        choices, (_, clusters, actions, _) = self.choices, self.weights.shape
        counted = choices.training[:, None] * self.responsibilities
        share = ((counted.sum(dim=-1) + 1) / (counted.sum(dim=(1, 2))[:, None] + clusters))[..., None, None]
        logits = self.logits()
        curvature = (
            choices.held_out(choices.curvature(logits)[:, :, None])[:, 0] * self.responsibilities
        ).sum(0)
        folds = [choices.fold == member for member in range(choices.members)]
        parts = (self.design[fold] * curvature[fold, None].sqrt() for fold in folds)
        grams = torch.stack([part.T @ part for part in parts]).double()
        gram = grams.sum(dim=0) - grams
        gradient = (choices.residuals(logits) * counted[:, :, None]) @ self.design
        scores = share * (self.weights.double() @ gram[:, None]) + gradient
        total = scores.sum(dim=1, keepdim=True)
        self.shared.update(gram / dispersion, total[:, 0].mT / dispersion, actions - 1, RELEVANCE_ROUNDS)
        if clusters > 1:
            contrasts = ((scores - share * total) / share.sqrt()).flatten(1, 2).mT / dispersion
            self.varying.update(
                gram / dispersion, contrasts, (clusters - 1) * (actions - 1), RELEVANCE_ROUNDS
            )
        self._descend(gram / dispersion, counted / dispersion, share)

    def _descend(self, gram: Tensor, counted: Tensor, share: Tensor) -> None:
        """L-BFGS, in coordinates where the approximate Hessian is the identity."""
        clusters = self.weights.shape[1]
        shared, varying = (
            prior.factor(gram).inverse().float()[:, None] for prior in (self.shared, self.varying)
        )
        precision = 1 / self.shared.variances.float()[:, None, None]
        own_precision = 1 / (clusters * self.varying.variances.float()[:, None, None])
        free = self.shared.families[:, CONSTANT].bool()
        precision = torch.where(free, precision.clamp(max=1), precision)
        targets = counted[:, :, None] * self.choices.chosen
        common = torch.zeros_like(self.weights[:, :1], requires_grad=True)
        own = torch.zeros_like(self.weights, requires_grad=True)

        def moved() -> Tensor:
            departures = own @ varying / share.sqrt()
            return self.weights + common @ shared + departures - (share * departures).sum(dim=1, keepdim=True)

        def objective() -> Tensor:
            optimiser.zero_grad()
            weights = moved()
            mean = (share * weights).sum(dim=1, keepdim=True)
            penalty = (mean**2 * precision).sum() + ((weights - mean) ** 2 * own_precision).sum()
            loss = penalty / 2 - (self.choices.log_policy(weights @ self.design.T) * targets).sum()
            loss.backward()
            return loss.detach()

        optimiser = torch.optim.LBFGS(
            [common, own], max_iter=DESCENT_STEPS, tolerance_change=0.02, line_search_fn="strong_wolfe"
        )
        optimiser.step(objective)
        self.weights = moved().detach()

    def groups(self, logits: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each cluster's rows, with their residuals."""
        residuals = self.choices.residuals(logits) * self.responsibilities[:, None]
        rows = [(weight > 0.01).nonzero()[:, 0] for weight in self.responsibilities]
        return [(own, left.T[own]) for own, left in zip(rows, residuals, strict=True)]

    def copy(self) -> "Regression":
        other = copy(self)
        other.shared, other.varying = copy(self.shared), copy(self.varying)
        return other


def fit_regression(choices: Choices, responsibilities: Tensor) -> Regression:
    """`responsibilities` is [clusters, rows]."""
    constant = Regression(choices, responsibilities, torch.tensor([[0, 0, CONSTANT]]))
    constant.improve()
    first = Regression(
        choices, responsibilities, choices.basis.terms(choices.base, constant.groups(constant.held_out()))
    )
    first.improve()
    terms = with_pairs(choices.base, first.terms, first.groups(first.logits().mean(dim=0)))
    terms = torch.cat([terms, choices.basis.plain_terms(first.terms, first.importance())])
    weights = first.weights
    del first  # its design is the largest thing in memory
    best = Regression(choices, responsibilities, terms)
    best.weights[..., : weights.shape[-1]] = weights
    for _ in range(ROUNDS - 1):
        best.improve()
    # A student's rows are not independent, so they may be worth less than their number says.
    for dispersion in DISPERSIONS:
        tempered = best.copy()
        tempered.improve(dispersion)
        if tempered.loss() >= best.loss():
            break
        best = tempered
    return best
