"""A policy whose every answer depends on the whole history, so that any slip in memory shows."""

from functools import cache
from uuid import uuid4

import torch

from preceptor.core.bundle import MANIFEST_FILE, Bundle, graph_file
from preceptor.core.tutor import Tutor
from preceptor_training.algorithms.bundling import package
from preceptor_training.algorithms.interface import BaseSettings, Trained
from preceptor_training.algorithms.policy_module import PolicyModule
from preceptor_training.data.checking import empty_dataset

ACTIONS = {"PS": ["elicit"], "WE": ["tell"], "FWE": ["elicit", "tell"]}
PLAIN = Tutor(name="plain", features=["skill", "seconds"], actions=ACTIONS)
TRACKED = Tutor(name="tracked", reward="nlg", skills=["add", "carry", "borrow"], actions=ACTIONS)


class Remembering(PolicyModule):
    memory_size = 6

    def __init__(self, tutor):
        super().__init__()
        self.cell = torch.nn.Linear(len(tutor.inputs) + self.memory_size + 3, self.memory_size)
        self.head = torch.nn.Linear(self.memory_size, len(tutor.action_names))

    def forward(self, features, memory, action, chooser, level, allowed):
        known = torch.where(features.isnan(), 0.3, features).tanh()
        inputs = torch.cat([known, memory, torch.stack([action, chooser, level], dim=1).float()], dim=1)
        memory = 0.9 * memory + self.cell(inputs).sin()
        return self.head(memory.sin()), memory, memory[:, :2].softmax(dim=1)


def bundle_of(graph, tutor, algorithm="test"):
    return package(algorithm, [empty_dataset(tutor)], BaseSettings(), 0, Trained({tutor.name: graph}))


@cache
def _remembering(tracked, seed):
    tutor = TRACKED if tracked else PLAIN
    torch.manual_seed(seed)
    return bundle_of(Remembering(tutor), tutor)


def remembering(name=None, seed=0, tracked=False):
    """The bundle for a tutor called `name`; by default a new one, so that tests can share a service."""
    bundle = _remembering(tracked, seed)
    manifest, name = bundle.manifest.model_copy(deep=True), name or f"t{uuid4().hex[:8]}"
    (entry,) = manifest.tutors
    graph = bundle.files[graph_file(entry.definition.name)]
    entry.definition = Tutor.model_validate(entry.definition.model_dump() | {"name": name})
    return Bundle({MANIFEST_FILE: manifest.model_dump_json().encode(), graph_file(name): graph})
