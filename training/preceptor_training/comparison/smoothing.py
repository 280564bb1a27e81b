"""Recovers each cluster's policy from an EM-EDM bundle, and the smoothed posterior over who followed it.

Smoothing conditions on a whole episode, later choices included. It suits description, but not prediction.
"""

from typing import Any, NamedTuple

import numpy as np
import torch

from preceptor.core.bundle import Bundle
from preceptor.core.columns import CHOOSERS, LEVELS, NONE, POLICY
from preceptor.core.errors import InvalidInput
from preceptor.core.fold import initial_states
from preceptor.core.runtime import BundlePolicy
from preceptor_training.algorithms.imitation.demonstrations import imitated_rows
from preceptor_training.algorithms.imitation.em_edm.forward_backward import ForwardBackward
from preceptor_training.algorithms.policy_module import DOMINANT_LOGIT
from preceptor_training.algorithms.scaling import CHUNK_ROWS
from preceptor_training.data.dataset import Dataset


class Smoothed(NamedTuple):
    rows: np.ndarray  # the imitated choices, as a mask over the dataset
    policies: np.ndarray  # [choices, clusters, actions]
    responsibilities: np.ndarray  # [choices, clusters]


def mixture_results(bundle: Bundle, tutor: str) -> dict[str, Any]:
    """Return what training recorded for a tutor, and refuse any bundle but an EM-EDM one that serves it."""
    bundle.entry(tutor)
    if (algorithm := bundle.manifest.algorithm) != "em-edm":
        raise InvalidInput(f"{bundle.source} was trained by {algorithm}; only em-edm finds strategies")
    return bundle.manifest.results[tutor]


def smooth(bundle: Bundle, dataset: Dataset) -> Smoothed:
    results, policy = mixture_results(bundle, dataset.tutor.name), BundlePolicy(bundle, dataset.tutor)
    named = results["choosers"]
    choosers = np.array([CHOOSERS.index(named[level]) if level in named else NONE for level in LEVELS])
    rows = imitated_rows(dataset, choosers)
    if not rows.any():
        whose = " or the ".join(sorted(set(named.values())))
        raise InvalidInput(
            f"the dataset holds no free choice made by the {whose}, whom {bundle.source} imitates"
        )
    choices = dataset.decisions[rows]
    policies = np.empty((len(choices), results["clusters"], choices.allowed.shape[1]))
    for part in np.array_split(np.arange(len(choices)), len(choices) // CHUNK_ROWS + 1):
        chunk = choices[part]
        for cluster in range(results["clusters"]):
            states = initial_states(policy, len(part))
            states["memory"][:, cluster] = DOMINANT_LOGIT  # a mixture's memory starts with its log beliefs
            policies[part, cluster] = policy.step(
                states, chunk.inputs, chunk.level, chunk.allowed
            ).probabilities

    likelihood = policies[np.arange(len(choices)), :, choices.action]
    evidence = np.log(likelihood.clip(1e-30)) * (choices.chooser != POLICY)[:, None]
    prior, switching = np.array([results["prior"]]), np.array([results["switching"]])
    block = 1 if results["switching"] else None
    chain = ForwardBackward(choices.episode, np.arange(len(choices)), len(dataset.episodes), block)
    posterior = chain.infer(torch.from_numpy(evidence.T[None]).float(), prior, switching)
    return Smoothed(rows, policies, posterior.responsibilities[0].T.numpy())
