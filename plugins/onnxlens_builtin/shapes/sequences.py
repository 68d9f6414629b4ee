"""Sequences whose length is known, and optionals."""

from __future__ import annotations

from collections.abc import Iterable

from onnxlens.api import Dim, NodeView, SizeError, Tensor, Unknown, dtype_name
from onnxlens_builtin.shapes.common import Rules, axis_in, shaped, with_axis
from onnxlens_builtin.shapes.layout import joined

_MAX_ITEMS = 4096


def _sequence(node: NodeView, items: Iterable[Tensor]) -> Tensor:
    return Tensor(node.dtype(0), items=tuple(items))


def _items(node: NodeView) -> list[Tensor]:
    items = node.input(0).items
    if items is None:
        raise Unknown("the length of its sequence is not known")
    return list(items)


def _position(node: NodeView, items: list[Tensor]) -> int:
    position = node.ints(1)[0] if node.has_input(1) else -1
    if not -len(items) <= position < len(items):
        raise SizeError(f"position {position} is outside a sequence of {len(items)}")
    return position


def sequence_at(node: NodeView) -> Tensor:
    items = _items(node)
    if node.elements(1) == [None] and len({item.shape for item in items}) == 1:
        return Tensor(items[0].dtype, items[0].shape)
    return items[_position(node, items)]


def sequence_insert(node: NodeView) -> Tensor:
    items = _items(node)
    items.insert(node.ints(2)[0] if node.has_input(2) else len(items), node.input(1))
    return _sequence(node, items)


def sequence_erase(node: NodeView) -> Tensor:
    items = _items(node)
    del items[_position(node, items)]
    return _sequence(node, items)


def split_to_sequence(node: NodeView) -> Tensor:
    shape, axis = node.shape(0), node.attr("axis", 0)
    if node.has_input(1) and node.shape(1):
        return _sequence(node, (shaped(node, with_axis(shape, axis, size)) for size in node.sizes(1)))
    length, part = shape[axis], node.ints(1)[0] if node.has_input(1) else 1
    if type(length) is not int or length > _MAX_ITEMS * part:
        raise Unknown("the length of its sequence depends on a size that is not bound, or is very large")
    keep = node.has_input(1) or node.attr("keepdims", 1)
    sizes = [[min(part, length - start)] if keep else [] for start in range(0, length, part)]
    return _sequence(node, (shaped(node, with_axis(shape, axis, *size)) for size in sizes))


def concat_from_sequence(node: NodeView) -> Tensor:
    items, axis = _items(node), node.attr("axis")
    shapes: list[tuple[Dim, ...]] = [item.shape for item in items if item.shape is not None]
    if not items or len(shapes) < len(items):
        raise Unknown("a tensor in its sequence has no known shape")
    if node.attr("new_axis", 0):
        axis = axis_in(axis, len(shapes[0]) + 1)
        shapes = [(*shape[:axis], 1, *shape[axis:]) for shape in shapes]
    return Tensor(items[0].dtype, joined(node, shapes, axis))


RULES: Rules = {
    "ConcatFromSequence": concat_from_sequence,
    "Optional OptionalGetElement": lambda node: node.input(0),
    "OptionalHasElement": lambda _: Tensor("bool", ()),
    "SequenceAt": sequence_at,
    "SequenceConstruct": lambda node: _sequence(node, map(node.input, range(len(node.inputs)))),
    "SequenceEmpty": lambda node: Tensor(dtype_name(node.attr("dtype", 1)), items=()),
    "SequenceErase": sequence_erase,
    "SequenceInsert": sequence_insert,
    "SequenceLength": lambda node: Tensor.of("int64", None if node.input(0).items is None else len(_items(node))),
    "SplitToSequence": split_to_sequence,
}
