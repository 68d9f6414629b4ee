"""Stored inputs whose type and shape mislead about how many parameters they hold.

By default a tensor counts by element, unless it has a type of indices: bool, or 32 or 64-bit integers.
"""

from collections.abc import Callable, Mapping

from onnxlens.api import Dim, NodeView, product
from onnxlens_builtin.counters.experts import experts_parameters
from onnxlens_builtin.op_tables import NHWC, in_domain, microsoft

Parameters = Callable[[NodeView], Mapping[int, Dim]]


def _whatever_the_type(*indices: int) -> Parameters:
    """Quantized biases are int32, and are parameters all the same."""
    return lambda node: {i: product(node.shape(i)) for i in indices if node.has_input(i) and node.input(i).weight}


def packed_matrix(node: NodeView) -> Mapping[int, Dim]:
    """K × N weights, however many share a byte or pad the last block. Zero points are packed too."""
    counts = {1: node.attr("K") * node.attr("N")}
    return {**counts, 3: product(node.shape(2))} if node.has_input(3) else counts


def packed_table(node: NodeView) -> Mapping[int, Dim]:
    per_element = 8 // node.attr("bits", 4) if node.dtype(0) == "uint8" else 1
    return {0: per_element * product(node.shape(0)), 3: product(node.shape(2))}


PARAMETERS: dict[str, Parameters] = {
    "DequantizeLinear" + microsoft("DequantizeLinear"): _whatever_the_type(0),
    "DequantizePacked Unpack": lambda node: {0: product(node.output_shape())},
    microsoft("QMoE"): experts_parameters,
    "Gemm MatMul": _whatever_the_type(0, 1, 2),
    "QLinearConv" + microsoft("QLinearConv") + in_domain(NHWC, "QLinearConv"): _whatever_the_type(8),
    "Resize Upsample": lambda _: {1: 0, 2: 0},
    microsoft("GatherBlockQuantized"): packed_table,
    microsoft("MatMulBnb4 MatMulNBits"): packed_matrix,
    microsoft("QGemm"): _whatever_the_type(6),
}
