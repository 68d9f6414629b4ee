"""Keras 2's layer norm: a BatchNormalization by their own statistics of rows, as the channels of one image."""

from __future__ import annotations

import math
from typing import Any

from onnx import NodeProto

from onnxlens.api import Draft, GraphEditor, Matcher, Pattern, Unsuitable, attributes, is_static, pattern, require
from onnxlens_builtin.transforms.layernorm.ending import Core, cast
from onnxlens_builtin.transforms.rewriting import scalar


def _reshaped(op: Any, x: Pattern) -> Pattern:
    """By up to two nodes, or none."""
    for _ in range(2):
        x = x | op.Identity(x) | op.Reshape(x, ..., allowzero=...) | op.Squeeze(x, axes=...)
    return x


def _mean_square(op: Any, image: Pattern, mean: Pattern, axes: Pattern, count: Pattern) -> Pattern:
    return _reshaped(op, op.ReduceSumSquare(image - mean, axes=axes, keepdims=...) / count)


_MEAN = pattern(
    lambda op, image, mean, axes, kept: _reshaped(op, mean & op.ReduceMean(image, axes=axes, keepdims=kept))
)
_MEAN_SQUARE = pattern(_mean_square)
_RESHAPE = pattern(lambda op, x, target: op.Reshape(x, target, allowzero=...))
_SHAPE = pattern(lambda op, x: op.Shape(x) | cast(op, op.Shape(x)) | cast(op, cast(op, op.Shape(x))))


def as_batch_norm(graph: GraphEditor, norm: NodeProto) -> Core | None:
    """None for an ordinary BatchNormalization; `Unsuitable` for a look-alike."""
    matcher = Matcher(graph)
    image, scale, bias, mean, variance = norm.input
    averaged = next(matcher.at(_MEAN, mean, image=image), None)
    if averaged is None:
        return None
    require(not any(norm.output[1:]) and not attributes(norm).get("training_mode"), "it keeps running statistics")
    folded = next(matcher.at(_RESHAPE, image), None)
    unfolded = next(matcher.after(_RESHAPE, norm.output[0], x=norm.output[0]), None)
    if not (folded and unfolded):
        raise Unsuitable("it normalises channels, and not the last axes")
    x = folded.bound["x"]
    shape = graph.tensor(image).shape or ()
    require(len(shape) == 4 and shape[0] == 1 and is_static(shape[2:]), "its rows are not one image's channels")
    width = math.prod(shape[2:])
    axis = _first_axis(graph, x, width)
    has_its_shape = graph.tensor(unfolded.nodes[0].output[0]).shape == graph.tensor(x).shape
    is_given_its_shape = any(matcher.at(_SHAPE, unfolded.bound["target"], x=x))
    require(has_its_shape or is_given_its_shape, "its result does not get the input's shape back")
    require(_is_by_channel(averaged.bound["axes"]), "its mean is over other axes than its rows")
    squares = matcher.at(_MEAN_SQUARE, variance, image=image, mean=averaged.bound["mean"])
    fits = any(_is_by_channel(each.bound["axes"]) and scalar(graph, each.bound["count"]) == width for each in squares)
    require(fits and averaged.bound["kept"], "its variance is not the mean square of the centred rows")
    require((_filling(graph, scale), _filling(graph, bias)) == (1, 0), "it scales or shifts each row by itself")
    return Core(x, axis, Draft(graph, norm).setting("epsilon"), unfolded.nodes)


def _first_axis(graph: GraphEditor, x: str, width: int) -> int:
    shape = graph.tensor(x).shape or ()
    for axis in range(-1, -len(shape) - 1, -1):
        if is_static(shape[axis:]) and math.prod(shape[axis:]) == width:
            return axis
    raise Unsuitable("its rows are not the input's last axes")


def _is_by_channel(axes: list[int] | None) -> bool:
    return {axis % 4 for axis in axes or ()} == {0, 2, 3}


def _filling(graph: GraphEditor, name: str) -> float | None:
    """The one number that a vector holds, whatever its length."""
    maker = graph.producer(name)
    if maker and maker.op_type == "Expand":
        return scalar(graph, maker.input[0])
    if maker and maker.op_type == "ConstantOfShape":
        value = attributes(maker).get("value")
        return float(graph.editor.array(value).item()) if value else 0
    array = graph.constant(name)
    return float(array.flat[0]) if array is not None and array.size and (array == array.flat[0]).all() else None
