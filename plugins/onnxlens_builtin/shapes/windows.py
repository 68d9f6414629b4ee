"""Ops that slide a window: convolutions, pools and Fourier transforms."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnxlens.api import Dim, NodeView, Shape, SizeError, Tensor, ceil_div, floor_div, product
from onnxlens_builtin.op_tables import NCHWC, NHWC, in_domain, microsoft
from onnxlens_builtin.shapes.common import Rules, axis_in, shaped, smaller, with_axis


class _Window(NamedTuple):
    """One spatial axis."""

    size: Dim
    span: Dim
    stride: int
    before: int
    after: int


def _windows(node: NodeView, spatial: Sequence[Dim], kernel: Sequence[Dim]) -> Iterator[_Window]:
    rank = len(spatial)
    if len(kernel) != rank:
        raise SizeError(f"a kernel of {len(kernel)} axes does not suit {rank} spatial axes")
    strides, dilations = (node.attr(name, None) or [1] * rank for name in ("strides", "dilations"))
    explicit = node.attr("auto_pad", "NOTSET") in ("NOTSET", "")
    pads = (explicit and node.attr("pads", None)) or [0] * (2 * rank)
    for axis, size in enumerate(spatial):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        yield _Window(size, span, strides[axis], pads[axis], pads[axis + rank])


def _pads_to_same(node: NodeView) -> bool:
    return str(node.attr("auto_pad", "")).startswith("SAME")


def _positions(node: NodeView, window: _Window) -> Dim:
    size, span, stride, before, after = window
    if _pads_to_same(node):
        return ceil_div(size, stride)
    room = size + before + after - span
    if node.attr("ceil_mode", 0):  # the last window must start inside the input, or in the padding before it
        return smaller(node, ceil_div(room, stride) + 1, ceil_div(size + before, stride))
    return _pooled(node, room, stride) if "Pool" in node.op_type else floor_div(room, stride) + 1


def _pooled(node: NodeView, room: Dim, stride: int) -> Dim:
    """Runtimes round towards zero, so an input a little smaller than the kernel still gives one output."""
    if type(room) is int:
        return (room // stride if room >= 0 else -(-room // stride)) + 1
    rounds_alike = stride == 1 or node.assume_at_least(room, 0)
    return floor_div(room, stride) + 1 if rounds_alike else node.new_size()


def _channels_last(node: NodeView) -> bool:
    return node.op_type.startswith("Nhwc") or node.domain == NHWC or bool(node.attr("channels_last", 0))


def _parts(node: NodeView, shape: Shape) -> tuple[Dim, Dim, Shape]:
    if len(shape) < 3:
        raise SizeError("it needs a batch, a channel and at least one spatial axis")
    return (shape[0], shape[-1], shape[1:-1]) if _channels_last(node) else (shape[0], shape[1], shape[2:])


def _image(node: NodeView, batch: Dim, channels: Dim, spatial: Sequence[Dim]) -> Shape:
    return (batch, *spatial, channels) if _channels_last(node) else (batch, channels, *spatial)


def conv(node: NodeView) -> Tensor:
    quantized = node.op_type == "QLinearConv"
    batch, channels, spatial = _parts(node, node.shape(0))
    filters, depth, *kernel = node.shape(3 if quantized else 1)
    if node.op_type == "NhwcConv":
        depth, kernel = kernel[-1], [depth, *kernel[:-1]]
    node.require_equal(channels, depth * node.attr("group", 1))
    positions = [_positions(node, window) for window in _windows(node, spatial, kernel)]
    if 0 in positions:
        raise SizeError("the input is smaller than the kernel")
    for size in positions:
        node.require_at_least(size, 1)
    dtype = node.dtype(7 if quantized else 0)
    return Tensor("int32" if node.op_type == "ConvInteger" else dtype, _image(node, batch, filters, positions))


def conv_transpose(node: NodeView) -> Tensor:
    batch, channels, spatial = _parts(node, node.shape(0))
    depth, filters, *kernel = node.shape(1)
    node.require_equal(channels, depth)
    extra = node.attr("output_padding", None) or [0] * len(spatial)
    windows = zip(_windows(node, spatial, kernel), extra, strict=True)
    sizes = node.attr("output_shape", [])[-len(spatial) :] or [_spread(node, *each) for each in windows]
    return shaped(node, _image(node, batch, filters * node.attr("group", 1), sizes))


def _spread(node: NodeView, window: _Window, extra: int) -> Dim:
    whole = (window.size - 1) * window.stride + window.span + extra
    if _pads_to_same(node):  # padding only ever crops
        return smaller(node, window.size * window.stride, whole)
    return whole - window.before - window.after


def pool(node: NodeView) -> list[Tensor]:
    batch, channels, spatial = _parts(node, node.shape(0))
    positions = [_positions(node, window) for window in _windows(node, spatial, node.attr("kernel_shape"))]
    if _pads_to_same(node) and max(node.attr("dilations", None) or [1]) > 1:
        node.assume("a dilated pool with SAME padding has the size in ONNX's specification; ONNX Runtime gives less")
    shape = _image(node, batch, channels, positions)
    return [shaped(node, shape), Tensor("int64", shape)]


def global_pool(node: NodeView) -> Tensor:
    batch, channels, spatial = _parts(node, node.shape(0))
    return shaped(node, _image(node, batch, channels, [1] * len(spatial)))


def max_unpool(node: NodeView) -> Tensor:
    if node.has_input(2):
        return shaped(node, node.sizes(2))
    batch, channels, spatial = _parts(node, node.shape(0))
    windows = _windows(node, spatial, node.attr("kernel_shape"))
    return shaped(node, (batch, channels, *((w.size - 1) * w.stride + w.span - w.before - w.after for w in windows)))


def col2im(node: NodeView) -> Tensor:
    batch, columns, _ = node.shape(0)
    return shaped(node, (batch, floor_div(columns, product(node.sizes(2))), *node.sizes(1)))


def stft(node: NodeView) -> Tensor:
    batch, length = node.shape(0)[:2]
    window = node.shape(2)[0] if node.has_input(2) else length
    frame = node.sizes(3)[0] if node.has_input(3) else window
    node.require_at_least(length, frame)
    bins = floor_div(frame, 2) + 1 if node.attr("onesided", 1) else frame
    return shaped(node, (batch, floor_div(length - frame, node.sizes(1)[0]) + 1, bins, 2))


def dft(node: NodeView) -> Tensor:
    shape = node.shape(0)
    axis = node.ints(2)[0] if node.has_input(2) else node.attr("axis", 1 if node.opset < 20 else -2)
    axis = axis_in(axis, len(shape))
    to_real = node.attr("onesided", 0) and node.attr("inverse", 0)
    default = 2 * (shape[axis] - 1) if to_real else shape[axis]
    length = node.sizes(1)[0] if node.has_input(1) else default
    if node.attr("onesided", 0) and not to_real:
        length = floor_div(length, 2) + 1
    return shaped(node, (*with_axis(shape, axis, length)[:-1], 1 if to_real else 2))


def causal_conv(node: NodeView) -> list[Tensor]:
    batch, channels, *spatial = node.shape(0)
    history = (node.shape(1)[-1] - 1) * node.attr("dilation", 1)
    return [shaped(node, node.shape(0)), shaped(node, (batch, channels, *spatial[:-1], history))]


def reorder_input(node: NodeView) -> Tensor:
    """Channels are padded to blocks of 8 or 16, by the CPU that saved the model. The next weight tells which."""
    batch, channels, spatial = _parts(node, node.shape(0))
    padded = 16 * ceil_div(channels, 16)
    return shaped(node, (batch, padded if padded == 8 * ceil_div(channels, 8) else node.new_size(padded), *spatial))


def reorder_output(node: NodeView) -> Tensor:
    batch, _, *spatial = node.shape(0)
    return shaped(node, _image(node, batch, node.attr("channels"), spatial))


RULES: Rules = {
    "AveragePool LpPool MaxPool" + microsoft("NhwcMaxPool QLinearAveragePool"): pool,
    "CausalConvWithState" + microsoft("CausalConvWithState"): causal_conv,
    in_domain(NCHWC, "AveragePool MaxPool") + in_domain(NHWC, "AveragePool LpPool MaxPool QLinearAveragePool"): pool,
    in_domain(NCHWC, "Conv") + in_domain(NHWC, "Conv QLinearConv"): conv,
    in_domain(NCHWC, "GlobalAveragePool GlobalMaxPool"): global_pool,
    in_domain(NHWC, "GlobalAveragePool GlobalLpPool GlobalMaxPool"): global_pool,
    in_domain(NCHWC, "ReorderInput"): reorder_input,
    in_domain(NCHWC, "ReorderOutput"): reorder_output,
    "Col2Im": col2im,
    "Conv ConvInteger DeformConv QLinearConv" + microsoft("FusedConv NhwcConv NhwcFusedConv QLinearConv"): conv,
    "ConvTranspose" + in_domain(NHWC, "ConvTranspose"): conv_transpose,
    "DFT": dft,
    "GlobalAveragePool GlobalLpPool GlobalMaxPool" + microsoft("QLinearGlobalAveragePool"): global_pool,
    "MaxUnpool": max_unpool,
    "STFT": stft,
}
