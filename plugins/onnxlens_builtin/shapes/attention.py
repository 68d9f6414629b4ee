"""Fused attention ops. Caches are [batch, heads, length, head size]."""

from __future__ import annotations

from contextlib import suppress

from onnxlens.api import Dim, NodeView, Shape, SizeError, Tensor, Unknown, ceil_div, floor_div, is_static
from onnxlens_builtin.counters.attention import decoder_masked_keys
from onnxlens_builtin.op_tables import microsoft
from onnxlens_builtin.shapes.common import Rules, larger, like_input, shaped, with_axis
from onnxlens_builtin.shapes.summaries import Extremes


def _in_heads(shape: Shape, heads: int) -> Shape:
    """[batch, length, hidden] as a cache. A shape that is one already is returned as it is."""
    return shape if len(shape) == 4 else (shape[0], heads, shape[1], floor_div(shape[2], heads))


def _extended(node: NodeView, new: Shape, past: int) -> Shape:
    if not node.has_input(past):
        return new
    batch, heads, length, size = node.shape(past)
    return node.require_equal(new[0], batch), heads, length + new[2], node.require_equal(new[3], size)


def attention(node: NodeView) -> list[Tensor]:
    query = _in_heads(node.shape(0), node.attr("q_num_heads", 1))
    key, value = (_extended(node, _in_heads(node.shape(i), node.attr("kv_num_heads", 1)), i + 3) for i in (1, 2))
    batch, heads, length, _ = query
    for size in batch, length, key[2]:
        node.require_at_least(size, 1)  # ONNX Runtime attends neither from nothing nor to nothing
    output = (batch, heads, length, value[3]) if len(node.shape(0)) == 4 else (batch, length, heads * value[3])
    scores = (batch, heads, length, key[2])
    return [shaped(node, output), shaped(node, key), Tensor(node.dtype(2), value), shaped(node, scores)]


def _value_width(node: NodeView) -> Dim:
    """Of an op whose one weight projects to the queries, the keys and the values."""
    return node.attr("qkv_hidden_sizes", [floor_div(node.shape(1)[1], 3)])[-1]


def projecting_attention(node: NodeView) -> list[Tensor]:
    """com.microsoft's Attention and QAttention, whose one cache stacks keys and values."""
    quantized = node.op_type == "QAttention"
    batch, length, _ = node.shape(0)
    heads = node.attr("num_heads")
    past = 8 if quantized else 4
    width = _value_width(node)
    present: Shape = (2, batch, heads, length, floor_div(width, heads))
    if node.has_input(past):
        present = node.shape(past)
        if not node.attr("past_present_share_buffer", 0):
            present = with_axis(present, 3, present[3] + length)
    dtype = node.dtype(2 if quantized else 0)
    return [Tensor(dtype, (batch, length, width)), Tensor(dtype, present)]


def multi_head_attention(node: NodeView) -> list[Tensor]:
    batch, length, *_ = node.shape(0)
    heads = node.attr("num_heads")
    packed = node.shape(1) if node.has_input(1) else node.shape(0)
    key: Shape
    value: Shape
    if len(packed) == 5:  # [batch, length, heads, 2 or 3, head size]
        key = value = (batch, heads, packed[1], packed[4])
    else:
        key, value = _in_heads(node.shape(1), heads), _in_heads(node.shape(2), heads)
    if node.has_input(8):  # the cache is a buffer that is written in place
        key, value = node.shape(6), node.shape(7)
        keys = node.sizes(8)[0] + length
    else:
        key, value = _extended(node, key, 6), _extended(node, value, 7)
        keys = key[2]
    outputs = (batch, length, heads * value[3]), key, value, (batch, heads, length, keys)
    return [shaped(node, shape) for shape in outputs]


def decoder_masked_attention(node: NodeView) -> list[Tensor]:
    """One step of a decoder, on a cache that is a buffer, or on keys that are given whole."""
    batch, length, width = node.shape(0)
    heads = node.attr("num_heads")
    width = heads * _in_heads(node.shape(2), heads)[3] if node.has_input(2) else floor_div(width, 3)
    caches = [shaped(node, node.shape(index)) if node.has_input(index) else Tensor() for index in (5, 6)]
    scores = shaped(node, (batch, heads, length, decoder_masked_keys(node)))
    return [shaped(node, (batch, length, width)), *caches, scores]


def group_query_attention(node: NodeView) -> list[Tensor]:
    """A cache keeps its own type and width, which differ from the query's if it is quantized."""
    batch, length, width = node.shape(0)
    heads = node.attr("num_heads")
    kv_heads = node.attr("kv_num_heads")
    size = floor_div(width, heads if node.has_input(1) else heads + 2 * kv_heads)
    stored = ceil_div(size, 2) if node.attr("kv_cache_bit_width", 0) == 4 else size
    past = _extended(node, (batch, kv_heads, 0, stored), 3)[2]
    total, kept = _lengths(node, past, new=node.shape(1)[1] if node.has_input(1) else length)
    if node.attr("do_rotary", 0) and node.has_input(7):
        _require_positions(node, total, node.shape(7)[0])
    present = Tensor(node.dtype(3 if node.has_input(3) else 0), (batch, kv_heads, kept, stored))
    return [shaped(node, (batch, length, heads * size)), present, present, shaped(node, (batch, heads, length, total))]


