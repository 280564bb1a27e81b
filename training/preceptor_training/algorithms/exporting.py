"""Exports a trained module as an ONNX graph, with the action mask and exploration inside it."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from preceptor.core.policy import PolicyOutput
from preceptor.core.runtime import INPUTS, OUTPUTS, STATE_INPUTS
from preceptor.core.tutor import Tutor
from preceptor_training.algorithms.policy_module import MASKED_LOGIT, PolicyModule, masked_log_softmax


class MaskedPolicy(nn.Module):
    """Turns a module's logits into probabilities: a masked softmax, mixed with a uniform draw."""

    def __init__(self, module: PolicyModule, exploration: float) -> None:
        super().__init__()
        self.policy = module
        self.exploration = exploration

    def forward(
        self,
        features: Tensor,
        memory: Tensor,
        action: Tensor,
        chooser: Tensor,
        level: Tensor,
        allowed: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        outputs = self.policy(features, memory, action, chooser, level, allowed)
        logits, after, clusters = (output.float() for output in outputs)
        # The floor keeps an allowed action above the masked ones, however low its logit.
        preferred = masked_log_softmax(logits.clamp(min=MASKED_LOGIT / 1000), allowed).exp()
        uniform = allowed.float() / allowed.float().sum(dim=1, keepdim=True)
        return torch.lerp(preferred, uniform, self.exploration), after.clone(), clusters.clone()


class TorchPolicy:
    """A module as a `Policy`. It gives what its bundle would, without the seconds that an export takes."""

    version = "unexported"

    def __init__(self, module: PolicyModule, exploration: float = 0.0) -> None:
        self.memory_size, self._masked = module.memory_size, MaskedPolicy(module, exploration).eval()

    def step(
        self,
        states: np.ndarray,
        inputs: np.ndarray,
        level: np.ndarray,
        allowed: np.ndarray,
        problem: np.ndarray | None = None,
    ) -> PolicyOutput:
        given = (inputs, *(states[name] for name in STATE_INPUTS), level, allowed)
        with torch.no_grad():
            probabilities, memory, clusters = self._masked(*(torch.from_numpy(x.copy()) for x in given))
        return PolicyOutput(probabilities.double().numpy(), memory.numpy(), clusters.numpy(), level, allowed)


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"), ExitStack() as restore:
        for logger in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir")):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


def to_onnx(module: PolicyModule, tutor: Tutor, exploration: float) -> bytes:
    # An example of one row would fix the batch size at one.
    example = (
        torch.zeros(2, len(tutor.inputs)),
        torch.zeros(2, module.memory_size),
        *(torch.zeros(2, dtype=torch.int64) for _ in range(3)),
        torch.ones(2, len(tutor.action_names), dtype=torch.bool),
    )
    with _quiet_exporter(), torch.no_grad():
        program = torch.onnx.export(
            MaskedPolicy(module, exploration).eval(),
            example,
            input_names=INPUTS,
            output_names=OUTPUTS,
            dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}] * len(INPUTS),
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter notes source paths on each node; a bundle is shared, and is named by its content.
    for part in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.input):
        del part.metadata_props[:]
    return model.SerializeToString()
