"""Checks an ONNX graph before anything runs it, since a bundle may come from anyone.

A graph must be self-contained and have no control flow. The shape of every value must follow from the number
of rows alone, so the time and memory of a decision are bounded whatever its inputs hold.
"""

from math import prod
from secrets import randbelow

import onnx

# fmt: off
OPERATORS = {
    # Elementwise
    "Abs", "Add", "And", "Cast", "CastLike", "Ceil", "Clip", "Cos", "Div", "Equal", "Erf", "Exp", "Floor",
    "Greater", "GreaterOrEqual", "Identity", "IsInf", "IsNaN", "Less", "LessOrEqual", "Log", "Max", "Min",
    "Mod", "Mul", "Neg", "Not", "Or", "Pow", "Reciprocal", "Round", "Sign", "Sin", "Sqrt", "Sub",
    "Where", "Xor",
    # Layers
    "Elu", "Gelu", "Gemm", "LayerNormalization", "LeakyRelu", "LogSoftmax", "MatMul", "Relu", "Selu",
    "Sigmoid", "Softmax", "Softplus", "Tanh",
    # Reductions
    "ArgMax", "ArgMin", "CumSum", "ReduceL2", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin",
    "ReduceProd", "ReduceSum",
    # Shapes and indexing
    "Concat", "Constant", "ConstantOfShape", "Expand", "Flatten", "Gather", "GatherElements", "GatherND",
    "OneHot", "Pad", "Range", "Reshape", "ScatterElements", "ScatterND", "Shape", "Slice", "Split", "Squeeze",
    "Tile", "Transpose", "Unsqueeze",
}
# fmt: on
MOST_NODES = 5000
# For one decision: the values that the graph computes, its arithmetic, and the width of each output.
MOST_VALUES, MOST_OPERATIONS, WIDEST_OUTPUT = 1_000_000, 50_000_000, 10_000
BATCH_ROWS = 256


def check_graph(content: bytes) -> None:
    """Raise an exception that says why the graph is not safe to run, if it is not."""
    model = onnx.load_model_from_string(content)
    graph = model.graph
    if len(graph.node) > MOST_NODES:
        raise ValueError(f"it has over {MOST_NODES:,} nodes")
    if model.functions:
        raise ValueError("it defines functions of its own")
    for node in graph.node:
        if node.op_type not in OPERATORS or node.domain not in ("", "ai.onnx"):
            raise ValueError(f"it uses the operator {node.op_type[:100]}, which is not allowed")
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    if graph.sparse_initializer or any(attribute.HasField("sparse_tensor") for attribute in attributes):
        raise ValueError("it has sparse tensors")
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_location != onnx.TensorProto.DEFAULT or tensor.external_data:
            raise ValueError("it refers to data outside the bundle")
    # The batch size is random, so that a graph cannot be built to be cheap only at the size that is checked.
    _check_cost(model, BATCH_ROWS + randbelow(BATCH_ROWS))


def _check_cost(model: onnx.ModelProto, rows: int) -> None:
    shapes, values, operations = _infer_shapes(model, rows), 0, 0
    for node in model.graph.node:
        inputs, outputs = (
            [shapes.get(name) for name in names if name] for names in (node.input, node.output)
        )
        if None in outputs or None in inputs:
            raise ValueError(f"the size of what its {node.op_type} computes is not fixed")
        computed = sum(prod(shape or ()) for shape in outputs)
        values += computed
        operations += computed + sum(prod(shape or ()) for shape in inputs)
        if node.op_type in ("MatMul", "Gemm"):
            transposed = any(attribute.name == "transA" and attribute.i for attribute in node.attribute)
            operations += computed * (inputs[0] or [1])[0 if transposed else -1]
    if values > MOST_VALUES * rows or operations > MOST_OPERATIONS * rows:
        raise ValueError(f"a decision takes over {MOST_VALUES:,} values or {MOST_OPERATIONS:,} operations")
    for port in (*model.graph.input, *model.graph.output):
        if (shape := shapes.get(port.name)) is None or prod(shape) > WIDEST_OUTPUT * rows:
            raise ValueError(f"its {port.name[:100]} must have a fixed width of at most {WIDEST_OUTPUT:,}")


def _infer_shapes(model: onnx.ModelProto, rows: int) -> dict[str, list[int]]:
    """Return the shape of each numeric value that has a fixed one. Declared shapes are ignored."""
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    for given in model.graph.input:
        given.type.tensor_type.shape.dim[0].dim_value = rows
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True).graph
    text = onnx.TensorProto.STRING
    shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer if tensor.data_type != text}
    for value in (*graph.input, *graph.value_info, *graph.output):
        tensor = value.type.tensor_type
        sizes = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim]
        if tensor.HasField("shape") and tensor.elem_type != text and min(sizes, default=0) >= 0:
            shapes[value.name] = sizes
    return shapes
