"""Nodes that WebGPU takes, as it has a kernel for their op and types, and that the kernel then rejects.

They do not fall back to the CPU: the session fails, when it is made or on its first run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import prod
from typing import Any, TypeAlias

from onnxlens.api import Group, OfferedNode
from onnxlens_builtin.providers.common import shape_of, unless

_Limit: TypeAlias = Callable[[OfferedNode], str | None]

_RNN_ACTIVATIONS = "sigmoid", "tanh", "relu"
# A shader binds a buffer for each operand. WebGPU promises the first figure, and the software adapter has the second.
_PROMISED_BUFFERS = 8
_MOST_BUFFERS = 12


def run_failure(node: OfferedNode, options: Any) -> str | None:
    """Why the node's kernel rejects it, or None."""
    op = f"{node.domain}::{node.op_type}" if node.domain else node.op_type
    reasons = (limit(node) for limit in _LIMITS.get(op, ()))
    return next(filter(None, reasons), None)


def device_warnings(group: Group, options: Any) -> Iterator[str]:
    """What fails on some devices only."""
    for node in group.nodes:
        if node.op_type == "Split" and _PROMISED_BUFFERS < _split_buffers(node) <= _MOST_BUFFERS:
            yield f"a Split into {len(node.outputs)} parts needs more buffers than some GPUs give a shader"


def _no_input(index: int, name: str, advice: str = "") -> _Limit:
    reason = f"the input {name} is not implemented"
    return lambda node: unless(not node.input(index), f"{reason}; {advice}" if advice else reason)


def _no_output(index: int, name: str) -> _Limit:
    return lambda node: unless(not any(node.outputs[index:]), f"the output {name} is not implemented")


def _only(name: str, *allowed: object, default: object = None) -> _Limit:
    """An attribute that is not set is `default`, or else the first value that is allowed."""

    def limit(node: OfferedNode) -> str | None:
        value = node.attr(name, allowed[0] if default is None else default)
        return unless(value in allowed, f"{name}={value} is not implemented")

    return limit


def _spatial_axes(node: OfferedNode) -> int:
    """Of a convolution, from whichever operand or attribute tells. 0 if none does."""
    rank = len(shape_of(node.input(1))) or node.data.rank or node.result.rank
    return rank - 2 if rank else len(node.attr("kernel_shape", ()))


def _most_axes(most: int) -> _Limit:
    return lambda node: unless(_spatial_axes(node) <= most, f"a {_spatial_axes(node)}-D kernel is not implemented")


def _no_groups_in_3d(node: OfferedNode) -> str | None:
    return unless(_spatial_axes(node) != 3 or node.attr("group", 1) == 1, "a 3-D kernel cannot have groups")


def _no_indices(node: OfferedNode) -> str | None:
    """The kernel counts its outputs, so it also rejects one that has no name or no reader."""
    return unless(len(node.outputs) == 1, "the output Indices is not implemented")


def _not_packed(node: OfferedNode) -> str | None:
    """Packed keys or values are inside an earlier input, and so are not given."""
    return unless(node.input(1) and node.input(2), "packed inputs are not implemented; give query, key and value apart")


def _norms_fit(node: OfferedNode) -> str | None:
    """GroupQueryAttention normalises queries and keys only as a part of rotating them."""
    if not node.input(14):
        return None
    if not node.input(1):
        return "q_norm_weight is not implemented for packed inputs"
    return unless(node.attr("do_rotary"), "q_norm_weight is implemented only with do_rotary=1")


def _plain_activations(node: OfferedNode) -> str | None:
    others = [name for name in node.attr("activations", ()) if name.lower() not in _RNN_ACTIVATIONS]
    return f"the activation {others[0]} is not implemented" if others else None


def _no_float16_reduction(node: OfferedNode) -> str | None:
    reduces = node.attr("reduction", "none") != "none"
    return unless(not reduces or node.data.dtype != "float16", "a reduction of float16 is not implemented")


def _whole_scale(node: OfferedNode) -> str | None:
    """The specification lets a norm's scale and bias broadcast. Open sizes get the benefit of the doubt."""
    normalised = shape_of(node.data)[node.attr("axis", -1) :]
    if not normalised or None in normalised:
        return None
    sizes = (prod(shape_of(operand)) for operand in node.inputs[1:] if operand and operand.static)
    return unless(all(size == prod(normalised) for size in sizes), "a scale or bias that broadcasts is not implemented")


def _not_empty(node: OfferedNode) -> str | None:
    return unless(0 not in shape_of(node.data), "an empty input is not implemented")


def _split_buffers(node: OfferedNode) -> int:
    return 1 + len(node.outputs)


def _few_parts(node: OfferedNode) -> str | None:
    reason = f"{len(node.outputs)} parts need more buffers than a shader has; split in several steps"
    return unless(_split_buffers(node) <= _MOST_BUFFERS, reason)


_CONV = [_most_axes(3), _no_groups_in_3d]
_LIMITS: dict[str, list[_Limit]] = {
    "BatchNormalization": [_only("training_mode", 0)],
    "Conv": _CONV,
    "ConvTranspose": [_most_axes(2)],
    "GRU": [_plain_activations],
    "LSTM": [_plain_activations],
    "LayerNormalization": [_whole_scale],
    "MaxPool": [_no_indices, _only("storage_order", 0)],
    "RMSNormalization": [_whole_scale],
    "ReduceMax": [_not_empty],
    "ReduceMin": [_not_empty],
    "Resize": [_only("antialias", 0)],
    "ScatterND": [_no_float16_reduction],
    "SimplifiedLayerNormalization": [_whole_scale],
    "Softmax": [_not_empty],
    "Split": [_few_parts],
    "com.microsoft::CausalConvWithState": [_only("state_window", 0), _only("ndim", 1)],
    "com.microsoft::FusedConv": _CONV,
    "com.microsoft::GroupQueryAttention": [
        _only("causal", 1),
        _only("sliding_window_cache", 0),
        _no_output(3, "output_qk"),
        _norms_fit,
    ],
    "com.microsoft::LinearAttention": [_only("state_window", 0)],
    "com.microsoft::MatMulNBits": [_no_input(4, "g_idx", "quantize without reordering"), _only("bits", 4, 8, 2)],
    "com.microsoft::MatMulNBitsQkv": [
        _only("bits", 4),
        _no_input(5, "q_bias"),
        _no_input(8, "k_bias"),
        _no_input(11, "v_bias"),
    ],
    "com.microsoft::MultiHeadAttention": [
        _no_input(4, "key_padding_mask", "give the mask as attention_bias"),
        _not_packed,
    ],
    "com.microsoft::PagedAttention": [
        _only("is_causal", 1),
        _only("softcap", 0),
        _no_input(10, "slot_mapping"),
        _no_input(12, "q_norm_weight"),
        _only("rotary_offset", 0),
        _only("kv_cache_layout", "SEPARATE"),
        _no_input(14, "k_scale"),
        _no_input(15, "v_scale"),
    ],
    "com.microsoft::QMoE": [
        _only("activation_type", "swiglu", default="relu"),
        _only("use_sparse_mixer", 0),
        _only("expert_weight_bits", 4, 8),
        _no_input(8, "fc3_experts_weights"),
        _no_input(11, "fc1_zero_points"),
        _no_input(12, "fc2_zero_points"),
        _no_input(14, "router_weights"),
    ],
}
