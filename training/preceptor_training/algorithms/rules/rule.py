"""A fixed rule as lists of preferred actions. Its ONNX graph is written directly, so it needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from preceptor.core.columns import PROBLEM
from preceptor.core.tutor import Tutor

Preferences = tuple[str | None, ...]  # the best action first

GRAPH = """
<ir_version: 10, opset_import: ["" : 18]>
rule (
    float[N, {inputs}] features, float[N, 1] memory, int64[N] previous_action, int64[N] previous_chooser,
    int64[N] level, bool[N, {actions}] allowed
) => (float[N, {actions}] probabilities, float[N, 1] next_memory, float[N, 1] clusters)
<int64[1] across = {{1}}, int64 one = {{1}}, float masked = {{-1}}>
{{
    is_problem = Equal(level, problem_level)
    counted = Cast<to = 1>(is_problem)
    increment = Unsqueeze(counted, across)
    next_memory = Add(memory, increment)

    reached = GreaterOrEqual(memory, stage_starts)
    reached_count = Cast<to = 7>(reached)
    stages = ReduceSum<keepdims = 0>(reached_count, across)
    stage = Sub(stages, one)
    stage_ranks = Gather(problem_ranks, stage)
    next_ranks = Gather(step_ranks, previous_action)
    by_stage = Unsqueeze(is_problem, across)
    ranks = Where(by_stage, stage_ranks, next_ranks)

    open_ranks = Where(allowed, ranks, masked)
    top = ReduceMax(open_ranks, across)
    is_best = Equal(open_ranks, top)
    best = Cast<to = 1>(is_best)
    best_count = ReduceSum(best, across)
    open = Cast<to = 1>(allowed)
    open_count = ReduceSum(open, across)
    greedy_share = Div(exploitation, best_count)
    uniform_share = Div(exploration, open_count)
    greedy = Mul(best, greedy_share)
    uniform = Mul(open, uniform_share)
    probabilities = Add(greedy, uniform)
    clusters = Div(open_count, open_count)
}}
"""


@dataclass(frozen=True)
class Rule:
    """A policy that takes the first allowed action of a list, or draws uniformly if the list has none.

    A problem's list depends on how many problems came before, which is the rule's memory. A step's list
    depends on the previous action.
    """

    stages: Sequence[tuple[int, Preferences]] = ((0, ()),)  # each with the count of problems that starts it
    steps: Preferences = ()
    alternate: bool = False  # whether a step's list is reversed just after its first action

    def to_onnx(self, tutor: Tutor, exploration: float) -> bytes:
        names = tutor.action_names

        def ranks(order: Preferences) -> list[int]:
            return [len(order) - order.index(name) if name in order else 0 for name in names]

        # The last row is for an episode's start, where the previous action is -1.
        reverses = [self.alternate and previous == self.steps[0] for previous in names] + [False]
        constants = {
            "stage_starts": [start for start, _ in self.stages],
            "problem_ranks": [ranks(order) for _, order in self.stages],
            "step_ranks": [ranks(self.steps[::-1] if reverse else self.steps) for reverse in reverses],
            "exploration": exploration,
            "exploitation": 1 - exploration,
        }
        arrays = {name: np.array(values, np.float32) for name, values in constants.items()}
        model = onnx.parser.parse_model(GRAPH.format(inputs=len(tutor.inputs), actions=len(names)))
        for name, array in (arrays | {"problem_level": np.array(PROBLEM, np.int64)}).items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return model.SerializeToString()
