"""A graph as a provider is offered it: with ONNX Runtime's knowledge of shapes, which is less than ours."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from onnx import GraphProto

from onnxlens.model.dtypes import dtype_name
from onnxlens.model.graph import Graph, Node, Weight
from onnxlens.model.storage import Model
from onnxlens.model.view import ModelView
from onnxlens.shapes.binding import declared_axes, fixed_axes
from onnxlens.shapes.node_view import attributes
from onnxlens.shapes.schemas import schema_facts
from onnxlens.support.errors import ModelError


@dataclass(eq=False, repr=False)
class Operand:
    """A value that a node reads or writes. Checkers only read it."""

    name: str
    dtype: str | None = None
    shape: tuple[int | None, ...] | None = None
    """None for a dynamic axis, or altogether if the rank is unknown."""
    stored: bool = False
    """Whether it is an initializer."""
    constant: bool = False
    """Whether it is an initializer that no caller can override."""
    external: bool = False
    """Whether the model keeps it in an external data file."""
    graph_output: bool = False
    depth: int = 0
    """How many subgraphs down it is defined."""
    producer: OfferedNode | None = None
    consumers: list[OfferedNode] = field(default_factory=list)
    _source: tuple[Model, Weight] | None = None

    @property
    def rank(self) -> int | None:
        """How many axes it has, if that is known."""
        return None if self.shape is None else len(self.shape)

    @property
    def static(self) -> bool:
        """Whether its rank and every axis are known."""
        return self.shape is not None and None not in self.shape

    @property
    def in_raw_data(self) -> bool:
        """Whether it is a small initializer that is stored as raw bytes."""
        return bool(self._source and getattr(self._source[1].proto, "raw_data", b""))

    @cached_property
    def values(self) -> list[Any] | None:
        """A small initializer's contents, as a flat list."""
        if self._source is None:
            return None
        model, weight = self._source
        try:
            return model.array(weight.proto).ravel().tolist()
        except ModelError:  # its file is absent, so whatever needs it cannot be shown to hold
            return None


class OfferedNode:
    """A node, as a provider's checker sees it."""

    def __init__(self, node: Node, opsets: Mapping[str, int], operands: Mapping[str, Operand], depth: int) -> None:
        self._proto = node.proto
        self._in_loop = False
        self.name = node.name
        self.index = node.index
        """Rises through the graph, and is unique in the model."""
        self.has_subgraphs = bool(node.subgraphs)
        self.domain, self.op_type = node.op
        self.opsets = opsets
        """The model's opset versions, by domain."""
        self.version, self._defaults = schema_facts(*node.op, opsets.get(self.domain, 1))
        """The version of the op's schema: Relu in opset 12 has version 6."""
        self.depth = depth
        """0 in the main graph, and 1 or more in the body of an If, Loop or Scan."""
        self.inputs = [operands[name] if name else None for name in node.inputs]
        """None stands for an optional input that is listed with an empty name."""
        self.outputs = [operands[name] if name else None for name in node.outputs]
        self.reads = [operands[name] for name in node.reads]
        """The inputs that are given, and the outer values that its subgraphs read."""
        self.unit: Sequence[OfferedNode] = (self,)
        """The nodes that are judged together with this one, which comes first."""
        self.grouped_producers: frozenset[OfferedNode] = frozenset()
        """The producers of its inputs that are in the group which it would join."""

    def input(self, index: int) -> Operand | None:
        """An input, or None if it is left out."""
        return self.inputs[index] if index < len(self.inputs) else None

    @property
    def data(self) -> Operand:
        """The first input."""
        return self.input(0) or Operand("")

    @property
    def result(self) -> Operand:
        """The first output."""
        return next(iter(self.outputs), None) or Operand("")

    def attr(self, name: str, default: Any = None) -> Any:
        """An attribute as it is set, or else the schema's default, or else `default`."""
        return self._attributes.get(name, default)

    @cached_property
    def _attributes(self) -> dict[str, Any]:
        return {**self._defaults, **attributes(self._proto)}


@dataclass(frozen=True)
class Group:
    """Nodes that a provider would compile as one partition."""

    nodes: Sequence[OfferedNode]

    @cached_property
    def inputs(self) -> list[Operand]:
        """What it reads and does not produce, constants included."""
        own = set(self.nodes)
        return list(dict.fromkeys(o for node in self.nodes for o in node.reads if o.producer not in own))

    @cached_property
    def outputs(self) -> list[Operand]:
        """What it produces for other nodes, or for the graph to return."""
        own = set(self.nodes)
        made = (output for node in self.nodes for output in node.outputs if output)
        return [output for output in made if output.graph_output or not own.issuperset(output.consumers)]


class Offer:
    """A model's nodes for providers to judge. The model's declared shapes are believed."""

    def __init__(self, view: ModelView, external: Container[str], dtypes: Mapping[str, str | None]) -> None:
        """`dtypes` stand in where the model declares none, as the runtime knows every value's type."""
        self._dtypes = dtypes
        self._view = view
        self._external = external
        self._declared = {graph: _declared_types(graph.proto) for graph in view.graph.graphs()}

    def graphs(self) -> list[list[OfferedNode]]:
        """The nodes of the main graph and then of each subgraph, made anew, as judging them writes on them."""
        return list(self._offer(self._view.graph, {}, 0))

    def _offer(
        self, graph: Graph, outer: Mapping[str, Operand], depth: int, in_loop: bool = False
    ) -> Iterator[list[OfferedNode]]:
        operands = {name: outer[name] for name in graph.captured}
        for name in [value.name for value in graph.inputs] + [name for node in graph.nodes for name in node.outputs]:
            dtype, shape = self._declared[graph].get(name, (None, None))
            operands[name] = Operand(name, dtype or self._dtypes.get(name), shape, depth=depth)
        overridable = {value.name for value in graph.proto.input}
        for name, weight in graph.weights.items():
            operands[name] = Operand(
                name,
                weight.dtype,
                weight.shape,
                stored=True,
                constant=name not in overridable,
                external=name in self._external,
                depth=depth,
                _source=(self._view.model, weight),
            )
        for name in set(graph.outputs).difference(graph.captured):
            operands[name].graph_output = True
        nodes = [OfferedNode(node, self._view.opsets, operands, depth) for node in graph.nodes]
        for node in nodes:
            _connect(node)
            node._in_loop = in_loop
        yield nodes
        for owner in graph.nodes:
            for inner in owner.subgraphs.values():
                yield from self._offer(inner, operands, depth + 1, in_loop or owner.op != ("", "If"))


def _declared_types(graph: GraphProto) -> dict[str, tuple[str | None, tuple[int | None, ...] | None]]:
    values = (*graph.output, *graph.value_info, *graph.input)
    return {v.name: (dtype_name(v.type.tensor_type.elem_type), fixed_axes(declared_axes(v))) for v in values}


def _connect(node: OfferedNode) -> None:
    for operand in node.reads:
        if operand.depth == node.depth:  # a subgraph's reads count as its node's
            operand.consumers.append(node)
    for output in filter(None, node.outputs):
        output.producer = node
