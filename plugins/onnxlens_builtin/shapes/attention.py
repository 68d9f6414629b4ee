"""Fused attention ops. Caches are [batch, heads, length, head size]."""

from __future__ import annotations

from onnxlens.api import Dim, NodeView, Shape, Tensor, floor_div, is_static
from onnxlens_builtin.op_tables import microsoft
from onnxlens_builtin.shapes.common import Rules, larger, like_input, shaped, with_axis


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
    output = (batch, heads, length, value[3]) if len(node.shape(0)) == 4 else (batch, length, heads * value[3])
    scores = (batch, heads, length, key[2])
    return [shaped(node, output), shaped(node, key), Tensor(node.dtype(2), value), shaped(node, scores)]


def projecting_attention(node: NodeView) -> list[Tensor]:
    """com.microsoft's Attention and QAttention, whose one cache stacks keys and values."""
    quantized = node.op_type == "QAttention"
    (batch, length, _), heads, past = node.shape(0), node.attr("num_heads"), 8 if quantized else 4
    width = node.attr("qkv_hidden_sizes", [floor_div(node.shape(1)[1], 3)])[-1]
    present: Shape = (2, batch, heads, length, floor_div(width, heads))
    if node.has_input(past):
        present = node.shape(past)
        if not node.attr("past_present_share_buffer", 0):
            present = with_axis(present, 3, present[3] + length)
    dtype = node.dtype(2 if quantized else 0)
    return [Tensor(dtype, (batch, length, width)), Tensor(dtype, present)]


def multi_head_attention(node: NodeView) -> list[Tensor]:
    (batch, length, *_), heads = node.shape(0), node.attr("num_heads")
    packed = node.shape(1) if node.has_input(1) else node.shape(0)
    key: Shape
    value: Shape
    if len(packed) == 5:  # [batch, length, heads, 2 or 3, head size]
        key = value = (batch, heads, packed[1], packed[4])
    else:
        key, value = _in_heads(node.shape(1), heads), _in_heads(node.shape(2), heads)
    if node.has_input(8):  # the cache is a buffer that is written in place
        key, value = node.shape(6), node.shape(7)
    else:
        key, value = _extended(node, key, 6), _extended(node, value, 7)
    outputs = (batch, length, heads * value[3]), key, value, (batch, heads, length, key[2])
    return [shaped(node, shape) for shape in outputs]


def group_query_attention(node: NodeView) -> list[Tensor]:
    (batch, length, width), heads, kv_heads = node.shape(0), node.attr("num_heads"), node.attr("kv_num_heads")
    size = floor_div(width, heads if node.has_input(1) else heads + 2 * kv_heads)
    past = _extended(node, (batch, kv_heads, 0, size), 3)[2]
    present = Tensor(node.dtype(3 if node.has_input(3) else 0), (batch, kv_heads, _kept(node, past, length), size))
    return [shaped(node, (batch, length, heads * size)), present, present]


def _kept(node: NodeView, past: Dim, new: Dim) -> Dim:
    """A cache grows to the total length, unless it is a buffer that is longer already."""
    total = node.elements(6)[0]
    if total is None:
        node.assume("total_sequence_length is the length of the cache plus the new tokens")
        return past + new
    if not is_static([total]) and not is_static([past]):
        return node.require_equal(total, past + new)
    return larger(node, total, past)


RULES: Rules = {
    "Attention": attention,
    microsoft("Attention QAttention"): projecting_attention,
    microsoft("GroupQueryAttention"): group_query_attention,
    microsoft("MoE QMoE"): like_input,
    microsoft("MultiHeadAttention"): multi_head_attention,
}
