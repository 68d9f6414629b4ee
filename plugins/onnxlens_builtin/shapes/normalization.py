"""Normalisations, with the statistics and sums that some also return."""

from __future__ import annotations

from onnxlens.api import NodeView, Tensor, dtype_name
from onnxlens_builtin.op_tables import NHWC, in_domain, microsoft
from onnxlens_builtin.shapes.common import Rules, axis_in, like_input


def batch_normalization(node: NodeView) -> list[Tensor]:
    return [like_input(node), *[like_input(node, 3)] * 4]


def _statistic(node: NodeView) -> Tensor:
    shape = node.shape(0)
    axis = axis_in(node.attr("axis", -1), len(shape))
    return Tensor(dtype_name(node.attr("stash_type", 1)), (*shape[:axis], *[1] * (len(shape) - axis)))


def layer_normalization(node: NodeView) -> list[Tensor]:
    return [like_input(node), _statistic(node), _statistic(node)]


def skip_layer_normalization(node: NodeView) -> list[Tensor]:
    return [*layer_normalization(node), like_input(node)]


def embed_layer_normalization(node: NodeView) -> list[Tensor]:
    batch, length = node.shape(0)
    if not node.has_input(8):  # without position ids, the table is read from its start
        node.require_at_least(node.shape(3)[0], length)
    dtype = "float32" if node.op_type.startswith("Q") else node.dtype(2)
    embedded = Tensor(dtype, (batch, length, node.shape(2)[1]))
    return [embedded, Tensor("int32", (batch,)), embedded]


RULES: Rules = {
    in_domain(NHWC, "InstanceNormalization LRN"): like_input,
    "BatchNormalization" + in_domain(NHWC, "BatchNormalization"): batch_normalization,
    "GroupNormalization InstanceNormalization LRN LpNormalization MeanVarianceNormalization": like_input,
    "LayerNormalization SimplifiedLayerNormalization": layer_normalization,
    "RMSNormalization": lambda node: Tensor(node.dtype(1), node.shape(0)),
    microsoft("EmbedLayerNormalization QEmbedLayerNormalization"): embed_layer_normalization,
    microsoft("GroupNorm SkipGroupNorm"): lambda node: [like_input(node)] * 2,
    microsoft("SkipLayerNormalization SkipSimplifiedLayerNormalization"): skip_layer_normalization,
}