def _lengths(node: NodeView, past: Dim, new: Dim) -> tuple[Dim, Dim]:
    """The total length, and that of the cache afterwards. It grows to the total, unless it is a longer buffer."""
    total = node.elements(6)[0]
    if node.attr("sliding_window_cache", 0):
        return node.sizes(6)[0], past
    if total is None:
        try:
            node.assume("total_sequence_length is the length of the cache plus the new tokens")
        except Unknown:
            return node.sizes(6)[0], node.new_size()
        return past + new, past + new
    declared = node.declared_shape(3) if node.has_input(3) else None
    has_fixed_length = declared and declared[2]
    is_buffer = (has_fixed_length and not is_static([total])) or (new != 0 and node.at_least(past, total))
    if is_buffer:
        with suppress(Unknown):  # the shapes hold without it
            node.assume("a cache that is as long as total_sequence_length is a buffer, which is filled that far")
        return total, larger(node, total, past)
    if is_static((total, past, new)) and total != past + new and not node.at_least(past, total):
        raise SizeError(f"the total length is {total}, but the cache holds {past} tokens and {new} are new")
    if not is_static((total, past, new)) and node.assume_equal(total, past + new):
        return past + new, past + new
    return total, larger(node, total, past)


def _require_positions(node: NodeView, length: Dim, table: Dim) -> None:
    if node.at_least(table, length) is False:
        raise SizeError(f"its rotary table holds {table} positions, and {length} are needed")
    node.require_at_least(table, length)


def rotary_embedding(node: NodeView) -> Tensor:
    positions = node.input(1).summary
    length = positions.greatest + 1 if isinstance(positions, Extremes) else node.shape(0)[-2]
    if not node.attr("is_packed_batching", 0):
        _require_positions(node, length, node.shape(2)[0])
    return like_input(node)


def sparse_attention(node: NodeView) -> list[Tensor]:
    *leading, width = node.shape(0)
    if node.attr("do_rotary", 0) and node.has_input(9):
        _require_positions(node, node.sizes(7)[0], node.shape(9)[0])
    node.require_at_least(node.shape(3)[2], node.sizes(7)[0])
    caches = (shaped(node, node.shape(index)) for index in (3, 4))
    return [shaped(node, (*leading, _query_width(node, width))), *caches]


def paged_attention(node: NodeView) -> list[Tensor]:
    tokens, width = node.shape(0)
    return [shaped(node, (tokens, _query_width(node, width))), like_input(node, 3), like_input(node, 4)]


def _query_width(node: NodeView, width: Dim) -> Dim:
    """Without a key, the first input holds the queries, the keys and the values."""
    heads = node.attr("num_heads")
    return width if node.has_input(1) else heads * floor_div(width, heads + 2 * node.attr("kv_num_heads"))


def packed_multi_head_attention(node: NodeView) -> Tensor:
    query = node.shape(0)
    return shaped(node, (query[0], query[1] * query[3] if len(query) == 4 else node.shape(2)[1]))


def remove_padding(node: NodeView) -> list[Tensor]:
    batch, length, width = node.shape(0)
    counts = node.contents(1)
    tokens = node.new_size(batch * length) if counts is None else int(counts.sum())
    return [shaped(node, (tokens, width)), *(Tensor("int32", shape) for shape in ((batch, length), (batch + 1,), (1,)))]


def linear_attention(node: NodeView) -> list[Tensor]:
    batch, length, width = node.shape(0)
    heads = node.attr("q_num_heads")
    kv_heads = node.attr("kv_num_heads")
    key_size = floor_div(width, heads)
    value_size = floor_div(node.shape(2)[2], kv_heads)
    state = Tensor(node.dtype(3 if node.has_input(3) else 0), (batch, kv_heads, key_size, value_size))
    return [shaped(node, (batch, length, max(heads, kv_heads) * value_size)), state]


def gated_position_bias(node: NodeView) -> Tensor:
    batch, length = node.shape(6 if node.has_input(6) else 0)[:2]
    return shaped(node, (batch, node.attr("num_heads"), length, length))


RULES: Rules = {
    "Attention": attention,
    microsoft("Attention DecoderMaskedSelfAttention QAttention"): projecting_attention,
    microsoft("DecoderMaskedMultiHeadAttention"): decoder_masked_attention,
    microsoft("GatedRelativePositionBias"): gated_position_bias,
    microsoft("GroupQueryAttention"): group_query_attention,
    microsoft("LinearAttention"): linear_attention,
    microsoft("MoE QMoE"): like_input,
    microsoft("MultiHeadAttention"): multi_head_attention,
    microsoft("PackedAttention"): lambda node: shaped(node, (node.shape(0)[0], _value_width(node))),
    microsoft("PackedMultiHeadAttention"): packed_multi_head_attention,
    microsoft("PagedAttention"): paged_attention,
    microsoft("RelativePositionBias"): lambda node: shaped(node, (1, node.shape(0)[1], *node.sizes(1), *node.sizes(2))),
    microsoft("RemovePadding"): remove_padding,
    microsoft("RestorePadding"): lambda node: shaped(node, (*node.shape(1), node.shape(0)[1])),
    microsoft("RotaryEmbedding"): rotary_embedding,
    microsoft("SparseAttention"): sparse_attention,
}
