"""What rewrites of single nodes share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from onnxlens.api import Array, Editor, GraphEditor, Shape, Transform, is_float, numpy_dtype


class Unsuitable(Exception):
    """Why a node that looked like a match is left alone."""


def require(holds: object, reason: str) -> None:
    if not holds:
        raise Unsuitable(reason)


def attributes(node: NodeProto) -> dict[str, Any]:
    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


def optional_input(node: NodeProto, index: int) -> str:
    return node.input[index] if index < len(node.input) else ""


def scalar(graph: GraphEditor, name: str) -> float | None:
    """The value, if it is one constant number."""
    array = graph.constant(name) if graph.tensor(name).is_small else None
    return float(array.item()) if array is not None and array.size == 1 else None


class Draft:
    """The nodes that will replace one. Nothing touches the model until `commit`."""

    def __init__(self, graph: GraphEditor, node: NodeProto) -> None:
        self.graph = graph
        self.node = node
        self.attributes = attributes(node)
        self._stem = node.name or node.output[0]
        self._nodes: list[tuple[NodeProto, Sequence[str | Array]]] = []

    def shape(self, index: int = 0) -> Shape:
        shape = self.graph.tensor(self.node.input[index]).shape
        if shape is None:
            raise Unsuitable("the shape of its input is not known")
        return shape

    def constant(self, index: int, what: str) -> Array:
        array = self.graph.constant(self.node.input[index])
        if array is None:
            raise Unsuitable(f"its {what} is not constant")
        return array

    def floats(self, values: object) -> Array:
        """Numbers in the type of the node's first input."""
        dtype = self.graph.tensor(self.node.input[0]).dtype
        require(is_float(dtype), "its input is not known to be of a float type")
        return np.asarray(values).astype(numpy_dtype(dtype))

    def add(self, op_type: str, *inputs: str | Array, **settings: Any) -> str:
        """Add a node and return its output. An input that is an array becomes a constant."""
        name = self.graph.editor.fresh(f"{self._stem}_{op_type}")
        output = self.graph.editor.fresh(f"{name}_output")
        self._nodes.append((helper.make_node(op_type, [], [output], name, **settings), inputs))
        return output

    def commit(self, more_outputs: Sequence[str] = ()) -> None:
        """The last node that was added takes over the old node's output."""
        last = self._nodes[-1][0]
        last.output[:] = [self.node.output[0], *more_outputs]
        for node, inputs in self._nodes:
            node.input[:] = [
                i if isinstance(i, str) else self.graph.add_constant(f"{node.name}_constant", i) for i in inputs
            ]
            node.metadata_props.extend(self.node.metadata_props)
        if self.node.doc_string:
            last.doc_string = self.node.doc_string
        self.graph.replace(self.node, [node for node, _ in self._nodes])


def node_rewrite(name: str, summary: str, ops: str, rewrite: Callable[[Draft], str | None], **more: Any) -> Transform:
    """`rewrite` drafts a replacement and says what it did, returns None to pass, or raises `Unsuitable`."""

    def apply(editor: Editor, options: object) -> None:
        for graph in editor.graphs():
            for node in graph.nodes(*ops.split()):
                draft = Draft(graph, node)
                try:
                    what = rewrite(draft)
                    require(not what or editor.opset >= 7, "the model's opset is below 7")
                except Unsuitable as reason:
                    editor.left(node, str(reason))
                    continue
                if what:
                    draft.commit()
                    editor.changed(what)

    op_types = tuple(op.rpartition("::")[2] for op in ops.split())
    return Transform(name=name, summary=summary, apply=apply, rewrites=op_types, **more)


def indices(*values: Any) -> Array:
    return np.array(values, np.int64)
