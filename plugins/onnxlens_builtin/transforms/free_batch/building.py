"""New nodes, and arithmetic on sizes that are known either now or only in a run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any, TypeAlias

from onnx import NodeProto, helper

from onnxlens.api import GraphEditor
from onnxlens_builtin.transforms.rewriting import indices, set_attributes

Size: TypeAlias = int | str
"""A number, or the name of a vector that holds one."""

_HAS_ALLOWZERO = 14


class Builder:
    """Makes nodes for one graph. One that is asked for twice is made once."""

    def __init__(self, graph: GraphEditor, source: str, axis: int) -> None:
        """The batch is read from this axis of the input `source`."""
        self._graph = graph
        self._source = source
        self._axis = axis
        self._made: dict[object, str] = {}
        self._pending: list[NodeProto] = []
        self.beside = NodeProto()
        """The node that new ones serve. They are named after it, and belong to its module."""

    def take(self) -> list[NodeProto]:
        """The nodes that were made since the last call."""
        nodes = self._pending
        self._pending = []
        return nodes

    def add(self, op_type: str, *inputs: str, **settings: Any) -> str:
        """Returns the node's output."""
        key = op_type, inputs, repr(settings)
        if key not in self._made:
            editor = self._graph.editor
            name = editor.fresh(f"{self.beside.name or 'batch'}_{op_type}")
            self._made[key] = editor.fresh(f"{name}_output")
            node = helper.make_node(op_type, inputs, [self._made[key]], name, **settings)
            node.metadata_props.extend(self.beside.metadata_props)
            self._pending.append(node)
        return self._made[key]

    def rename(self, old: str, new: str) -> None:
        """Give the output of the last node another name."""
        self._pending[-1].output[0] = new
        self._made = {key: new if name == old else name for key, name in self._made.items()}

    @property
    def batch(self) -> str:
        """The number of samples."""
        return self.measured(self._source, self._axis)

    def measured(self, name: str, axis: int) -> str:
        """The size that a value's axis has in the run."""
        return self.entry(self.add("Shape", name), axis)

    def entry(self, vector: str, index: int) -> str:
        """One size out of a shape."""
        return self.add("Gather", vector, self.vector([index]))

    def vector(self, sizes: Sequence[Size]) -> str:
        """A shape."""
        if all(isinstance(size, int) for size in sizes):
            key = tuple(sizes)
            if key not in self._made:
                self._made[key] = self._graph.add_constant("batch_sizes", indices(*sizes))
            return self._made[key]
        parts = [size if isinstance(size, str) else self.vector([size]) for size in sizes]
        return parts[0] if len(parts) == 1 else self.add("Concat", *parts, axis=0)

    def ones_but(self, rank: int, axis: int, size: Size) -> str:
        """A shape of ones, with `size` at this axis."""
        return self.vector([size if index == axis else 1 for index in range(rank)])

    def with_entry(self, vector: str, length: int, index: int, size: int) -> str:
        """A shape with one size replaced."""
        cleared = self.add("Mul", vector, self.ones_but(length, index, 0))
        return self.add("Add", cleared, self.vector([size * (each == index) for each in range(length)]))

    def product(self, sizes: Iterable[Size]) -> Size:
        """A number if all of them are."""
        factors = list(sizes)
        result: Size = prod(size for size in factors if isinstance(size, int))
        for name in (size for size in factors if isinstance(size, str)):
            result = name if result == 1 else self.add("Mul", name, self.vector([result]))
        return result

    def quotient(self, size: Size, divisor: Size) -> Size:
        """For a size that the divisor goes into."""
        if isinstance(size, int) and isinstance(divisor, int):
            return size // divisor
        if size == divisor:
            return 1
        return size if divisor == 1 else self.add("Div", self.vector([size]), self.vector([divisor]))

    def target(self, sizes: Sequence[Size], axis: int) -> str:
        """A Reshape's target, from one sample's sizes. It is a constant if it can be, as runtimes fuse those best."""
        others = [*sizes[:axis], *sizes[axis + 1 :]]
        is_implied = sizes[axis] == -1 or all(isinstance(size, int) and size > 0 for size in others)
        whole = -1 if is_implied else self.product([sizes[axis], self.batch])
        return self.vector([*sizes[:axis], whole, *sizes[axis + 1 :]])

    def with_last_axis(self, name: str) -> str:
        """With an axis of size 1 after the others."""
        if self._graph.editor.opset < 13:
            return self.add("Unsqueeze", name, axes=[-1])
        return self.add("Unsqueeze", name, self.vector([-1]))

    def reshaped(self, name: str, sizes: Sequence[Size], axis: int) -> str:
        """With these sizes for each sample, and the batch in this axis."""
        return self._reshape(name, self.target(self._safe_if_empty(sizes), axis), sizes)

    def regrouped(self, name: str, sizes: Sequence[Size]) -> str:
        """With these sizes, for a value that serves all samples."""
        return self._reshape(name, self.vector(self._safe_if_empty(sizes)), sizes)

    def _safe_if_empty(self, sizes: Sequence[Size]) -> list[Size]:
        """A size that comes out as 0, as a shifted sequence of one token does, must not be taken for one to copy.

        Before `allowzero`, only a -1 can stand for it.
        """
        safe = list(sizes)
        doubtful = [index for index, size in enumerate(sizes) if isinstance(size, str) or size == 0]
        if doubtful and self._graph.editor.opset < _HAS_ALLOWZERO:
            safe[doubtful[-1]] = -1
        return safe

    def _reshape(self, name: str, target: str, sizes: Sequence[Size]) -> str:
        may_be_empty = any(isinstance(size, str) or size == 0 for size in sizes)
        if may_be_empty and self._graph.editor.opset >= _HAS_ALLOWZERO:
            return self.add("Reshape", name, target, allowzero=1)
        return self.add("Reshape", name, target)


def name_squeezed_axes(graph: GraphEditor, node: NodeProto, axes: Sequence[int]) -> None:
    """Make a Squeeze drop just these."""
    if not axes:
        node.op_type = "Identity"
        del node.input[1:]
    elif graph.editor.opset < 13:
        set_attributes(node, axes=axes)
    else:
        node.input[1:] = [graph.add_constant("squeezed_axes", indices(*axes))]
