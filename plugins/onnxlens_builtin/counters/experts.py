"""Mixtures of experts in one op. Weights are [experts, rows, columns], and QMoE packs them along the last axis."""

from collections.abc import Mapping

from onnxlens.api import Dim, NodeView, floor_div, product
from onnxlens_builtin.op_tables import microsoft

_WEIGHTS = {"MoE": (2, 4, 6), "QMoE": (2, 5, 8)}
_ZERO_POINTS = {11: 3, 12: 6, 13: 9}  # each has as many elements as these scales


def _matrices(node: NodeView) -> dict[int, Dim]:
    """By input, the logical elements of all experts' matrices."""
    counts = {}
    for number, index in enumerate(_WEIGHTS[node.op_type], 1):
        if node.has_input(index):
            bits = node.attr(f"fc{number}_expert_weight_bits", 0) or node.attr("expert_weight_bits", 4)
            is_packed = node.op_type == "QMoE" and node.dtype(index) == "uint8"
            counts[index] = floor_div(product(node.shape(index)) * 8, bits) if is_packed else product(node.shape(index))
    return counts


def experts_macs(node: NodeView) -> Dim:
    """Each token goes through the matrices of the k experts that it chooses."""
    one_expert = floor_div(sum(_matrices(node).values()), node.shape(2)[0])
    return product((*node.shape(0)[:-1], node.attr("k", 1), one_expert))


def experts_parameters(node: NodeView) -> Mapping[int, Dim]:
    """Packed matrices and zero points count by logical element."""
    zero_points = {
        index: product(node.shape(scales)) for index, scales in _ZERO_POINTS.items() if node.has_input(index)
    }
    return _matrices(node) | zero_points


COUNTERS = {microsoft("MoE QMoE"): experts_macs}
