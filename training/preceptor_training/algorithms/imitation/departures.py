"""How students depart from a shared policy: the small linear model that the search uses."""

import torch
from torch import Tensor

from preceptor_training.algorithms.imitation.basis import COMPONENT, FEATURE, with_pairs
from preceptor_training.algorithms.imitation.choices import Choices
from preceptor_training.algorithms.imitation.relevance import Relevance

TERMS, SURE_COMPONENTS = 32, 8
# Below the softmax's greatest curvature, 1/2, for speed; above half of it, so that steps cannot diverge.
CURVATURE = 0.3


class Departures:
    """One level's terms whose weights vary most between units: episodes, or stretches of them."""

    def __init__(self, choices: Choices, shared: Tensor, unit: Tensor, units: int, episodes: int) -> None:
        self.choices, self.shared, self.episodes = choices, shared, episodes
        residuals, curvature = choices.residuals(shared)[0].T, choices.curvature(shared)[0]
        by_episode, by_unit = _rows_of(torch.from_numpy(choices.episode), episodes), _rows_of(unit, units)
        design, variances = _varying_terms(choices, residuals, curvature, by_episode, by_unit)

        # Each unit's own weights, and their variances by the evidence: a model with random slopes.
        grams = torch.stack([(design[rows].T * curvature[rows]) @ design[rows] for rows in by_unit])
        scores = torch.stack([design[rows].T @ residuals[rows] for rows in by_unit])
        for _ in range(8):
            covariance = torch.linalg.inv(grams + (1 / variances).diag())
            slopes = covariance @ scores
            learnt = (residuals.shape[1] - 1) * (covariance * grams).sum(dim=(0, 2)).clamp(min=1e-6)
            variances = ((slopes**2).sum(dim=(0, 2)) / learnt).clamp(1e-6, 4)
        # In these coordinates, distance between units means different choices.
        spread, axes = torch.linalg.eigh(grams.sum(dim=0) / len(choices))
        self.profiles = (slopes.mT @ axes * spread.clamp(min=0).sqrt()).flatten(1)

        # With the shared logits among its terms, a cluster can sharpen the shared policy or set it aside.
        self.design = torch.cat([design, (shared - shared.mean(dim=1, keepdim=True))[0].T], dim=1)
        self.precision = 1 / torch.cat([variances, torch.full((residuals.shape[1],), 0.1)])
        self.grams = torch.stack([CURVATURE * self.design[rows].T @ self.design[rows] for rows in by_episode])

    def log_policy(self, weights: Tensor) -> Tensor:
        return self.choices.log_policy(self.shared + weights @ self.design.T)

    def improve(self, weights: Tensor, log_policy: Tensor, counted: Tensor) -> Tensor:
        """One Newton step, on rows weighted by `counted` [models, clusters, rows]."""
        episode = torch.from_numpy(self.choices.episode)
        share = torch.zeros(*counted.shape[:2], self.episodes).index_add_(2, episode, counted)
        share /= torch.bincount(episode, minlength=self.episodes).clamp(min=1)
        hessian = torch.tensordot(share, self.grams, dims=1) + self.precision.diag()
        gradient = ((self.choices.chosen - log_policy.exp()) * counted[:, :, None]) @ self.design
        return weights + torch.linalg.solve(hessian, (gradient - self.precision * weights).mT).mT


def _varying_terms(
    choices: Choices, residuals: Tensor, curvature: Tensor, by_episode: list[Tensor], by_unit: list[Tensor]
) -> tuple[Tensor, Tensor]:
    """Their columns and rough variances, found as if every unit had met the same states."""
    groups = [(rows, residuals[rows]) for rows in by_episode if len(rows)]
    terms = choices.basis.terms(choices.base, groups)
    # Within an episode, a slope on an input that never changes, such as the pretest, is only the intercept.
    changes = torch.stack([(choices.base[rows] != choices.base[rows[0]]).any(dim=0) for rows, _ in groups])
    if changes.any():
        terms = terms[changes.any(dim=0)[terms[:, 1]] | (terms[:, 2] != FEATURE)]
    terms = with_pairs(choices.base, terms, groups)
    design, units = choices.design(terms), [rows for rows in by_unit if len(rows)]
    scores = torch.cat(
        [residuals[rows].T @ design[rows] * (len(design) / len(rows)) ** 0.5 for rows in units]
    )
    gram, relevance = ((design.T * curvature) @ design).double(), Relevance(terms[:, 2])
    compact = torch.linalg.qr(scores.double(), mode="r").R.T
    relevance.update(gram, compact, len(units) * (residuals.shape[1] - 1), rounds=15)
    sure = (terms[:, 2] <= COMPONENT) & (torch.arange(len(terms)) <= SURE_COMPONENTS)
    kept = (
        torch.where(sure, torch.inf, relevance.variances * gram.diag()).topk(min(TERMS, len(terms))).indices
    )
    return design[:, kept], (len(units) * relevance.variances[kept]).float().clamp(0.01, 4)


def _rows_of(group: Tensor, groups: int) -> list[Tensor]:
    return list(group.argsort(stable=True).split(torch.bincount(group, minlength=groups).tolist()))
