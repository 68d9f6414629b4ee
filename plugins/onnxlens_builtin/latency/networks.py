"""Whole networks, which are not fitted. In them kernels miss the caches and change layouts, as in real models."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from onnx import ModelProto

from onnxlens.api import LatencyModel
from onnxlens_builtin.latency.building import Builder
from onnxlens_builtin.latency.convolutions import conv


def _encoder(length: int, width: int, layers: int) -> ModelProto:
    b = Builder()
    heads = width // 64
    x = b.input(1, length, width)

    def dense(value: str, inner: int, outer: int) -> str:
        return b.add("Add", b.add("MatMul", value, b.weight(inner, outer)), b.weight(outer))

    def split(value: str, order: list[int]) -> str:
        return b.add("Transpose", b.add("Reshape", dense(value, width, width), [1, length, heads, 64]), perm=order)

    def residual(value: str, change: str) -> str:
        return b.add("LayerNormalization", b.add("Add", value, change), np.ones(width, np.float32), b.weight(width))

    for _ in range(layers):
        scores = b.add("Softmax", b.add("MatMul", split(x, [0, 2, 1, 3]), split(x, [0, 2, 3, 1])))
        mixed = b.add("Transpose", b.add("MatMul", scores, split(x, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        x = residual(x, dense(b.add("Reshape", mixed, [1, length, width]), width, width))
        x = residual(x, dense(b.add("com.microsoft::Gelu", dense(x, width, 4 * width)), 4 * width, width))
    return b.model(x)


def _classifier(size: int, widths: list[int], is_mobile: bool, is_gated: bool) -> ModelProto:
    """Bottlenecks as in ResNet, or inverted ones as in MobileNet, with Relu or with a gate written out."""
    b = Builder()
    channels = 32

    def activated(value: str) -> str:
        return b.add("Mul", value, b.add("Sigmoid", value)) if is_gated else b.add("Relu", value)

    x = activated(conv(b, b.input(1, 3, size, size), 3, channels, 3, stride=2))
    for width in widths:
        inner = 4 * channels if is_mobile else width // 4
        y = activated(conv(b, x, channels, inner, 1))
        y = activated(conv(b, y, inner, inner, 3, inner if is_mobile else 1, stride=1 if width == channels else 2))
        y = conv(b, y, inner, width, 1)
        x = b.add("Add", x, y) if width == channels else y
        channels = width
    return b.model(b.add("MatMul", b.add("Flatten", b.add("GlobalAveragePool", x)), b.weight(channels, 1000)))


def _networks() -> Iterator[ModelProto]:
    for length, width, layers in (128, 256, 6), (16, 512, 8), (384, 128, 4), (64, 768, 4), (1024, 64, 3):
        yield _encoder(length, width, layers)
    yield _classifier(160, [128, 128, 256, 256, 512, 512, 1024, 1024], is_mobile=False, is_gated=False)
    yield _classifier(160, [24, 24, 40, 40, 96, 96, 160, 160], is_mobile=True, is_gated=False)
    yield _classifier(384, [64, 64, 128, 128, 256, 256], is_mobile=False, is_gated=True)
    yield _classifier(128, [48, 48, 80, 80, 192, 192], is_mobile=True, is_gated=True)


CLASSES = [LatencyModel(name="networks", ops=(), terms=lambda *_: None, examples=_networks, whole_networks=True)]
