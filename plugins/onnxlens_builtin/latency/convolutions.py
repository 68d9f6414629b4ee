"""Convolutions, by the kernel that the runtime picks for them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

import numpy as np
from onnx import ModelProto

from onnxlens.api import Dim, LatencyModel, NodeView, Work, floor_div, product
from onnxlens_builtin.latency.building import Builder, chain, dense_terms, labels, side_by_side

# Channels to a block, with AVX2 and with AVX-512. Each has a term, and the calibration finds which one costs time.
_BLOCKS = 8, 16
_ALIGNMENT = 4  # other counts of channels are not put into blocks


def conv(b: Builder, x: str, channels: int, filters: int, side: int, group: int = 1, stride: int = 1) -> str:
    """A 2-D convolution with a bias, padded to keep the size."""
    weight = b.weight(filters, channels // group, side, side, fan_in=channels // group * side * side // 2 + 1)
    return b.add("Conv", x, weight, b.weight(filters), group=group, pads=[side // 2] * 4, strides=[stride] * 2)


def _kind(node: NodeView) -> str:
    """Most 2-D convolutions run on channels in blocks. The rest are unfolded into a product."""
    filters, channels, *kernel = node.shape(1)
    group = node.attr("group", 1)
    if len(kernel) != 2 or not node.input(1).weight:
        return "unfolded"
    if group > 1 and channels == 1 and filters == group:
        return "depthwise" if group % _ALIGNMENT == 0 else "unfolded"
    if group > 1:
        fills_blocks = all(count % max(_BLOCKS) == 0 for count in (channels, filters // group))
        return "spatial" if fills_blocks else "unfolded"
    if channels < min(_BLOCKS):
        return "first"
    if channels % _ALIGNMENT:
        return "unfolded"
    return "pointwise" if kernel == [1, 1] else "spatial"


def _terms(kind: str, node: NodeView, work: Work) -> Mapping[str, Dim] | None:
    if _kind(node) != kind:
        return None
    if kind != "unfolded":
        return {**dense_terms(node, work), **{f"padding_mac_{block}": _padding(node, work, block) for block in _BLOCKS}}
    filters, channels, *kernel = node.shape(1)
    batch, _, *sides = node.output_shape()
    group = node.attr("group", 1)
    patches = 0 if set(kernel) == {1} else product((work.calls, batch, group, channels, *kernel, *sides))
    is_thin = group == 1 and filters < _ALIGNMENT
    return {
        **dense_terms(node, work),
        "unfolded_element": patches,
        "thin_element": patches if is_thin else 0,
        "group": product((work.calls, batch, group)),
    }


def _padding(node: NodeView, work: Work, block: int) -> Dim:
    """The MACs on the filters that fill up the last block. With one or two filters, that is most of the work."""
    filters = node.shape(1)[0]
    return floor_div(work.macs * (-filters % block), filters)


def _activated(channels: int, side: int, group: int, b: Builder, x: str) -> str:
    return b.add("Relu", conv(b, x, channels, channels, side, group))


def _first_layers() -> Iterator[ModelProto]:
    for size, filters, side, stride in (
        (16, 16, 3, 1),
        (224, 32, 3, 2),
        (224, 64, 7, 2),
        (320, 16, 3, 2),
        (224, 96, 4, 4),
        (640, 24, 3, 2),
        (96, 1, 15, 1),
        (128, 8, 9, 1),
    ):
        yield side_by_side((1, 3, size, size), 1, partial(conv, channels=3, filters=filters, side=side, stride=stride))


def _filters() -> Iterator[ModelProto]:
    """Few channels and long kernels, as in audio."""
    for channels, filters, length, taps in (1, 1, 16000, 255), (2, 2, 8000, 63), (1, 64, 4000, 255):
        b = Builder()
        yield b.model(b.add("Conv", b.input(1, channels, length), b.weight(filters, channels, taps, fan_in=taps)))


def _transposed() -> Iterator[ModelProto]:
    def layer(channels: int, filters: int, side: int, b: Builder, x: str) -> str:
        return b.add("ConvTranspose", x, b.weight(channels, filters, side, side), strides=[2, 2])

    for channels, filters, size, side in (
        (8, 8, 4, 2),
        (24, 24, 128, 2),
        (24, 1, 256, 2),
        (128, 64, 32, 4),
        (256, 128, 16, 2),
    ):
        yield side_by_side((1, channels, size, size), 1, partial(layer, channels, filters, side))


def _quantized() -> Iterator[ModelProto]:
    scale = np.array(0.05, np.float32)
    zero = np.array(128, np.uint8)
    for channels, size, side, group in (
        (16, 4, 1, 1),
        (64, 56, 3, 1),
        (256, 28, 1, 1),
        (512, 7, 3, 1),
        (96, 56, 3, 96),
        (32, 256, 1, 1),
    ):
        b = Builder()
        x = b.add("QuantizeLinear", b.input(1, channels, size, size), scale, zero)
        for _ in range(4):
            codes = (20 * b.weight(channels, channels // group, side, side, fan_in=1)).astype(np.int8)
            weight = codes, np.array(0.002, np.float32), np.array(0, np.int8)
            x = b.add("QLinearConv", x, scale, zero, *weight, scale, zero, group=group, pads=[side // 2] * 4)
        yield b.model(x)


def _class(
    kind: str, *stacks: tuple[int, int, int, int, int], more: Callable[[], Iterable[ModelProto]] = tuple
) -> LatencyModel:
    """Each stack is the channels, the image's side, the kernel's, the groups and the layers."""

    def examples() -> Iterator[ModelProto]:
        for channels, size, side, group, times in stacks:
            yield chain((1, channels, size, size), times, partial(_activated, channels, side, group))
        yield from more()

    ops = labels("Conv", "FusedConv")
    return LatencyModel(name=f"conv-{kind}", ops=ops, terms=partial(_terms, kind), examples=examples)


CLASSES = [
    _class("first", more=_first_layers),
    _class(
        "pointwise",
        (16, 2, 1, 1, 30),
        (32, 112, 1, 1, 4),
        (96, 56, 1, 1, 4),
        (256, 28, 1, 1, 3),
        (1024, 7, 1, 1, 6),
        (512, 1, 1, 1, 24),
        (24, 56, 1, 1, 2),
        (20, 80, 1, 1, 2),
        (32, 256, 1, 1, 2),
    ),
    _class(
        "spatial",
        (16, 2, 3, 1, 30),
        (16, 112, 3, 1, 3),
        (64, 56, 3, 1, 2),
        (256, 14, 3, 1, 2),
        (512, 7, 3, 1, 3),
        (128, 4, 3, 1, 8),
        (32, 20, 3, 1, 4),
        (24, 64, 3, 1, 2),
        (12, 64, 3, 1, 2),
        (16, 320, 3, 1, 1),
    ),
    _class(
        "depthwise",
        (16, 2, 3, 16, 30),
        (32, 112, 3, 32, 3),
        (144, 56, 3, 144, 2),
        (384, 14, 7, 384, 2),
        (96, 56, 7, 96, 2),
        (960, 7, 3, 960, 6),
        (192, 28, 5, 192, 2),
        (24, 56, 5, 24, 2),
        (20, 56, 3, 20, 2),
        (128, 128, 3, 128, 2),
    ),
    _class(
        "unfolded",
        (10, 2, 3, 1, 20),
        (30, 56, 3, 1, 2),
        (130, 14, 3, 1, 2),
        (120, 28, 1, 3, 4),
        (480, 14, 1, 4, 4),
        (58, 28, 3, 58, 3),
        (128, 28, 3, 32, 2),
        (510, 7, 1, 1, 6),
        (30, 200, 1, 1, 2),
        more=_filters,
    ),
    LatencyModel(name="conv-transposed", ops=labels("ConvTranspose"), terms=dense_terms, examples=_transposed),
    LatencyModel(name="conv-int8", ops=labels("QLinearConv", "QLinearConv"), terms=dense_terms, examples=_quantized),
]
