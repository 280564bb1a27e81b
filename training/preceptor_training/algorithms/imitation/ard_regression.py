"""Softmax regression with automatic relevance determination (ARD; MacKay, 1992, and Tipping, 2001).

    logits_j(s) = w_j . terms(s),    w_j = shared weights + cluster j's deviation from them

Each term's weights have a zero-mean Gaussian prior, whose variance is chosen to maximise the evidence under
a Laplace approximation. That acts as a ridge where many terms matter a little, and as selection where few
do, with nothing to tune. Shared weights and deviations have separate priors, so clusters pool what they
have in common.

A term is the product of two of the encoder's columns. A set of terms is an integer tensor with a row of
(left column, right column, family) for each.
"""

from copy import copy

import torch
from scipy.stats import chi2
from torch import Tensor

from preceptor_training.algorithms.imitation.choices import Choices
from preceptor_training.algorithms.scaling import in_chunks

# The terms of one family share a prior scale, so evidence for some of them counts for the rest.
FAMILIES = CONSTANT, FACTOR, FEATURE, FACTOR_PRODUCT, FEATURE_PRODUCT, Z_SCORE, HISTORY = range(7)
MAX_FEATURES, MAX_Z_SCORES, MAX_FEATURE_PRODUCTS, MULTIPLIED_FACTORS = 256, 16, 40, 12
ROUNDS, EVIDENCE_ROUNDS, LBFGS_STEPS = 3, 8, 8
DISPERSIONS = (3, 9, 27, 81)
MIN_VARIANCE, MAX_VARIANCE = 1e-8, 25.0

Groups = list[tuple[Tensor, Tensor]]  # for each cluster or episode, its rows and their residuals


def fit_regression(choices: Choices) -> "ArdRegression":
    """Fit the main effects, add feature products and z-scores that this fit selects, and fit again."""
    constant = ArdRegression(choices, torch.tensor([[0, 0, CONSTANT]]))
    constant.update()
    first = ArdRegression(choices, main_terms(choices, constant.groups(constant.out_of_fold())))
    first.update()
    terms = with_feature_products(choices, first.terms, first.groups(first.logits().mean(dim=0)))
    terms, weights = torch.cat([terms, _z_score_terms(first)]), first.weights
    del first  # its design matrix is the largest thing in memory
    best = ArdRegression(choices, terms)
    best.weights[..., : weights.shape[-1]] = weights
    for _ in range(ROUNDS):
        best.update()
    # A student's rows are not independent, so the likelihood is tempered for as long as held-out loss falls.
    for dispersion in DISPERSIONS:
        tempered = copy(best)
        tempered.shared, tempered.deviations = copy(best.shared), copy(best.deviations)
        tempered.update(dispersion)
        if choices.log_loss(tempered.out_of_fold()) >= choices.log_loss(best.out_of_fold()):
            break
        best = tempered
    return best


