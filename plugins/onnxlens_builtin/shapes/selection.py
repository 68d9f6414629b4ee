"""Ops that select elements by their contents. How many they select is open only if those are."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from onnxlens.api import Dim, NodeView, Tensor, is_static, product
from onnxlens_builtin.shapes.arithmetic import is_nonzero, is_number
from onnxlens_builtin.shapes.common import Rules, axis_in, contents, shaped, with_axis
from onnxlens_builtin.shapes.summaries import Extremes, Mask, OneHot, Routing, uniform


def top_k(node: NodeView) -> list[Tensor]:
    count = node.sizes(1)[0] if node.has_input(1) else node.attr("k")
    axis = node.attr("axis", -1)
    shape = with_axis(node.shape(0), axis, count)
    among = node.shape(0)[axis]
    node.require_at_least(among, count)
    routing = Routing(among, product(shape)) if type(among) is int else None
    return [shaped(node, shape), Tensor("int64", shape, summary=routing)]


def one_hot(node: NodeView) -> Tensor:
    shape = node.shape(0)
    depth = node.sizes(1)[0]
    routing = node.input(0).summary
    axis = axis_in(node.attr("axis", -1), len(shape) + 1)
    depth = int(depth) if isinstance(depth, float) else depth
    result = Tensor(node.dtype(2), (*shape[:axis], depth, *shape[axis:]))
    indices = node.value(0)
    off, on = contents(node.input(2)).flat if node.input(2).is_small else (None, None)
    if isinstance(routing, Routing) and (off, on) == (0, 1) and node.at_least(depth, routing.experts):
        return replace(result, summary=OneHot(routing, axis))
    if not result.is_small or indices is None or not is_static(indices.flat):
        return result
    positions = np.where(indices < 0, indices + depth, indices)[..., None] == np.arange(depth)
    elements = np.where(positions, np.array(on, object), np.array(off, object))
    return Tensor.of(result.dtype, np.moveaxis(elements, -1, axis))


def non_zero(node: NodeView) -> Tensor:
    shape = node.shape(0)
    element = uniform(node.input(0))
    if is_number(element) and element and len(shape) == 1 and not node.input(0).is_small:  # arange, before opset 11
        return Tensor("int64", (1, shape[0]), summary=Extremes(0, shape[0] - 1))
    result = Tensor("int64", (max(len(shape), 1), _nonzeros(node, 0)))
    known = node.contents(0) if result.is_small and shape else None
    return result if known is None else Tensor.of("int64", np.array(np.nonzero(known)).astype(object))


def _nonzeros(node: NodeView, index: int) -> Dim:
    tensor = node.input(index)
    elements = product(node.shape(index))
    if isinstance(tensor.summary, Mask):
        return tensor.summary.routing.count(node, tensor.summary.expert)
    if elements == 0 or uniform(tensor) is not None:
        return elements and product((elements, is_nonzero(node, uniform(tensor))))
    if tensor.value is not None and None not in tensor.value.ravel().tolist():
        return sum(is_nonzero(node, element) for element in tensor.value.flat)
    known = node.contents(index)
    return node.new_size(elements) if known is None else int(np.count_nonzero(known))


def compress(node: NodeView) -> Tensor:
    """A condition that is longer than the axis is cut to it."""
    axis = node.attr("axis", None)
    shape = node.shape(0)
    length = product(shape) if axis is None else shape[axis]
    if node.assume_at_least(length, product(node.shape(1))):
        count = _nonzeros(node, 1)
    else:
        known = node.contents(1) if type(length) is int else None
        count = node.new_size(length) if known is None else int(np.count_nonzero(known[:length]))
    return shaped(node, [count] if axis is None else with_axis(shape, axis, count))


def unique(node: NodeView) -> list[Tensor]:
    shape = node.shape(0)
    axis = node.attr("axis", None)
    known = node.contents(0)
    length = product(shape) if axis is None else shape[axis]
    count = node.new_size(length) if known is None else np.unique(known, axis=axis).shape[axis or 0]
    values = shaped(node, [count] if axis is None else with_axis(shape, axis, count))
    return [values, Tensor("int64", (count,)), Tensor("int64", (length,)), Tensor("int64", (count,))]


RULES: Rules = {
    "Compress": compress,
    "NonMaxSuppression": lambda node: Tensor("int64", (node.new_size(), 3)),
    "NonZero": non_zero,
    "OneHot": one_hot,
    "TopK": top_k,
    "Unique": unique,
}
