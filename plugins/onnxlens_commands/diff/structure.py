"""A model as a web of vertices without names or scopes, with hashes of each one's surroundings."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from onnx import AttributeProto, TensorProto

from onnxlens.model.graph import Graph, Node, Weight, op_label
from onnxlens.model.storage import Model
from onnxlens.model.view import ModelView
from onnxlens.shapes.node_view import attribute_value
from onnxlens.shapes.schemas import schema_facts
from onnxlens.support.errors import ModelError

_SAMPLE_BYTES = 512
_SMALLEST_TELLING_WEIGHT = 64  # in bytes; smaller ones, such as axes, recur everywhere


class Edge(NamedTuple):
    """One output of a vertex."""

    vertex: Vertex
    output: int
    name: str


Source: TypeAlias = Edge | Weight | None


@dataclass(eq=False, repr=False)
class Vertex:
    """A node, or an input or output of a graph."""

    op: str
    name: str
    node: Node | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    sources: list[Source] = field(default_factory=list)
    """Its inputs and then, for control flow, what its subgraphs return."""
    readers: list[Vertex] = field(default_factory=list)
    fingerprint: Hashable = None
    """A sample of the large weights that it reads."""
    above: int = 0
    """A hash of it and all that it depends on."""
    below: int = 0
    """A hash of it and all that depends on it."""

    @property
    def computes(self) -> bool:
        """False for a graph's input, and for a node that only prepares weights, as by dequantizing them."""
        return any(isinstance(source, Edge) for source in self.sources)

    @cached_property
    def own(self) -> int:
        """A hash of its op and attributes."""
        return hash((self.op, repr(sorted(self.attributes.items()))))

    @cached_property
    def nearby(self) -> int:
        """A hash of its op and its readers' ops."""
        return hash((self.op, *sorted(reader.op for reader in self.readers)))


class Structure:
    """A model's vertices in running order, with those of its subgraphs."""

    def __init__(self, view: ModelView) -> None:
        self.view = view
        self.vertices: list[Vertex] = []
        self._samples: dict[Weight, bytes] = {}
        self.inputs, results = self._add_graph(view.graph, {}, "input")
        self.outputs = [
            self._add(Vertex("output", name, sources=[source]))
            for name, source in zip(view.graph.outputs, results, strict=True)
        ]
        for vertex in reversed(self.vertices):
            vertex.below = hash((vertex.own, *sorted(reader.below for reader in vertex.readers)))

    def _add_graph(self, graph: Graph, outer: Mapping[str, Source], role: str) -> tuple[list[Vertex], list[Source]]:
        values: dict[str, Source] = {"": None, **{name: outer[name] for name in graph.captured}, **graph.weights}
        inputs = [self._add(Vertex(role, v.name, attributes={"position": i})) for i, v in enumerate(graph.inputs)]
        values |= {vertex.name: Edge(vertex, 0, vertex.name) for vertex in inputs}
        for node in graph.nodes:
            sources = [values[name] for name in node.inputs]
            while sources and sources[-1] is None:
                sources.pop()
            for _, body in sorted(node.subgraphs.items()):
                sources += self._add_graph(body, values, "body input")[1]
            vertex = self._add(
                Vertex(op_label(node.op), node.name, node, self._attributes(node), self._defaults(node), sources)
            )
            values |= {name: Edge(vertex, index, name) for index, name in enumerate(node.outputs) if name}
        return inputs, [values[name] for name in graph.outputs]

    def _add(self, vertex: Vertex) -> Vertex:
        samples = [self.sample(source) for source in vertex.sources if isinstance(source, Weight)]
        vertex.fingerprint = tuple(sample for sample in samples if len(sample) >= _SMALLEST_TELLING_WEIGHT) or None
        vertex.above = hash((vertex.own, *map(self._source_hash, vertex.sources)))
        for source in vertex.sources:
            if isinstance(source, Edge):
                source.vertex.readers.append(vertex)
        self.vertices.append(vertex)
        return vertex

    def _source_hash(self, source: Source) -> Hashable:
        if isinstance(source, Weight):
            sample = self.sample(source)
            return source.shape, sample if len(sample) < _SMALLEST_TELLING_WEIGHT else None
        return source and (source.vertex.above, source.output)

    def sample(self, weight: Weight) -> bytes:
        """A weight's first bytes, which are enough to tell it from others."""
        if weight not in self._samples:
            self._samples[weight] = _first_bytes(self.view.model, weight)
        return self._samples[weight]

    def _attributes(self, node: Node) -> dict[str, Any]:
        """Without those at their defaults, so that spelling one out is no change."""
        given = {a.name: self._attribute(a) for a in node.proto.attribute if a.name not in node.subgraphs}
        defaults = self._defaults(node)
        return {name: value for name, value in given.items() if name not in defaults or defaults[name] != value}

    def _defaults(self, node: Node) -> Mapping[str, Any]:
        return schema_facts(*node.op, self.view.opsets.get(node.op[0], 1))[1]

    def _attribute(self, attribute: AttributeProto) -> Any:
        if attribute.type == AttributeProto.TENSOR:
            array = self.view.model.array(attribute.t)
            return f"{array.dtype} {array.tolist()}"
        return attribute_value(attribute)


def _first_bytes(model: Model, weight: Weight) -> bytes:
    proto = weight.proto if isinstance(weight.proto, TensorProto) else weight.proto.values
    try:
        if proto.data_location == TensorProto.EXTERNAL:
            extent = model.extent(proto)
            return b"".join(model.read(extent._replace(length=min(extent.length, _SAMPLE_BYTES))))
        return (proto.raw_data or (b"" if weight.dtype == "string" else model.array(proto).tobytes()))[:_SAMPLE_BYTES]
    except ModelError:  # the weights file is absent
        return b""
