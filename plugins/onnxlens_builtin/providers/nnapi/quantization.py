"""NNAPI's rules for QDQ units and QLinear ops, which are two spellings of one thing."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace

from onnxlens.api import OfferedNode, Operand, Quantized
from onnxlens_builtin.providers.common import shape_of, unless, values_of
from onnxlens_builtin.providers.nnapi.options import NnapiOptions

_AS_UNITS = "Add AveragePool Concat Conv Gemm MatMul Mul Reshape Resize Softmax Transpose".split()
_QLINEAR_OPERANDS = {"Add": 2, "AveragePool": 1, "Conv": 2, "MatMul": 2, "Mul": 2, "Sigmoid": 1}
_WEIGHTED = ("Conv", "Gemm", "MatMul")


def as_quantized(node: OfferedNode) -> QuantizedOp | None:
    op_type = node.op_type.removeprefix("QLinear")
    if node.op_type.startswith("QLinear") and op_type in _QLINEAR_OPERANDS:
        end = 3 * _QLINEAR_OPERANDS[op_type]
        inputs = [Quantized.read_by(node, first) for first in range(0, end, 3)]
        operands = [*(quantized.tensor for quantized in inputs), *node.inputs[end + 2 :]]
        return QuantizedOp(node, op_type, operands, inputs, Quantized.written_by(node, end))
    if not node.unit[1:]:
        return None
    sources = {dq.result: Quantized.read_by(dq) for dq in node.unit if dq.op_type == "DequantizeLinear"}
    operands = [sources[operand].tensor if operand and operand in sources else operand for operand in node.inputs]
    output = Quantized.written_by(node.unit[-1]) if node.unit[-1].op_type == "QuantizeLinear" else None
    return QuantizedOp(node, op_type, operands, [sources[o] for o in node.inputs if o and o in sources], output)


def per_tensor_uint8_failure(quantized: Quantized, what: str) -> str | None:
    if quantized.tensor.dtype != "uint8":
        return f"{what} must be quantized to uint8, not {quantized.tensor.dtype}"
    return unless(quantized.parameters, f"{what} must have one constant scale and zero point")


@dataclass(frozen=True)
class QuantizedOp:
    node: OfferedNode
    op_type: str
    operands: list[Operand | None]
    """The inputs in the places that the float op has them."""
    inputs: list[Quantized]
    output: Quantized | None

    def unsupported(self) -> str | None:
        if self.node.unit[1:]:
            return unless(self.op_type in _AS_UNITS, f"{self.op_type} is not supported as a QDQ unit")
        return unless(self.op_type != "Conv" or not self.node.domain, "only ONNX's own QLinearConv is supported")

    def as_float(self) -> OfferedNode:
        """The float op on the same tensors, for the table's row to judge."""
        twin = copy(self.node)
        twin.op_type, twin.domain = self.op_type, ""
        twin.inputs = [replace(self.inputs[0].tensor, dtype="float32"), *self.operands[1:]]
        if self.node.op_type != self.op_type:
            twin.version = max(twin.version, 7)  # a QLinear op's version says nothing of the float op's
        return twin

    def failure(self, options: NnapiOptions) -> str | None:
        return next(filter(None, self._failures(options)), None)

    def _failures(self, options: NnapiOptions) -> Iterator[str | None]:
        weighted = self.op_type in _WEIGHTED
        for quantized in self.inputs[:1] if weighted else self.inputs:
            yield per_tensor_uint8_failure(quantized, "the input")
        if self.output:
            yield per_tensor_uint8_failure(self.output, "the output")
        if weighted:
            yield self._weight_failure(self.inputs[1], options)
            yield unless(all(bias and bias.constant for bias in self.operands[2:]), "the bias must be constant")
        if self.op_type == "MatMul":
            yield unless(len(shape_of(self.operands[0])) == 2, "quantized operands must have rank 2")
        output = self.output and self.output.parameters
        if self.op_type == "AveragePool" or (self.op_type == "Concat" and options.api_level < 29):
            shared = all(quantized.parameters == output for quantized in self.inputs)
            yield unless(shared, "inputs and output must share one scale and zero point")
        if self.op_type in ("Sigmoid", "Softmax"):
            yield unless(output == (1 / 256, 0), "the output must have scale 1/256 and zero point 0")

    def _weight_failure(self, weight: Quantized, options: NnapiOptions) -> str | None:
        if weight.tensor.dtype != "int8":
            return per_tensor_uint8_failure(weight, "the weight")
        if not all(operand.constant for operand in (weight.scale, weight.zero_point) if operand):
            return "the weight's scale and zero point must be constant"
        if any(values_of(weight.zero_point)):
            return "an int8 weight must have zero point 0"
        scales = shape_of(weight.scale)
        if set(scales) <= {1}:
            return None
        if self.op_type == "MatMul" or scales != shape_of(weight.tensor)[:1]:
            return "per-channel scales are supported only along the first axis of a Conv's or a Gemm's weight"
        return unless(options.api_level >= 29, "per-channel scales need api_level 29 or more")
