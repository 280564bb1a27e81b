"""How much each term matters, by maximising the evidence (MacKay's automatic relevance determination).

A term's weights have a Student-t prior, whose scale its family shares. That acts as a ridge where many terms
matter a little, and as selection where few do, with nothing to tune.
"""

import torch
from torch import Tensor

from preceptor_training.algorithms.imitation.basis import CONSTANT, HISTORY

TAILS = 1.0  # the prior's degrees of freedom
SMALLEST, LARGEST = 1e-8, 25.0


class Relevance:
    """Prior variances [..., terms], for any number of independent problems at once."""

    def __init__(self, families: Tensor, *problems: int) -> None:
        self.families = torch.eye(HISTORY + 1, dtype=torch.float64)[families]
        start = torch.where(families == CONSTANT, 1, 0.1 / self.families.sum(dim=0)[families])
        self.variances = self.scales = start.expand(*problems, -1)

    def factor(self, gram: Tensor) -> Tensor:
        """The Cholesky factor of the posterior precision."""
        return torch.linalg.cholesky(gram + torch.diag_embed(1 / self.variances + _jitter(gram)))

    def update(self, gram: Tensor, scores: Tensor, outputs: int, rounds: int) -> None:
        """The model is scores = gram @ weights + noise of covariance gram, in `outputs` free directions."""
        for _ in range(rounds):
            covariance = torch.cholesky_inverse(self.factor(gram))
            squares = ((covariance @ scores) ** 2).sum(dim=-1)
            learnt = outputs * (covariance * gram).sum(dim=-1).clamp(min=0)
            growth = ((squares / self.variances) @ self.families + 1e-9) / (learnt @ self.families + 1e-9)
            self.scales = (self.scales * (growth @ self.families.T)).clamp(SMALLEST, LARGEST)
            self.variances = ((squares + TAILS * self.scales) / (learnt + TAILS)).clamp(SMALLEST, LARGEST)


def _jitter(gram: Tensor) -> Tensor:
    """Covers the rounding of a Gram matrix that was summed in 32 bits from duplicate columns."""
    return 1e-5 * gram.diagonal(dim1=-2, dim2=-1)
