"""Test scores as a class would log them, and the reward to expect once their noise is averaged out."""

import numpy as np

from preceptor.core import rewards
from preceptor_training.simulation.parameters import Parameters
from preceptor_training.simulation.world import Scores

# Gauss-Hermite quadrature, for expectations over normal test noise.
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(15)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


def pretest_score(true_score: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return (true_score + noise[0]).clip(0, 1)


def take_tests(
    reward: str,
    true_scores: tuple[np.ndarray, np.ndarray],
    minutes: np.ndarray,
    progress: np.ndarray,
    noise: np.ndarray,
    parameters: Parameters,
) -> Scores:
    """Score a class. A drop-out logs no posttest, and is valued by the one they would have sat on leaving."""
    before, after = true_scores
    finished = progress == 1
    # The isomorphic items are part of the posttest, so they share its noise and add their own.
    scores = {"posttest": after + noise[1], "posttest_isomorphic": after + noise[1] + noise[2] / 2}
    logged = {name: np.where(finished, score.clip(0, 1), np.nan) for name, score in scores.items()}
    logged |= {"pretest": pretest_score(before, noise), "training_minutes": minutes}

    # NLG is not linear in the scores, so the reward of the true scores would be a biased target.
    pretest = (before + parameters.test_noise * NODES[:, None, None]).clip(0, 1)
    posttest = (after + parameters.test_noise * NODES[None, :, None]).clip(0, 1)
    if reward == "nlg":
        grid = rewards.nlg(pretest, posttest)
    else:
        # A drop-out is charged for the whole course at their pace, or leaving early would count as efficient.
        grid = rewards.learning_efficiency(pretest, posttest, minutes / progress)
    return Scores(np.einsum("i,j,ijs->s", WEIGHTS, WEIGHTS, grid), finished, logged)
