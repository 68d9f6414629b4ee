"""QDQ units: DequantizeLinear inputs, an op and its QuantizeLinear, which ONNX Runtime treats as one.

This is the runtime's rule and no provider's, so every checker can share it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxlens.model.dtypes import is_float
from onnxlens.providers.offer import OfferedNode, Operand

_MOVING = "Expand Flatten Gather GatherElements MaxPool Reshape Resize Squeeze Tile Transpose Unsqueeze".split()
_UNARY = """
    Abs Asin Atan AveragePool Ceil Cos DepthToSpace Elu Exp Floor Gelu GlobalAveragePool GlobalMaxPool
    HardSigmoid HardSwish LRN LeakyRelu Log LogSoftmax LpNormalization Neg ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum Relu Round Sigmoid Sign Sin Slice Softmax SpaceToDepth Sqrt Tanh
""".split()
_VARIADIC = "Add Concat Div GridSample Max Min Mul PRelu Pow Sub".split()
_WEIGHTED = "Conv ConvTranspose Gemm MatMul".split()
# These form units too. Their finer conditions are not known, so being wrapped is taken to be enough.
_OTHERS = """
    ArgMax ArgMin BatchNormalization Clip CumSum Einsum Equal Greater GreaterOrEqual InstanceNormalization
    LayerNormalization Less LessOrEqual Pad RMSNormalization Reciprocal ScatterElements Split TopK Where
""".split()
_CENTRAL = frozenset([*_MOVING, *_UNARY, *_VARIADIC, *_WEIGHTED, *_OTHERS])


class Quantized(NamedTuple):
    """An integer tensor with its scale and zero point."""

    tensor: Operand
    scale: Operand | None
    zero_point: Operand | None

    @classmethod
    def read_by(cls, node: OfferedNode, first: int = 0) -> Quantized:
        """Three inputs of a node in a row. By default, what a DequantizeLinear reads."""
        return cls(node.input(first) or Operand(""), node.input(first + 1), node.input(first + 2))

    @classmethod
    def written_by(cls, node: OfferedNode, scale: int = 1) -> Quantized:
        """A node's output, with two of its inputs. By default, what a QuantizeLinear writes."""
        return cls(node.result, node.input(scale), node.input(scale + 1))

    @property
    def parameters(self) -> tuple[Any, Any] | None:
        """The scale and zero point, if each is one constant value."""
        given = [operand for operand in (self.scale, self.zero_point) if operand]
        if not self.scale or not all(o.constant and len(o.values or ()) == 1 for o in given):
            return None
        return _scalar(self.scale, None), _scalar(self.zero_point, 0)


def qdq_units(nodes: Sequence[OfferedNode], options: object = None) -> Iterator[list[OfferedNode]]:
    """For an EpChecker's `units`: an op, its DequantizeLinear nodes, a redundant activation, its QuantizeLinear."""
    for node in nodes:
        if node.op_type not in _CENTRAL or not (before := _dequantizers(node)):
            continue
        after = _quantizers(node)
        private = all(set(dq.result.consumers) == {node} and not dq.result.graph_output for dq in before)
        if private and after is not None and _suits_its_class(node, before, after):
            yield [node, *dict.fromkeys(before), *after]


def _dequantizers(node: OfferedNode) -> list[OfferedNode]:
    producers = (operand.producer for operand in node.inputs if operand and operand.depth == node.depth)
    return [producer for producer in producers if producer and producer.op_type == "DequantizeLinear"]


def _only_consumer(operand: Operand) -> OfferedNode | None:
    return operand.consumers[0] if len(operand.consumers) == 1 and not operand.graph_output else None


def _quantizers(node: OfferedNode) -> list[OfferedNode] | None:
    found = []
    for output in (output for output in node.outputs if output and is_float(output.dtype)):
        reader = _only_consumer(output)
        if reader and reader.op_type in ("Relu", "Clip") and node.op_type not in _MOVING:
            quantizer = _only_consumer(reader.result)
            if quantizer and quantizer.op_type == "QuantizeLinear" and _is_redundant(reader, quantizer):
                found.append(reader)
                reader = quantizer
        if not (reader and reader.op_type == "QuantizeLinear"):
            unquantized = all(consumer.op_type != "QuantizeLinear" for consumer in output.consumers)
            return [] if node.op_type == "Gemm" and unquantized else None
        found.append(reader)
    return found if found or node.op_type in _OTHERS else None


def _is_redundant(activation: OfferedNode, quantizer: OfferedNode) -> bool:
    parameters = Quantized.written_by(quantizer).parameters
    dtype = quantizer.result.dtype
    if not parameters or dtype not in ("int8", "uint8", "int16", "uint16") or parameters[0] <= 0:
        return False
    scale, zero_point = parameters
    limits = np.iinfo(dtype)
    if activation.op_type == "Relu":
        return bool(zero_point == limits.min)
    low = _scalar(activation.input(1), activation.attr("min", -np.inf)) / scale + zero_point
    high = _scalar(activation.input(2), activation.attr("max", np.inf)) / scale + zero_point
    known = all(bound.constant for bound in activation.inputs[1:] if bound)
    return bool(known and np.rint(low) <= limits.min and np.rint(high) >= limits.max)


def _scalar(operand: Operand | None, default: Any) -> Any:
    return operand.values[0] if operand and operand.values else default


def _suits_its_class(node: OfferedNode, before: Sequence[OfferedNode], after: Sequence[OfferedNode]) -> bool:
    if node.op_type in _OTHERS:
        return True
    inputs = [Quantized.read_by(dq) for dq in before]
    types = [q.tensor.dtype for q in inputs]
    output = Quantized.written_by(after[-1]) if after else None
    if output and output.tensor.dtype != types[0]:
        return False
    if node.op_type in _MOVING:
        same = output and inputs[0].parameters and output.parameters == inputs[0].parameters
        return bool(len(inputs) == 1 and same and (node.op_type != "MaxPool" or node.version == 12))
    if node.op_type in _UNARY:
        return len(inputs) == 1
    if len(inputs) != sum(map(bool, node.inputs)):
        return False
    if node.op_type in _VARIADIC:
        return len(set(types)) == 1
    biased = len(types) < 3 or (types[2] == "int32" and node.attr("beta", 1) == 1)
    return biased and (types[0] != "int8" or types[1] == "int8")
