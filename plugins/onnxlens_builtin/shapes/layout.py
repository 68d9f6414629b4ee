"""Ops that rearrange, join, split or repeat elements."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxlens.api import Dim, NodeView, SizeError, Tensor, Unknown, ceil_div, floor_div, is_static, product, total
from onnxlens_builtin.op_tables import microsoft
from onnxlens_builtin.shapes.common import Rules, axis_in, contents, ints_of, rearranged, shaped, with_axis
from onnxlens_builtin.shapes.summaries import Extremes, Mask, OneHot, Routing

_ORDER_FREE = (Extremes, Routing, Mask)  # the summaries that hold however the elements are laid out


def reshape(node: NodeView) -> Tensor:
    target = node.elements(1) if node.has_input(1) else node.attr("shape")
    copies = [axis for axis, size in enumerate(target) if size == 0 and not node.attr("allowzero", 0)]
    if node.input(0).shape is None and not copies and None not in target and -1 not in target:
        return shaped(node, [_literal(node, size) for size in target])
    source = node.shape(0)
    if target.count(None) + target.count(-1) > 1:
        target = node.sizes(1)
    for axis in copies:
        target[axis] = source[axis_in(axis, len(source))]
    if not is_static(target):
        target = [
            size if source[axis : axis + 1] == (size,) else _literal(node, size) for axis, size in enumerate(target)
        ]
    free = [axis for axis, size in enumerate(target) if size is None or size == -1]
    if free:
        others = with_axis(target, free[0])
        if target[free[0]] == -1 and not node.attr("allowzero", 0):
            _require_none_empty(node, others)
        target[free[0]] = _remainder(node, source, others)
    have, want, shared = _unshared(source, target)
    if is_static((have, want)) and have != want and (shared == 1 or node.assume_at_least(shared, 1)):
        written = node.elements(1) if node.has_input(1) else target
        raise SizeError(f"{product(source)} elements do not fit the shape {written}")
    if shared == 1 or not node.assume_equal(have, want):
        node.require_equal(product((have, shared)), product((want, shared)))
    return rearranged(node, target, np.reshape, _ORDER_FREE)


def _literal(node: NodeView, size: Dim | None) -> Any:
    """A formula in a target is the size that it says, unless it comes to -1, or to a 0 that copies the input's."""
    if size is None or type(size) is int or node.assume_at_least(size, 0 if node.attr("allowzero", 0) else 1):
        return size
    return node.new_size()


def _require_none_empty(node: NodeView, others: Sequence[Dim]) -> None:
    """The runtime finds what -1 stands for by dividing by the other sizes."""
    if 0 in others:
        raise SizeError("the size that -1 stands for cannot be told beside an empty axis")
    for size in others:
        if type(size) is not int:
            node.require_at_least(size, 1)


def _remainder(node: NodeView, source: Sequence[Dim], others: Sequence[Dim]) -> Dim:
    """What -1 stands for. Beside a 0, which takes `allowzero`, the runtime leaves out the zeros on both sides."""
    if 0 in others:
        source = [size for size in source if size != 0]
        others = [size for size in others if size != 0]
        divisors = [*source, *others]
    else:
        have, want, shared = _unshared(source, others)
        divisors = [want] if type(have) is int and have else [want, shared]
    if not all(node.assume_at_least(size, 1) for size in divisors):
        return node.new_size()
    return floor_div(*_unshared(source, others)[:2])


def _unshared(source: Sequence[Dim], target: Sequence[Dim]) -> tuple[Dim, Dim, Dim]:
    """Both element counts without the formulas that they share, which keeps the algebra small; and those."""
    if is_static(source) and is_static(target):
        return product(source), product(target), 1
    have, want = Counter(source), Counter(target)
    shared = Counter({size: count for size, count in (have & want).items() if type(size) is not int})
    return product((have - shared).elements()), product((want - shared).elements()), product(shared.elements())


def flatten(node: NodeView) -> Tensor:
    shape = node.shape(0)
    axis = node.attr("axis", 1)
    return rearranged(node, (product(shape[:axis]), product(shape[axis:])), np.reshape, _ORDER_FREE)


def squeeze(node: NodeView) -> Tensor:
    shape = node.shape(0)
    axes = {axis_in(axis, len(shape)) for axis in ints_of(node, "axes", 1) or ()}
    if not axes:
        axes = {axis for axis, size in enumerate(shape) if node.at_least(1, size) and node.assume_at_least(size, 1)}
        for axis, size in enumerate(shape):
            if axis not in axes and type(size) is not int and not node.assume_at_least(size, 2):
                raise Unknown("its rank depends on whether a size is 1")
    for axis in axes:
        node.require_equal(shape[axis], 1)
    return rearranged(node, [size for axis, size in enumerate(shape) if axis not in axes], np.reshape, _ORDER_FREE)


def unsqueeze(node: NodeView) -> Tensor:
    shape = list(node.shape(0))
    axes = ints_of(node, "axes", 1) or ()
    for axis in sorted([axis_in(axis, len(shape) + len(axes)) for axis in axes]):
        shape.insert(axis, 1)
    return rearranged(node, shape, np.reshape, _ORDER_FREE)


