"""Runs a bundle's ONNX graph. Every algorithm's graph has the same inputs and outputs."""

import os

# onnxruntime reads this when first imported. A process that holds student data must send no telemetry.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

from preceptor.core.bundle import Bundle, graph_file
from preceptor.core.columns import LARGEST_NUMBER, PROBLEM, STEP, STUDENT
from preceptor.core.errors import InvalidInput
from preceptor.core.fold import advance, initial_states
from preceptor.core.graphs import check_graph
from preceptor.core.policy import PolicyOutput
from preceptor.core.tutor import Tutor

INPUTS = ("features", "memory", "previous_action", "previous_chooser", "level", "allowed")
OUTPUTS = ("probabilities", "next_memory", "clusters")
STATE_INPUTS = ("memory", "last_action", "last_chooser")  # the fields of a state that a graph is given


class BundlePolicy:
    """A bundle's policy for one tutor. It picks its inputs by name from `Tutor.inputs`."""

    def __init__(self, bundle: Bundle, tutor: Tutor) -> None:
        entry = bundle.entry(tutor.name)
        tutor.check_provides(entry.definition, bundle.source)
        self.tutor = tutor
        self.version = bundle.version
        self.profile = entry.profile
        self.features = entry.definition.features
        # The pretest is always the last input, so index -1 stays right when the tutor gains features.
        places = {name: place for place, name in enumerate(tutor.features)} | {"pretest": -1}
        self.columns = np.array([places[name] for name in bundle.inputs(tutor.name)], dtype=int)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        options.add_session_config_entry("session.load_model_format", "ONNX")  # the format that is checked
        try:
            check_graph(graph := bundle.files[graph_file(tutor.name)])
            self._session = onnxruntime.InferenceSession(graph, options)
            self.memory_size = int(self._session.get_inputs()[INPUTS.index("memory")].shape[1])
            self._probe()
        except Exception as error:  # the ONNX libraries' errors share no other base
            raise InvalidInput(f"{bundle.source} has an unusable graph for {tutor.name}: {error}") from None

    def step(
        self,
        states: np.ndarray,
        inputs: np.ndarray,
        level: np.ndarray,
        allowed: np.ndarray,
        problem: np.ndarray | None = None,
    ) -> PolicyOutput:
        features = inputs.astype(np.float32, copy=False).take(self.columns, axis=1)
        given = (features, *(np.ascontiguousarray(states[name]) for name in STATE_INPUTS), level, allowed)
        probabilities, memory, clusters = self._session.run(OUTPUTS, dict(zip(INPUTS, given, strict=True)))
        probabilities = probabilities.astype(np.float64)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return PolicyOutput(probabilities, memory, clusters, level, allowed)

    def _probe(self) -> None:
        """Run a few decisions on extreme features, so that a broken graph is refused before it is served."""
        values = np.array([np.nan, 0, 1, -1, LARGEST_NUMBER, -LARGEST_NUMBER])
        inputs = np.repeat(values[:, None], len(self.tutor.inputs), axis=1)
        states = initial_states(self, len(values))
        for number in (PROBLEM, STEP if self.tutor.step_actions else PROBLEM, PROBLEM):
            level = np.full(len(values), number)
            allowed = self.tutor.permitted_actions(level)
            with np.errstate(invalid="ignore", divide="ignore"):
                output = self.step(states, inputs, level, allowed)
            probabilities, memory, clusters = output[:3]
            if not all(np.isfinite(part).all() for part in (probabilities, memory, clusters)):
                raise ValueError("it gives numbers that are not finite")
            if (probabilities < 0).any() or probabilities[~allowed].any():
                raise ValueError("it does not give probabilities over the allowed actions")
            if memory.shape != states["memory"].shape:
                raise ValueError("its next memory has another shape than its memory")
            states = advance(states, output, probabilities.argmax(axis=1), np.full(len(values), STUDENT))
