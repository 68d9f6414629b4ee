"""What ONNX Runtime's layout pass does to shape arithmetic, for a provider that runs some ops channels-last.

The pass wraps those ops in Transposes, and pushes the Transposes on as far as they go. A Shape that one reaches
reads the axes in their new order, so a Gather is added to put them back. The Transposes are not simulated.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from copy import copy
from dataclasses import replace

from onnxlens.providers.offer import OfferedNode, Operand
from onnxlens.shapes.schemas import schema_facts

_PASSED_THROUGH = frozenset(
    """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh Cast Ceil Celu Clip Cos Cosh DequantizeLinear Div Elu Equal Erf Exp
    Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish Identity LeakyRelu Less LessOrEqual Log LogSoftmax Max
    Mean Min Mod Mul Neg Not Or PRelu Pad Pow QuantizeLinear Reciprocal ReduceMax ReduceMean ReduceMin ReduceSum Relu
    Resize Round Selu Sigmoid Sign Sin Sinh Slice Softmax Softplus Softsign Split Sqrt Sub Sum Tan Tanh Tile Where Xor
    """.split()
)


def with_gathers(nodes: Sequence[OfferedNode], channels_last: Collection[OfferedNode]) -> Iterator[OfferedNode]:
    """The nodes, and after each Shape of a channels-last value the Gather that the pass adds."""
    moved: set[Operand | None] = set()
    for node in nodes:
        yield node
        if node.op_type == "Shape" and node.data in moved:
            yield _gather_after(node)
        elif (node in channels_last and (node.data.rank or 0) > 2) or _passes_on(node, moved):
            moved.update(filter(None, node.outputs))


def _passes_on(node: OfferedNode, moved: Collection[Operand | None]) -> bool:
    reached = [operand for operand in node.inputs if operand in moved]
    if node.op_type == "Concat":  # only where that saves Transposes
        return 2 * len(reached) > len(node.inputs)
    return node.op_type in _PASSED_THROUGH and any(o and o.rank == node.result.rank for o in reached)


def _gather_after(shape: OfferedNode) -> OfferedNode:
    gather = copy(shape)
    result = shape.result
    gather.name = f"{shape.name} (reordered)"
    gather.op_type = "Gather"
    gather.unit = (gather,)
    gather.version, _ = schema_facts("", "Gather", shape.opsets[""])
    unordered = replace(result, graph_output=False, consumers=[gather])
    order = Operand(f"{result.name} order", "int64", result.shape, stored=True, constant=True, depth=shape.depth)
    gather.inputs, gather.reads = [unordered, order], [unordered, order]
    result.producer = gather
    shape.outputs = [unordered]
    return gather
