"""Fused attention: QKᵀ and PV for every query head and every key, with no discount for a causal mask."""

from onnxlens.api import Dim, NodeView, product
from onnxlens_builtin.op_tables import microsoft


def _scores_and_mix(queries: Dim, outputs: Dim, keys: Dim) -> Dim:
    """Each element of Q meets every key, and each element of the output mixes every value."""
    return product((queries + outputs, keys))


def _cached(node: NodeView, past: int, axis: int, filled: int | None = None) -> Dim:
    """How many keys a cache holds. One that is a buffer is told by another input how far it is filled."""
    if filled is not None and node.has_input(filled):
        return node.sizes(filled)[0]
    return node.shape(past)[axis] if node.has_input(past) else 0


def attention_macs(node: NodeView) -> Dim:
    keys = node.shape(1)[-2] + _cached(node, past=4, axis=2)
    return _scores_and_mix(product(node.shape(0)), product(node.output_shape()), keys)


def projecting_attention_macs(node: NodeView) -> Dim:
    """The Q, K and V projections as well, which this op holds in one weight."""
    (batch, length, _), weight, output = node.shape(0), node.shape(1), node.output_shape()
    past = _cached(node, 8, 3) if node.op_type == "QAttention" else _cached(node, 4, 3, filled=6)
    query_width = node.attr("qkv_hidden_sizes", [output[-1]])[0]
    attention = _scores_and_mix(batch * length * query_width, product(output), length + past)
    return product((batch, length, *weight)) + attention


def multi_head_attention_macs(node: NodeView) -> Dim:
    query, outputs = node.shape(0), product(node.output_shape())
    key = node.shape(1) if node.has_input(1) else query
    keys = key[2 if len(key) == 4 else 1] + _cached(node, past=6, axis=2, filled=8)
    return _scores_and_mix(outputs if len(query) == 5 else product(query), outputs, keys)


def group_query_attention_macs(node: NodeView) -> Dim:
    """A sliding window is a mask like any other, and earns no discount."""
    total, outputs = node.elements(6)[0], product(node.output_shape())
    if total is None:
        total = node.shape(0)[1] + _cached(node, past=3, axis=2)
    return _scores_and_mix(outputs, outputs, total)


COUNTERS = {
    "Attention": attention_macs,
    microsoft("Attention QAttention"): projecting_attention_macs,
    microsoft("GroupQueryAttention"): group_query_attention_macs,
    microsoft("MultiHeadAttention"): multi_head_attention_macs,
}
