"""Kernels whose time follows from how much they read and write."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
from onnx import ModelProto

from onnxlens.api import Dim, LatencyModel, NodeView, Work, minimum, product
from onnxlens_builtin.latency.building import Builder, Step, chain, far_bytes, labels, side_by_side

_WIDTH = 64
_SHAPES = {(1, 2, 2, _WIDTH): 24, (1, 16, 32, _WIDTH): 8, (1, 32, 64, _WIDTH): 4, (1, 128, 256, _WIDTH): 2}
"""With how many copies of the step."""


def _class(
    name: str, ops: list[str], step: Step, chained: bool = True, only: Callable[[NodeView], object] = lambda _: True
) -> LatencyModel:
    """Its examples repeat a step, in a chain or side by side. `only` picks the class's nodes among those of its ops."""

    def terms(node: NodeView, work: Work) -> Mapping[str, Dim] | None:
        return {"call": work.calls, "byte": work.traffic_bytes, "far_byte": far_bytes(work)} if only(node) else None

    def examples() -> Iterator[ModelProto]:
        for shape, times in _SHAPES.items():
            yield chain(shape, times, step) if chained else side_by_side(shape, times // 2, step)

    return LatencyModel(name=name, ops=ops, terms=terms, examples=examples)


def _moves_last_axis(node: NodeView) -> bool:
    order = node.attr("perm", None)
    return order is None or order[-1] != len(order) - 1


def _is_nearest(node: NodeView) -> bool:
    return bool(node.attr("mode", "nearest") == "nearest")


def _resize(mode: str, b: Builder, x: str) -> str:
    return b.add("Resize", x, "", np.array([1, 1, 2, 2], np.float32), mode=mode)


def _transpose(order: list[int]) -> Step:
    return lambda b, x: b.add("Transpose", x, perm=order)


def _skip_layer_norm(b: Builder, x: str) -> str:
    rows = b.add("Squeeze", x, [0])
    return b.add("com.microsoft::SkipLayerNormalization", rows, rows, _ONES, _ONES)


def _is_square(node: NodeView) -> bool:
    return node.op_type == "Pow" and node.input(1).is_small and list(node.elements(1)) in ([2], [3])


def _views() -> Iterator[ModelProto]:
    """The runtime merges a chain of Reshapes, so each has an Abs after it."""
    yield chain((2, 2), 30, lambda b, x: b.add("Abs", b.add("Flatten", x)))


def _window_terms(node: NodeView, work: Work) -> Mapping[str, Dim]:
    window = map(minimum, node.attr("kernel_shape"), node.shape(0)[2:])  # what lies in the padding is not visited
    visits = product((work.calls, *node.output_shape(), *window))
    return {"call": work.calls, "byte": work.traffic_bytes, "visit": visits}


def _windows() -> Iterator[ModelProto]:
    for channels, size, side, stride in (
        (16, 4, 2, 2),
        (64, 112, 3, 2),
        (128, 20, 5, 1),
        (64, 56, 2, 2),
        (256, 28, 3, 1),
    ):
        b = Builder()
        x = b.input(1, channels, size, size)
        pooled = (b.add(op, x, kernel_shape=[side] * 2, strides=[stride] * 2) for op in ("MaxPool", "AveragePool"))
        yield b.model(b.add("Add", *pooled))


_ARITHMETIC = (
    "Abs Add BatchNormalization Clip Div HardSigmoid LeakyRelu Max Min Mul Neg PRelu Reciprocal Relu Sqrt Sub Sum"
)
_LOGIC = "And Cast Ceil Equal Floor Greater GreaterOrEqual IsNaN Less LessOrEqual Mod Not Or Round Sign Where Xor"
_COPIES = "Concat ConstantOfShape Expand Gather Identity Pad Range Slice Split Tile Trilu"
_REDUCTIONS = (
    "ArgMax ArgMin GlobalAveragePool GlobalMaxPool ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum"
)
_LAYER_NORMS = labels(
    "LayerNormalization RMSNormalization SimplifiedLayerNormalization",
    "EmbedLayerNormalization RotaryEmbedding",
)
_SKIP_NORMS = labels("InstanceNormalization", "SkipLayerNormalization SkipSimplifiedLayerNormalization")
_TRANSPOSE = labels("DepthToSpace SpaceToDepth Transpose")
_RESIZE = labels("Resize Upsample")
_ONES = np.ones(_WIDTH, np.float32)

CLASSES = [
    _class("arithmetic", labels(_ARITHMETIC), lambda b, x: b.add("Abs", b.add("Add", x, b.weight(_WIDTH)))),
    _class("logic", labels(_LOGIC), lambda b, x: b.add("Where", b.add("Less", x, b.weight(_WIDTH)), x, _ONES)),
    _class(
        "sigmoid",
        labels("Elu Exp HardSwish Sigmoid Tanh", "QuickGelu"),
        lambda b, x: b.add("com.microsoft::QuickGelu", x),
    ),
    _class(
        "gelu", labels("Erf Gelu", "BiasGelu FastGelu Gelu"), lambda b, x: b.add("com.microsoft::BiasGelu", x, _ONES)
    ),
    _class(
        "square", labels("Pow"), lambda b, x: b.add("Pow", x, np.array(2, np.float32)), chained=False, only=_is_square
    ),
    _class("transcendental", labels("Cos Log Pow Sin Softplus"), lambda b, x: b.add("Sin", b.add("Cos", x))),
    _class("softmax", labels("LogSoftmax Softmax"), lambda b, x: b.add("Softmax", x)),
    _class("layer-norm", _LAYER_NORMS, lambda b, x: b.add("LayerNormalization", x, _ONES, _ONES)),
    _class("skip-layer-norm", _SKIP_NORMS, _skip_layer_norm, chained=False),
    _class("local-norm", labels("LRN"), lambda b, x: b.add("LRN", x, size=5), chained=False),
    _class("reduction", labels(_REDUCTIONS), lambda b, x: b.add("ReduceMean", x, axes=[-1]), chained=False),
    _class(
        "copy",
        labels(_COPIES, "GatherBlockQuantized"),
        lambda b, x: b.add("Slice", b.add("Concat", x, x, axis=3), [8], [8 + _WIDTH], [3]),
    ),
    _class("transpose", _TRANSPOSE, _transpose([0, 2, 3, 1]), chained=False, only=_moves_last_axis),
    _class("transpose-rows", _TRANSPOSE, _transpose([0, 2, 1, 3]), chained=False),
    _class("resize", _RESIZE, partial(_resize, "nearest"), chained=False, only=_is_nearest),
    _class("resize-smoothly", _RESIZE, partial(_resize, "linear"), chained=False),
    _class(
        "quantization",
        labels("DequantizeLinear DynamicQuantizeLinear QuantizeLinear", "QLinearAdd QLinearMul"),
        lambda b, x: b.add("DynamicQuantizeLinear", x, outputs=3),
        chained=False,
    ),
    LatencyModel(name="pooling", ops=labels("AveragePool LpPool MaxPool"), terms=_window_terms, examples=_windows),
    LatencyModel(
        name="view",
        ops=labels("Dropout Flatten Reshape Shape Size Squeeze Unsqueeze"),
        terms=lambda _, work: {"call": work.calls},
        examples=_views,
    ),
]
