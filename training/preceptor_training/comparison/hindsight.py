"""Looks inside an EM-EDM bundle through its served graph: each strategy's policy, and who followed it."""

from typing import Any, NamedTuple

import numpy as np
import torch

from preceptor.core.bundle import Bundle
from preceptor.core.columns import CHOOSERS, LEVELS, NONE, POLICY
from preceptor.core.errors import InvalidInput
from preceptor.core.fold import initial_states
from preceptor.core.runtime import BundlePolicy
from preceptor_training.algorithms.imitation.demonstrations import imitated_rows
from preceptor_training.algorithms.imitation.sequences import Sequences
from preceptor_training.algorithms.scaling import CHUNK_ROWS
from preceptor_training.data.dataset import Dataset

CERTAIN = 1e3  # a lead in the log posterior, with which a mixture's memory begins


class Hindsight(NamedTuple):
    rows: np.ndarray  # the imitated choices, as a mask over the dataset
    policies: np.ndarray  # [choices, clusters, actions]
    responsibilities: np.ndarray  # [choices, clusters], from the whole episode, later choices included


def recorded(bundle: Bundle, tutor: str) -> dict[str, Any]:
    bundle.entry(tutor)
    if bundle.manifest.algorithm != "em-edm":
        raise InvalidInput(
            f"{bundle.source} was trained by {bundle.manifest.algorithm}; only em-edm finds strategies"
        )
    return bundle.manifest.results[tutor]


def look_back(bundle: Bundle, dataset: Dataset) -> Hindsight:
    results, policy = recorded(bundle, dataset.tutor.name), BundlePolicy(bundle, dataset.tutor)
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
        own = choices[part]
        for cluster in range(results["clusters"]):
            states = initial_states(policy, len(part))
            states["memory"][:, cluster] = CERTAIN
            policies[part, cluster] = policy.step(states, own.inputs, own.level, own.allowed).probabilities

    chances = policies[np.arange(len(choices)), :, choices.action]
    evidence = np.log(chances.clip(1e-30)) * (choices.chooser != POLICY)[:, None]
    block = 1 if results["switching"] else None
    posterior = Sequences(choices.episode, np.arange(len(choices)), len(dataset.episodes), block).infer(
        torch.from_numpy(evidence.T[None]).float(),
        np.array([results["prior"]]),
        np.array([results["switching"]]),
    )
    return Hindsight(rows, policies, posterior.responsibilities[0].T.numpy())