def transpose(node: NodeView) -> Tensor:
    shape = node.shape(0)
    order = node.attr("perm", None) or list(reversed(range(len(shape))))
    if len(order) != len(shape):
        raise SizeError(f"the permutation {order} does not suit a tensor of rank {len(shape)}")
    result = rearranged(node, [shape[axis] for axis in order], lambda value, _: value.transpose(order), _ORDER_FREE)
    masks = node.input(0).summary
    if isinstance(masks, OneHot):
        return replace(result, summary=OneHot(masks.routing, order.index(masks.axis)))
    return result


def joined(node: NodeView, shapes: Sequence[Sequence[Dim]], axis: int) -> tuple[Dim, ...]:
    # Exporters join a tensor of shape [0] to any other, as PyTorch allows.
    first, *others = [shape for shape in shapes if tuple(shape) != (0,)] or shapes
    result = list(first)
    axis = axis_in(axis, len(first))
    for shape in others:
        if len(shape) != len(result):
            raise SizeError("its inputs differ in rank")
        for index, size in enumerate(shape):
            if index != axis:
                result[index] = node.require_equal(result[index], size)
    return with_axis(result, axis, total(shape[axis] for shape in (first, *others)))


def concat(node: NodeView) -> Tensor:
    indices = range(len(node.inputs))
    axis = node.attr("axis", 1)
    result = Tensor(node.dtype(0), joined(node, list(map(node.shape, indices)), axis))
    parts = list(map(node.input, indices))
    if all(part.value is None for part in parts) or not all(part.is_small for part in (result, *parts)):
        return result
    filled = [contents(part) for part in parts if len(part.shape or ()) == len(result.shape or ())]
    return Tensor.of(result.dtype, np.concatenate(filled, axis))


def split(node: NodeView) -> list[Tensor]:
    shape = node.shape(0)
    count = node.output_count
    axis = axis_in(node.attr("axis", 0), len(shape))
    sizes = node.sizes(1) if node.has_input(1) else node.attr("split", None)
    if not sizes and node.opset >= 18:  # the last part may be smaller
        part = ceil_div(shape[axis], count)
        sizes = [part] * (count - 1) + [shape[axis] - part * (count - 1)]
    elif not sizes:
        sizes = [floor_div(shape[axis], count)] * count
    node.require_equal(sum(sizes), shape[axis])
    value = node.value(0)
    if value is None or not is_static(sizes):
        return [shaped(node, with_axis(shape, axis, size)) for size in sizes]
    return [Tensor.of(node.dtype(0), part) for part in np.split(value, np.cumsum(sizes)[:-1], axis)]


def expand(node: NodeView) -> Tensor:
    return rearranged(node, node.broadcast(node.shape(0), node.sizes(1)), np.broadcast_to, (Extremes,))


def tile(node: NodeView) -> Tensor:
    repeats: Any = node.sizes(1)
    shape = [product(pair) for pair in zip(node.shape(0), repeats, strict=True)]
    return rearranged(node, shape, lambda value, _: np.tile(value, repeats), (Extremes,))


def pad(node: NodeView) -> Tensor:
    shape = list(node.shape(0))
    pads = node.elements(1) if node.has_input(1) else node.attr("pads")
    axes = node.ints(3) if node.has_input(3) else range(len(shape))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if node.attr("mode", "") == "reflect" and is_static((before, after)) and max(before, after) > 0:
            node.assume_at_least(shape[axis], max(before, after) + 1)  # ONNX Runtime reflects only once
        shape[axis] = node.new_size() if before is None or after is None else shape[axis] + before + after
    return shaped(node, shape)


def depth_to_space(node: NodeView) -> Tensor:
    batch, channels, height, width = node.shape(0)
    block = node.attr("blocksize")
    return shaped(node, (batch, _divided(node, channels, block * block), height * block, width * block))


def space_to_depth(node: NodeView) -> Tensor:
    batch, channels, *spatial = node.shape(0)
    block = node.attr("blocksize")
    return shaped(node, (batch, channels * block * block, *(_divided(node, size, block) for size in spatial)))


def _divided(node: NodeView, size: Dim, parts: int) -> Dim:
    node.require_equal(parts * floor_div(size, parts), size)
    return floor_div(size, parts)


def center_crop_pad(node: NodeView) -> Tensor:
    shape = list(node.shape(0))
    for axis, size in zip(node.attr("axes", range(len(shape))), node.sizes(1), strict=True):
        shape[axis] = size
    return shaped(node, shape)


RULES: Rules = {
    "CenterCropPad": center_crop_pad,
    "Concat": concat,
    "DepthToSpace": depth_to_space,
    "Expand": expand,
    "Flatten": flatten,
    "Pad" + microsoft("Pad"): pad,
    "Reshape": reshape,
    "SpaceToDepth": space_to_depth,
    "Split": split,
    "Squeeze": squeeze,
    "Tile": tile,
    "Transpose": transpose,
    "Unsqueeze" + microsoft("ExpandDims"): unsqueeze,
}