class ArdRegression:
    """A regression for each fold. Its weights are [members, clusters, actions, terms]."""

    def __init__(self, choices: Choices, terms: Tensor) -> None:
        self.choices, self.terms, self.design = choices, terms, design_matrix(choices, terms)
        clusters = len(choices.responsibilities)
        self.weights = torch.zeros(choices.members, clusters, len(choices.chosen), len(terms))
        self.shared, self.deviations = (ArdPrior(terms[:, 2], choices.members) for _ in range(2))

    def logits(self) -> Tensor:
        return self.weights @ self.design.T

    def out_of_fold(self) -> Tensor:
        return self.choices.out_of_fold(self.logits())

    def relevance(self) -> Tensor:
        """Return the prior variance that each term adds to a cluster's logits."""
        variances = self.shared.variances + (self.weights.shape[1] - 1) * self.deviations.variances
        return torch.where(self.terms[:, 2] == CONSTANT, 0, variances.mean(dim=0)).float()

    def groups(self, logits: Tensor) -> Groups:
        """Return each cluster's rows, with their residuals."""
        residuals = self.choices.residuals(logits) * self.choices.responsibilities[:, None]
        members = [(weights > 0.01).nonzero()[:, 0] for weights in self.choices.responsibilities]
        return [(rows, residual.T[rows]) for rows, residual in zip(members, residuals, strict=True)]

    def update(self, dispersion: float = 1) -> None:
        """Update the priors, then the weights. The log likelihood is divided by `dispersion`."""
        choices, (members, clusters, actions, _) = self.choices, self.weights.shape
        row_weights = choices.training[:, None] * choices.responsibilities
        share = (row_weights.sum(dim=2) + 1)[..., None, None]
        share, row_weights = share / share.sum(dim=1, keepdim=True), row_weights / dispersion

        logits = self.logits()
        curvature = choices.out_of_fold(choices.curvature(logits)[:, :, None])[:, 0]
        scale = (curvature * choices.responsibilities).sum(dim=0).sqrt()[:, None]
        parts = (self.design[choices.fold == fold] * scale[choices.fold == fold] for fold in range(members))
        by_fold = torch.stack([part.T @ part for part in parts]).double()
        gram = (by_fold.sum(dim=0) - by_fold) / dispersion

        gradient = (choices.residuals(logits) * row_weights[:, :, None]) @ self.design
        scores = share * (self.weights.double() @ gram[:, None]) + gradient
        total = scores.sum(dim=1, keepdim=True)
        self.shared.update(gram, total[:, 0].mT, actions - 1)
        if clusters > 1:
            contrasts = ((scores - share * total) / share.sqrt()).flatten(1, 2).mT
            self.deviations.update(gram, contrasts, (clusters - 1) * (actions - 1))
        self._maximise_posterior(gram, row_weights, share)

    def _maximise_posterior(self, gram: Tensor, row_weights: Tensor, share: Tensor) -> None:
        """Take L-BFGS steps, preconditioned so that the approximate Hessian is the identity."""
        shared_root, deviation_root = (
            prior.cholesky(gram).inverse().float()[:, None] for prior in (self.shared, self.deviations)
        )
        precision = 1 / self.shared.variances.float()[:, None, None]
        precision = torch.where(self.terms[:, 2] == CONSTANT, precision.clamp(max=1), precision)
        deviation_precision = 1 / (self.weights.shape[1] * self.deviations.variances.float()[:, None, None])
        targets = row_weights[:, :, None] * self.choices.chosen
        shared_step = torch.zeros_like(self.weights[:, :1], requires_grad=True)
        deviation_step = torch.zeros_like(self.weights, requires_grad=True)

        def stepped() -> Tensor:
            deviations = deviation_step @ deviation_root / share.sqrt()
            centre = (share * deviations).sum(dim=1, keepdim=True)
            return self.weights + shared_step @ shared_root + deviations - centre

        def objective() -> Tensor:
            optimiser.zero_grad()
            weights = stepped()
            mean = (share * weights).sum(dim=1, keepdim=True)
            penalty = (mean**2 * precision).sum() + ((weights - mean) ** 2 * deviation_precision).sum()
            loss = penalty / 2 - (self.choices.log_policy(weights @ self.design.T) * targets).sum()
            loss.backward()
            return loss.detach()

        steps = [shared_step, deviation_step]
        optimiser = torch.optim.LBFGS(
            steps, 1, LBFGS_STEPS, tolerance_change=0.02, line_search_fn="strong_wolfe"
        )
        optimiser.step(objective)
        self.weights = stepped().detach()


class ArdPrior:
    """The prior variances [..., terms] of any number of independent regressions.

    Each variance is shrunk towards its family's scale, which gives the weights a Student-t prior with one
    degree of freedom.
    """

    def __init__(self, families: Tensor, *regressions: int) -> None:
        self.families = torch.eye(len(FAMILIES), dtype=torch.float64)[families]
        start = torch.where(families == CONSTANT, 1, 0.1 / self.families.sum(dim=0)[families])
        self.variances = self.scales = start.expand(*regressions, -1)

    def cholesky(self, gram: Tensor) -> Tensor:
        """Return the Cholesky factor of the posterior precision."""
        jitter = 1e-5 * gram.diagonal(dim1=-2, dim2=-1)  # it was summed in 32 bits, and columns may repeat
        return torch.linalg.cholesky(gram + torch.diag_embed(1 / self.variances + jitter))

    def update(self, gram: Tensor, scores: Tensor, outputs: int, rounds: int = EVIDENCE_ROUNDS) -> None:
        """Run MacKay's fixed-point updates for scores = gram @ weights + noise of covariance gram.

        `outputs` counts the independent columns of `scores`.
        """
        for _ in range(rounds):
            covariance = torch.cholesky_inverse(self.cholesky(gram))
            squares = ((covariance @ scores) ** 2).sum(dim=-1)
            gamma = outputs * (covariance * gram).sum(dim=-1).clamp(min=0)  # effective number of parameters
            growth = ((squares / self.variances) @ self.families + 1e-9) / (gamma @ self.families + 1e-9)
            self.scales = (self.scales * (growth @ self.families.T)).clamp(MIN_VARIANCE, MAX_VARIANCE)
            self.variances = ((squares + self.scales) / (gamma + 1)).clamp(MIN_VARIANCE, MAX_VARIANCE)


