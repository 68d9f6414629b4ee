"""Sequences and optionals. A sequence whose length is a formula must hold tensors of one shape."""

from __future__ import annotations

from collections.abc import Iterable

from onnxlens.api import Dim, NodeView, SizeError, Tensor, Unknown, dtype_name, is_static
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
    if repeated := node.input(0).repeated:
        if (position := node.elements(1)[0]) is not None:
            node.require_at_least(repeated[1], position + 1)
        return repeated[0]
    items = _items(node)
    if not is_static(node.elements(1)) and len({item.shape for item in items}) == 1:
        return Tensor(items[0].dtype, items[0].shape)
    return items[_position(node, items)]


def sequence_insert(node: NodeView) -> Tensor:
    repeated = node.input(0).repeated
    if repeated and repeated[0].shape == node.shape(1):
        return Tensor(node.dtype(0), repeated=(repeated[0], repeated[1] + 1))
    items = _items(node)
    items.insert(node.ints(2)[0] if node.has_input(2) else len(items), node.input(1))
    return _sequence(node, items)


def sequence_erase(node: NodeView) -> Tensor:
    items = _items(node)
    del items[_position(node, items)]
    return _sequence(node, items)


def split_to_sequence(node: NodeView) -> Tensor:
    shape = node.shape(0)
    axis = node.attr("axis", 0)
    if node.has_input(1) and node.shape(1):
        return _sequence(node, (shaped(node, with_axis(shape, axis, size)) for size in node.sizes(1)))
    length = shape[axis]
    part = node.ints(1)[0] if node.has_input(1) else 1
    # The specification ignores keepdims where a size is given, but PyTorch's unbind needs it.
    keep = part != 1 or node.attr("keepdims", 1)
    if type(length) is not int or length > _MAX_ITEMS * part:
        if part != 1:
            raise Unknown("the length of its sequence depends on a size that is not bound, or is very large")
        item = shaped(node, with_axis(shape, axis, 1) if keep else with_axis(shape, axis))
        return Tensor(node.dtype(0), repeated=(item, length))
    sizes = [[min(part, length - start)] if keep else [] for start in range(0, length, part)]
    return _sequence(node, (shaped(node, with_axis(shape, axis, *size)) for size in sizes))


def concat_from_sequence(node: NodeView) -> Tensor:
    if repeated := node.input(0).repeated:
        return _joined_repeats(node, *repeated)
    items = _items(node)
    axis = node.attr("axis")
    shapes: list[tuple[Dim, ...]] = [item.shape for item in items if item.shape is not None]
    if not items or len(shapes) < len(items):
        raise Unknown("a tensor in its sequence has no known shape")
    if node.attr("new_axis", 0):
        axis = axis_in(axis, len(shapes[0]) + 1)
        shapes = [(*shape[:axis], 1, *shape[axis:]) for shape in shapes]
    return Tensor(items[0].dtype, joined(node, shapes, axis))


def _joined_repeats(node: NodeView, item: Tensor, length: Dim) -> Tensor:
    shape = item.shape or ()
    stacks = node.attr("new_axis", 0)
    axis = axis_in(node.attr("axis"), len(shape) + stacks)
    node.require_at_least(length, 1)
    joined_axis = (length, *shape[axis : axis + 1]) if stacks else (length * shape[axis],)
    return Tensor(item.dtype, (*shape[:axis], *joined_axis, *shape[axis + 1 :]))


def sequence_length(node: NodeView) -> Tensor:
    sequence = node.input(0)
    if sequence.repeated:
        return Tensor.of("int64", sequence.repeated[1])
    return Tensor.of("int64", None if sequence.items is None else len(sequence.items))


RULES: Rules = {
    "ConcatFromSequence": concat_from_sequence,
    "Optional OptionalGetElement": lambda node: node.input(0),
    "OptionalHasElement": lambda _: Tensor("bool", ()),
    "SequenceAt": sequence_at,
    "SequenceConstruct": lambda node: _sequence(node, map(node.input, range(len(node.inputs)))),
    "SequenceEmpty": lambda node: Tensor(dtype_name(node.attr("dtype", 1)), items=()),
    "SequenceErase": sequence_erase,
    "SequenceInsert": sequence_insert,
    "SequenceLength": sequence_length,
    "SplitToSequence": split_to_sequence,
}
