"""Fused attention: QKᵀ and PV for every query head and every key, with no discount for a causal mask."""

import numpy as np

from onnxlens.api import Array, Dim, NodeView, floor_div, minimum, product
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
    batch, length, _ = node.shape(0)
    weight = node.shape(1)
    output = node.output_shape()
    past = _cached(node, 8, 3) if node.op_type == "QAttention" else _cached(node, 4, 3, filled=6)
    query_width = node.attr("qkv_hidden_sizes", [output[-1]])[0]
    attention = _scores_and_mix(batch * length * query_width, product(output), length + past)
    return product((batch, length, *weight)) + attention


def multi_head_attention_macs(node: NodeView) -> Dim:
    query = node.shape(0)
    outputs = product(node.output_shape())
    key = node.shape(1) if node.has_input(1) else query
    keys = key[2 if len(key) == 4 else 1] + _cached(node, past=6, axis=2, filled=8)
    return _scores_and_mix(outputs if len(query) == 5 else product(query), outputs, keys)


def group_query_attention_macs(node: NodeView) -> Dim:
    """A sliding window is a mask like any other, and earns no discount. A sliding cache holds fewer keys."""
    keys = node.elements(6)[0]
    outputs = product(node.output_shape())
    if node.attr("sliding_window_cache", 0):
        keys = minimum(node.sizes(6)[0], node.shape(3)[2])
    elif keys is None:
        keys = node.shape(1 if node.has_input(1) else 0)[1] + _cached(node, past=3, axis=2)
    return _scores_and_mix(outputs, outputs, keys)


def sparse_attention_macs(node: NodeView) -> Dim:
    """The block layout is a mask too."""
    outputs = product(node.output_shape())
    return _scores_and_mix(outputs, outputs, node.sizes(7)[0])


def decoder_masked_keys(node: NodeView) -> Dim:
    """Cross attention is given its keys whole. Self attention has those in its buffer, and the new one."""
    is_cross = node.has_input(1) and len(node.shape(1)) == 4
    return node.shape(1)[2] if is_cross else node.sizes(7)[0] + node.shape(0)[1]


def decoder_masked_attention_macs(node: NodeView) -> Dim:
    """Without a key, the first input holds more than the queries."""
    outputs = product(node.output_shape())
    queries = product(node.shape(0)) if node.has_input(1) else outputs
    return _scores_and_mix(queries, outputs, decoder_masked_keys(node))


def _pairs(node: NodeView, starts: int, pasts: int | None = None) -> Dim:
    """How many queries meet how many keys, over sequences that are packed end to end."""
    ends = node.contents(starts)
    past = 0 if pasts is None else node.contents(pasts)
    if ends is not None and past is not None:
        lengths: Array = np.diff(ends).astype(np.int64)
        return int((lengths * (lengths + past)).sum())
    tokens = node.shape(0)[0]
    if pasts is None and node.shape(starts) == (2,):
        return product((tokens, tokens))
    return node.new_size(product((tokens, tokens)) if pasts is None else None)


def packed_attention_macs(node: NodeView) -> Dim:
    """The projections, and attention within each sequence."""
    tokens, value_width = node.output_shape()
    query_width = node.attr("qkv_hidden_sizes", [value_width])[0]
    return product((tokens, *node.shape(1))) + _scores_and_mix(query_width, value_width, _pairs(node, 4))


def packed_multi_head_attention_macs(node: NodeView) -> Dim:
    """Attention within each sequence."""
    query = node.shape(0)
    value_width = node.output_shape()[1]
    return _scores_and_mix(value_width if len(query) == 4 else query[1], value_width, _pairs(node, 5))


def paged_attention_macs(node: NodeView) -> Dim:
    """Each sequence's new tokens meet those and its cached ones."""
    width = node.output_shape()[1]
    return _scores_and_mix(width, width, _pairs(node, 5, pasts=6))


def linear_attention_macs(node: NodeView) -> Dim:
    """For each token, the state takes k ⊗ v and is read by each query. A delta rule also reads it by k."""
    batch, length, width = node.shape(0)
    updates = 2 if "delta" in node.attr("update_rule", "gated_delta") else 1
    key_size = floor_div(width, node.attr("q_num_heads"))
    return product((batch, length, key_size, updates * node.shape(2)[2] + node.output_shape()[2]))


def gated_position_bias_macs(node: NodeView) -> Dim:
    """Each head of each token goes through the gate's matrix."""
    return product((*node.output_shape()[:3], *node.shape(3)))


COUNTERS = {
    "Attention": attention_macs,
    microsoft("Attention DecoderMaskedSelfAttention QAttention"): projecting_attention_macs,
    microsoft("DecoderMaskedMultiHeadAttention"): decoder_masked_attention_macs,
    microsoft("GatedRelativePositionBias"): gated_position_bias_macs,
    microsoft("GroupQueryAttention"): group_query_attention_macs,
    microsoft("LinearAttention"): linear_attention_macs,
    microsoft("MultiHeadAttention"): multi_head_attention_macs,
    microsoft("PackedAttention"): packed_attention_macs,
    microsoft("PackedMultiHeadAttention"): packed_multi_head_attention_macs,
    microsoft("PagedAttention"): paged_attention_macs,
    microsoft("SparseAttention"): sparse_attention_macs,
}
