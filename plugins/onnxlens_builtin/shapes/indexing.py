"""Ops that select elements, by position or by their data."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

import numpy as np

from onnxlens.api import Dim, NodeView, SizeError, Tensor, ceil_div, is_static, product
from onnxlens_builtin.op_tables import microsoft
from onnxlens_builtin.shapes.common import (
    Rules,
    axis_in,
    ints_of,
    is_negative,
    larger,
    like_input,
    rearranged,
    shaped,
    smaller,
    with_axis,
)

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
            picked[axis], shape[axis] = (
                None,
                node.new_size(size) if unknown else _length(node, size, start, end, step),
            )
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
    span = reduce(partial(smaller, node), (last - first, last, size - first, size))
    return ceil_div(larger(node, span, 0), abs(step))


def gather(node: NodeView) -> Tensor:
    data = node.shape(0)
    axis = axis_in(node.attr("axis", 0), len(data))
    shape, indices = with_axis(data, axis, *node.shape(1)), node.value(1)
    if indices is None or not is_static(indices.flat):
        return shaped(node, shape)
    for index in indices.flat:
        if type(data[axis]) is int and not -data[axis] <= index < data[axis]:
            raise SizeError(f"index {index} is outside an axis of size {data[axis]}")
    return rearranged(node, shape, lambda value, _: value.take(indices.astype(np.int64), axis))


def gather_nd(node: NodeView) -> Tensor:
    *leading, depth = node.shape(1)
    return shaped(node, (*leading, *node.shape(0)[node.attr("batch_dims", 0) + int(depth) :]))


def top_k(node: NodeView) -> list[Tensor]:
    count = node.sizes(1)[0] if node.has_input(1) else node.attr("k")
    shape = with_axis(node.shape(0), node.attr("axis", -1), count)
    return [shaped(node, shape), Tensor("int64", shape)]


def one_hot(node: NodeView) -> Tensor:
    shape, depth = node.shape(0), node.sizes(1)[0]
    axis = axis_in(node.attr("axis", -1), len(shape) + 1)
    return Tensor(node.dtype(2), (*shape[:axis], int(depth) if isinstance(depth, float) else depth, *shape[axis:]))


def non_zero(node: NodeView) -> Tensor:
    value, rank = node.value(0), len(node.shape(0))
    if value is not None and rank and all(isinstance(element, int | float) for element in value.flat):
        return Tensor.of("int64", np.array(np.nonzero(value)).astype(object))
    return Tensor("int64", (max(rank, 1), node.new_size(product(node.shape(0)))))


def compress(node: NodeView) -> Tensor:
    condition, axis = node.value(1), node.attr("axis", None)
    count = (
        node.new_size(product(node.shape(1)))
        if condition is None or None in condition
        else int(np.count_nonzero(condition))
    )
    return shaped(node, [count] if axis is None else with_axis(node.shape(0), axis, count))


def unique(node: NodeView) -> list[Tensor]:
    shape, axis, count = node.shape(0), node.attr("axis", None), node.new_size(product(node.shape(0)))
    values = shaped(node, [count] if axis is None else with_axis(shape, axis, count))
    inverse = Tensor("int64", (product(shape) if axis is None else shape[axis],))
    return [values, Tensor("int64", (count,)), inverse, Tensor("int64", (count,))]


RULES: Rules = {
    "Compress": compress,
    "Gather": gather,
    "GatherElements": lambda node: shaped(node, node.shape(1)),
    "GatherND" + microsoft("GatherND"): gather_nd,
    "NonMaxSuppression": lambda node: Tensor("int64", (node.new_size(), 3)),
    "NonZero": non_zero,
    "OneHot": one_hot,
    "Scatter ScatterElements ScatterND TensorScatter": like_input,
    "Slice DynamicSlice": slice_,
    "TopK": top_k,
    "Unique": unique,
}
