"""What a rule of retargeting is given."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from typing import Any, TypeAlias

import numpy as np
from onnx import helper

from onnxlens.api import Array, Dim, Draft, GraphEditor, Release, TypedNode, dtype_code, numpy_dtype, require

Value: TypeAlias = str | Array
"""A name in the graph, or a constant."""


class Lowering(Draft):
    """A draft that knows the node's types in any subgraph, and the release that must run it."""

    def __init__(self, graph: GraphEditor, typed: TypedNode, release: Release) -> None:
        super().__init__(graph, typed.proto)
        self.typed = typed
        self.release = release
        self.source = graph.editor.opset
        self.target = min(self.source, release.opsets[""])

    @property
    def fits(self) -> bool:
        """Whether the release has a kernel for the node as it is."""
        return self.release.obstacle(self.typed) is None

    def crosses(self, opset: int) -> bool:
        """Whether what came with this opset is being lost."""
        return self.target < opset <= self.source

    def dtype(self, index: int = 0) -> str:
        dtype = self.typed.inputs[index]
        require(dtype, f"the type of its input {index} is not known")
        return str(dtype)

    def number(self, value: object, dtype: str | None = None) -> Array:
        """By default, in the type of the first input."""
        return np.asarray(value).astype(numpy_dtype(dtype or self.dtype()))

    def cast(self, value: str, old: str, new: str) -> str:
        """Adds nothing if the types are the same."""
        return value if old == new else self.Cast(value, to=dtype_code(new))

    def open_size(self, index: int, axis: int) -> Dim | None:
        """The size of an input's axis, as a number or a formula, if it is known."""
        shape = self.graph.tensor(self.input(index)).shape
        return self.graph.resolved(shape[axis]) if shape else None

    def fixed_size(self, index: int, axis: int) -> int | None:
        """The size of an input's axis, if it is always the same."""
        size = self.open_size(index, axis)
        return size if type(size) is int else None

    def size(self, value: str, axis: int) -> str:
        """The size of an axis when the model runs, as a scalar."""
        return self.Gather(self.Shape(value), np.array(axis, np.int64))

    def count_to(self, end: Value) -> str:
        return self.Range(np.array(0, np.int64), end, np.array(1, np.int64))

    def unsqueezed(self, value: Value, *axes: int) -> str:
        return self.Unsqueeze(value, axes=list(axes))

    def finish(self, *other_outputs: str) -> None:
        """Commit an op with several outputs. The last node makes the first, and these become the others."""
        first, *others = self.node.output
        pairs = [(value, name) for value, name in zip(other_outputs, others, strict=False) if name]
        self.commit()
        last = self.graph.producer(first)
        if last and pairs:
            copies = [helper.make_node("Identity", [value], [name]) for value, name in pairs]
            self.graph.replace(last, [copy(last), *copies])
        self.graph.remove_dead(other_outputs)

    def restate(self, *inputs: str, **attributes: Any) -> None:
        """Replace the node by its form in the older opset, which a draft would adapt to the model's."""
        restated = helper.make_node(self.node.op_type, inputs, self.node.output, self.node.name, **attributes)
        restated.metadata_props.extend(self.node.metadata_props)
        self.graph.replace(self.node, [restated])


Rule: TypeAlias = Callable[[Lowering], str | None]
"""Drafts a replacement and says what it did, returns None to keep the node, or raises `Unsuitable`.

The draft is committed for it, unless it has replaced the node itself.
"""


def below(opset: int, rule: Rule) -> Rule:
    """A rule that applies only where what came with this opset is being lost."""
    return lambda draft: rule(draft) if draft.crosses(opset) else None
