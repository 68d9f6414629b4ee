"""Ops that select or set elements by their position."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

import numpy as np

from onnxlens.api import Array, Dim, NodeView, SizeError, Tensor, ceil_div, is_static, product
from onnxlens_builtin.op_tables import microsoft
from onnxlens_builtin.shapes.common import (
    Rules,
    axis_in,
    contents,
    ints_of,
    is_negative,
    larger,
    like_input,
    rearranged,
    shaped,
    smaller,
    with_axis,
)
from onnxlens_builtin.shapes.summaries import Extremes, Mask, OneHot, filled, uniform

_TO_THE_END = 10**9  # exporters write this, 2**31 - 1 or 2**63 - 1
_LARGEST_INTEGERS = (2**31 - 1, 2**63 - 1)


def slice_(node: NodeView) -> Tensor:
    shape = list(node.shape(0))
    starts, ends = map(node.elements, (1, 2)) if node.has_input(1) else map(node.attr, ("starts", "ends"))
    axes = ints_of(node, "axes", 3) or range(len(starts))
    steps = node.elements(4) if node.has_input(4) else [1] * len(starts)
    picked: dict[int, range | None] = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis = axis_in(axis, len(shape))
        size: Any = shape[axis]
        if step == 0:
            raise SizeError("a slice's step is 0")
        if type(step) is int and step < 0 and end in _LARGEST_INTEGERS:
            end = -end  # ONNX Runtime reads these as "to the end" in either direction
        if is_static((size, start, end, step)):
            positions = picked[axis] = _positions(size, start, end, step)
            shape[axis] = len(positions)
        else:
            unknown = start is None or end is None or type(step) is not int
            picked[axis] = None
            shape[axis] = node.new_size(size) if unknown else _length(node, size, start, end, step)
    if None in picked.values():
        return shaped(node, shape)
    return rearranged(node, shape, lambda value, _: reduce(_take, picked.items(), value))


def _take(value: Any, along: tuple[int, Any]) -> Any:
    return value.take(np.array(along[1], dtype=np.int64), along[0])


def _positions(size: int, start: int, end: int, step: int) -> range:
    # Unlike Python, ONNX clamps a backward slice's start to the first element.
    return range(size)[max(start, -size) if step < 0 else start : end : step]


def _length(node: NodeView, size: Dim, start: Dim, end: Dim, step: int) -> Dim:
    def position(index: Dim) -> Dim:
        if type(index) is int and abs(index) >= _TO_THE_END:
            index = size if index > 0 else -1
        elif is_negative(node, index):
            index += size
        return index if step > 0 else size - 1 - index

    first, last = position(start), position(end)
    if step < 0:  # a start before the axis is clamped to its first element
        first = smaller(node, first, size - 1)
    span = reduce(partial(smaller, node), (last - first, last, size - first, size))
    return ceil_div(larger(node, span, 0), abs(step))


def gather(node: NodeView) -> Tensor:
    data = node.shape(0)
    axis = axis_in(node.attr("axis", 0), len(data))
    shape = with_axis(data, axis, *node.shape(1))
    indices = node.value(1)
    summary = node.input(0).summary
    _require_in_range(node, data[axis])
    if indices is None or not is_static(indices.flat):
        return filled(shaped(node, shape), uniform(node.input(0)))
    if isinstance(summary, OneHot) and summary.axis == axis and indices.size == 1:
        expert = indices.item() % data[axis]
        mask = Mask(summary.routing, expert) if expert < summary.routing.experts else None
        return Tensor(node.dtype(0), shape, summary=mask)
    return rearranged(node, shape, lambda value, _: value.take(indices.astype(np.int64), axis))


def _require_in_range(node: NodeView, size: Dim) -> None:
    """This is how a table of positions limits a sequence."""
    indices = node.input(1)
    if indices.value is None and isinstance(indices.summary, Extremes) and 0 not in node.shape(1):
        least, greatest = indices.summary
        if greatest is not None:
            _require_room(node, size, greatest + 1)
        if least is not None:
            _require_room(node, size, -least)
    for index in () if indices.value is None else indices.value.flat:
        if index is None:
            continue
        if is_static((index, size)) and not -size <= index < size:
            raise SizeError(f"index {index} is outside an axis of size {size}")
        node.require_at_least(size, index + 1)
        node.require_at_least(size, -index)


def _require_room(node: NodeView, size: Dim, needed: Dim) -> None:
    """Indices that may be none at all bind nothing for certain. If they cannot fit, there must be none."""
    count = product(node.shape(1))
    if node.at_least(count, 1):
        node.require_at_least(size, needed)
    elif node.at_least(size, needed) is False:
        node.require_at_least(0, count)
    else:
        node.assume_at_least(size, needed)


def gather_elements(node: NodeView) -> Tensor:
    indices = _known_indices(node)
    if indices is None or node.value(0) is None or indices.ndim != 1:
        return shaped(node, node.shape(1))
    return Tensor.of(node.dtype(0), contents(node.input(0))[indices])


def scatter(node: NodeView) -> Tensor:
    """On a short vector, as when an exporter sets one size of a shape."""
    indices = _known_indices(node)
    data = node.input(0)
    if indices is None or len(node.shape(0)) != 1 or not data.is_small or node.attr("reduction", "none") != "none":
        return like_input(node)
    result = contents(data).copy()
    result[indices.ravel()] = contents(node.input(2)).ravel()
    return Tensor.of(data.dtype, result)


def _known_indices(node: NodeView) -> Array | None:
    indices = node.value(1)
    return indices.astype(np.int64) if indices is not None and is_static(indices.flat) else None


def gather_nd(node: NodeView) -> Tensor:
    *leading, depth = node.shape(1)
    return shaped(node, (*leading, *node.shape(0)[node.attr("batch_dims", 0) + int(depth) :]))


RULES: Rules = {
    "Gather": gather,
    "GatherElements": gather_elements,
    "GatherND" + microsoft("GatherND"): gather_nd,
    "Scatter ScatterElements ScatterND": scatter,
    "Slice DynamicSlice": slice_,
    "TensorScatter": like_input,
}
