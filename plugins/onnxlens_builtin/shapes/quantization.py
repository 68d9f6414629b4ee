"""Ops that change a tensor's precision, and the quantized twins of elementwise ops."""

from __future__ import annotations

from onnxlens.api import NodeView, Tensor, dtype_name
from onnxlens_builtin.op_tables import microsoft
from onnxlens_builtin.shapes.common import Rules, like_input, with_axis
from onnxlens_builtin.shapes.layout import joined


def quantize(node: NodeView) -> Tensor:
    dtype = node.dtype(2) if node.has_input(2) else dtype_name(node.attr("output_dtype", 0)) or "uint8"
    return Tensor(dtype, node.shape(0))


def dequantize(node: NodeView) -> Tensor:
    return Tensor(dtype_name(node.attr("output_dtype", 0)) or node.dtype(1), node.shape(0))


def dynamic_quantize(node: NodeView) -> list[Tensor]:
    return [Tensor("uint8", node.shape(0)), Tensor("float32", ()), Tensor("uint8", ())]


def gather_block_quantized(node: NodeView) -> Tensor:
    table = list(node.shape(0))
    if node.dtype(0) == "uint8":  # several elements to a byte, along the last axis
        table[-1] *= 8 // node.attr("bits", 4)
    return Tensor(node.dtype(2), with_axis(table, node.attr("gather_axis", 0), *node.shape(1)))


def qlinear_concat(node: NodeView) -> Tensor:
    shapes = [node.shape(index) for index in range(2, len(node.inputs), 3)]
    return Tensor(node.dtype(1), joined(node, shapes, node.attr("axis")))


def _broadcast(node: NodeView, *operands: int) -> Tensor:
    return Tensor(node.dtype(operands[-1]), node.broadcast(*map(node.shape, operands)))


def unpack(node: NodeView) -> Tensor:
    return Tensor("uint8", with_axis(node.shape(0), node.attr("axis", -1), node.sizes(1)[0]))


RULES: Rules = {
    "Unpack": unpack,
    "DequantizeLinear" + microsoft("DequantizeLinear"): dequantize,
    "DynamicQuantizeLinear": dynamic_quantize,
    "QuantizeLinear" + microsoft("QuantizeLinear"): quantize,
    microsoft("GatherBlockQuantized"): gather_block_quantized,
    microsoft("QLinearAdd QLinearMul"): lambda node: _broadcast(node, 0, 3),
    microsoft("QLinearConcat"): qlinear_concat,
    microsoft("QLinearLeakyRelu QLinearSigmoid QLinearSoftmax"): like_input,
    microsoft("QLinearWhere"): lambda node: _broadcast(node, 0, 1, 4),
}
