"""Runs a bundle's graph. Every algorithm has the same signature, so nothing here knows one."""

import os

# onnxruntime reads this when first imported. A service that holds student data calls no one.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

from preceptor.core.bundle import Bundle, graph_file
from preceptor.core.columns import LARGEST_NUMBER, NONE, PROBLEM, STEP, STUDENT
from preceptor.core.errors import InvalidInput
from preceptor.core.graphs import check_graph
from preceptor.core.tutor import Tutor

INPUTS = ("features", "memory", "previous_action", "previous_chooser", "level", "allowed")
OUTPUTS = ("probabilities", "next_memory", "clusters")


class Policy:
    """A bundle's policy for one tutor. It picks its inputs by name from `Tutor.inputs`."""

    def __init__(self, bundle: Bundle, tutor: Tutor) -> None:
        entry = bundle.entry(tutor.name)
        tutor.check_provides(entry.definition, bundle.source)
        self.tutor = tutor
        self.version = bundle.version
        self.profile = entry.profile
        self.features = entry.definition.features
        # Counted from the end, the pretest keeps its place when the tutor gains features.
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

    def run(
        self,
        inputs: np.ndarray,
        memory: np.ndarray,
        previous_action: np.ndarray,
        previous_chooser: np.ndarray,
        level: np.ndarray,
        allowed: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Probabilities, next memory and cluster weights, a row for each student."""
        chosen = inputs.astype(np.float32, copy=False).take(self.columns, axis=1)
        given = (chosen, memory, previous_action, previous_chooser, level, allowed)
        probabilities, memory, clusters = self._session.run(OUTPUTS, dict(zip(INPUTS, given, strict=True)))
        probabilities = probabilities.astype(np.float64)
        return probabilities / probabilities.sum(axis=1, keepdims=True), memory, clusters

    def _probe(self) -> None:
        """Play a few decisions on extreme features, so that a broken graph never meets a student."""
        values = np.array([np.nan, 0, 1, -1, LARGEST_NUMBER, -LARGEST_NUMBER])
        features = np.repeat(values[:, None], len(self.tutor.inputs), axis=1)
        memory = np.zeros((len(values), self.memory_size), dtype=np.float32)
        action = chooser = unknown = np.full(len(values), NONE)
        for number in (PROBLEM, STEP if self.tutor.step_actions else PROBLEM, PROBLEM):
            level = np.full(len(values), number)
            allowed = self.tutor.open_actions(level, unknown)
            with np.errstate(invalid="ignore", divide="ignore"):
                probabilities, after, clusters = self.run(features, memory, action, chooser, level, allowed)
            if not all(np.isfinite(output).all() for output in (probabilities, after, clusters)):
                raise ValueError("it gives numbers that are not finite")
            if (probabilities < 0).any() or probabilities[~allowed].any() or after.shape != memory.shape:
                raise ValueError("it does not give probabilities over the allowed actions")
            memory, action, chooser = after, probabilities.argmax(axis=1), np.full(len(values), STUDENT)
