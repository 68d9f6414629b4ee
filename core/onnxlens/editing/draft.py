"""Drafting the nodes that replace one, and refusing with a reason."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, defs, helper

from onnxlens.algebra.types import Shape
from onnxlens.editing.editor import GraphEditor
from onnxlens.model.dtypes import is_float, numpy_dtype
from onnxlens.model.graph import plain_domain
from onnxlens.model.storage import Array
from onnxlens.shapes.node_view import attribute_value, attributes


class Unsuitable(Exception):
    """Why a node that looked like a match is left alone."""


def require(holds: object, reason: str) -> None:
    """Raise `Unsuitable` unless this holds. The reason reads as a sentence about the node: "it also crops"."""
    if not holds:
        raise Unsuitable(reason)


class Signature(NamedTuple):
    """An op at some opset."""

    inputs: Sequence[str]
    defaults: Mapping[str, Any]
    """Of every attribute, with None where it has none."""


@cache
def signature(domain: str, op_type: str, opset: int) -> Signature:
    """Empty for an op that ONNX does not define there."""
    if plain_domain(domain) or not defs.has(op_type, opset):
        return Signature((), {})
    schema = defs.get_schema(op_type, opset)
    defaults = {name: each.default_value for name, each in schema.attributes.items()}
    return Signature(
        [each.name for each in schema.inputs],
        {name: attribute_value(default) if default.type else None for name, default in defaults.items()},
    )


class Draft:
    """The nodes that will replace one. Nothing touches the model until `commit`.

    `draft.Relu(x)` is short for `draft.add("Relu", x)`. An operand is an input's index, or a value's name.
    """

    def __init__(self, graph: GraphEditor, node: NodeProto, options: Any = None) -> None:
        self.graph = graph
        self.node = node
        self.options = options
        """In a `rewrite`, the transform's options."""
        self._nodes: list[tuple[NodeProto, Sequence[str | Array]]] = []

    def __getattr__(self, op_type: str) -> Callable[..., str]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return partial(self.add, op_type)

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """Those that the node sets."""
        return attributes(self.node)

    def input(self, index: int) -> str:
        """The name of an input, which is empty for an optional one that is left out."""
        return self.node.input[index] if index < len(self.node.input) else ""

    def setting(self, name: str) -> Any:
        """An attribute or its default. Where the opset makes it an input, as it does `axes`, that constant."""
        known = signature(self.node.domain, self.node.op_type, self.graph.editor.opset)
        if name not in known.inputs:
            return self.attributes.get(name, known.defaults.get(name))
        source = self.input(known.inputs.index(name))
        return self.constant(source, f"input '{name}'").tolist() if source else None

    def shape(self, operand: int | str = 0) -> Shape:
        """Raises `Unsuitable` if it is not known."""
        shape = self.graph.tensor(self._name(operand)).shape
        if shape is None:
            raise Unsuitable("the shape of its input is not known")
        return tuple(map(self.graph.resolved, shape))

    def constant(self, operand: int | str, what: str = "operand") -> Array:
        """Raises `Unsuitable` if it is not one, saying `what` it is."""
        array = self.graph.constant(self._name(operand))
        if array is None:
            raise Unsuitable(f"its {what} is not constant")
        return array

    def floats(self, values: object) -> Array:
        """Numbers in the type of the node's first input."""
        dtype = self.graph.tensor(self.node.input[0]).dtype
        require(is_float(dtype), "its input is not known to be of a float type")
        return np.asarray(values).astype(numpy_dtype(dtype))

    def add(self, op_type: str, *inputs: str | Array, **settings: Any) -> str:
        """Add a node and return its output. An array becomes a constant, and so does a setting that is an input."""
        return self.add_several(op_type, 1, *inputs, **settings)[0]

    def add_several(self, op_type: str, count: int, *inputs: str | Array, **settings: Any) -> list[str]:
        """Add a node with this many outputs, and return them."""
        editor = self.graph.editor
        domain = settings.get("domain", "")
        is_too_new = not domain and defs.has(op_type) and not defs.has(op_type, editor.opset)
        require(not is_too_new, f"opset {editor.opset} has no {op_type}")
        operands = list(inputs)
        for index, formal in enumerate(signature(domain, op_type, editor.opset).inputs):
            if formal in settings:
                operands += [""] * (index - len(operands))
                operands.append(np.asarray(settings.pop(formal)))
        name = editor.fresh(f"{self.node.name or self.node.output[0]}_{op_type}")
        outputs = [editor.fresh(f"{name}_output") for _ in range(count)]
        self._nodes.append((helper.make_node(op_type, [], outputs, name, **settings), operands))
        return outputs

    def commit(self, more_outputs: Sequence[str] = ()) -> None:
        """The last node that was added takes over the old node's output and, if it is of the same op, its name."""
        last = self._nodes[-1][0]
        last.output[:] = [self.node.output[0], *more_outputs]
        if self.node.doc_string:
            last.doc_string = self.node.doc_string
        nodes = self._finished()
        if len(nodes) == 1 and last.op_type == self.node.op_type:
            last.name = self.node.name
        self.graph.replace(self.node, nodes)

    def become(self, value: str) -> bool:
        """Commit, with this value as the result. It may be one that exists. False if that changes nothing."""
        if self._nodes and self._nodes[-1][0].output == [value]:
            self.commit()
            return True
        self.insert()
        return self.graph.bypass(self.node, [value])

    def insert(self) -> None:
        """Put the drafted nodes before the node, which stays."""
        self.graph.insert(self.graph.position(self.node), self._finished())

    def _finished(self) -> list[NodeProto]:
        for node, inputs in self._nodes:
            node.input[:] = [self._stored(node, operand) for operand in inputs]
            node.metadata_props.extend(self.node.metadata_props)
            if node.domain:
                self.graph.editor.import_domain(node.domain, 1)
        return [node for node, _ in self._nodes]

    def _stored(self, node: NodeProto, operand: str | Array) -> str:
        return operand if isinstance(operand, str) else self.graph.add_constant(f"{node.name}_constant", operand)

    def _name(self, operand: int | str) -> str:
        return operand if isinstance(operand, str) else self.node.input[operand]