def evaluate_terms(states: Tensor, terms: Tensor) -> Tensor:
    return states.index_select(1, terms[:, 0]).mul_(states.index_select(1, terms[:, 1]))


def design_matrix(choices: Choices, terms: Tensor) -> Tensor:
    return in_chunks(lambda rows: evaluate_terms(choices.states[rows], terms), len(choices))


def main_terms(choices: Choices, groups: Groups) -> Tensor:
    """Return the constant, the factors and their products, the features, and any past choices.

    With very many features, only those that best explain the residuals of `groups` get a term.
    """
    encoder, states = choices.encoder, choices.states
    first = 2 + encoder.factors
    end = first + encoder.features
    features = torch.arange(first, end - encoder.history)
    if len(features) > MAX_FEATURES:
        scores = [
            _score_test(states[rows, :1], states[rows][:, features], residual) for rows, residual in groups
        ]
        features = features[torch.cat(scores).sum(dim=0).topk(MAX_FEATURES).indices]
    multiplied = range(2, 2 + min(encoder.factors, MULTIPLIED_FACTORS))
    return torch.tensor(
        [(0, 0, CONSTANT)]
        + [(0, column, FACTOR) for column in range(2, first)]
        + [(0, column, FEATURE) for column in (1, *features.tolist())]
        + [(left, right, FACTOR_PRODUCT) for left in multiplied for right in multiplied if left <= right]
        + [(0, column, HISTORY) for column in range(end - encoder.history, end)]
    )


def with_feature_products(choices: Choices, terms: Tensor, groups: Groups) -> Tensor:
    """Add the products of two features that pass a Bonferroni-corrected score test, summed over `groups`."""
    columns = terms[(terms[:, 2] == FEATURE) | (terms[:, 2] == HISTORY), 1]
    scores = torch.zeros(len(columns), len(columns))
    for rows, residuals in groups:
        features = choices.states[rows].index_select(1, columns)
        scores += _score_test(features, features, residuals)
    best = scores.triu().flatten().topk(min(MAX_FEATURE_PRODUCTS, scores.numel()))
    found = best.indices[
        best.values > chi2.isf(0.05 / scores.numel(), len(groups) * (len(choices.chosen) - 1))
    ]
    left, right = columns[found // len(columns)], columns[found % len(columns)]
    return torch.cat([terms, torch.stack([left, right, torch.full_like(found, FEATURE_PRODUCT)], dim=1)])


def _z_score_terms(regression: ArdRegression) -> Tensor:
    """Return a term for the z-score of each of the most relevant features."""
    terms = regression.terms
    features = (terms[:, 2] == FEATURE) & (terms[:, 1] > 1)
    leading = regression.relevance()[features].argsort(descending=True)[:MAX_Z_SCORES]
    return terms[features][leading] + torch.tensor(
        [0, regression.choices.encoder.features, Z_SCORE - FEATURE]
    )


def _score_test(left: Tensor, right: Tensor, residuals: Tensor) -> Tensor:
    """Return a chi-square statistic for the product of each left and each right column."""
    signal = torch.stack([((left * residual[:, None]).T @ right) ** 2 for residual in residuals.T]).sum(dim=0)
    noise = (left**2 * (residuals**2).sum(dim=1, keepdim=True)).T @ right**2
    return (residuals.shape[1] - 1) * signal / (noise + 1e-6)
