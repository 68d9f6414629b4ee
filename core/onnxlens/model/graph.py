"""The graph as analyses see it: nodes in running order, functions inlined, Constant nodes as weights."""

from __future__ import annotations

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from onnx import (
    AttributeProto,
    GraphProto,
    NodeProto,
    OperatorSetIdProto,
    SparseTensorProto,
    TensorProto,
    ValueInfoProto,
)

from onnxlens.model.dtypes import dtype_bits, dtype_name
from onnxlens.model.storage import AnyTensor, dense_parts, payload_bytes
from onnxlens.support.errors import ModelError

OpKey: TypeAlias = tuple[str, str]
"""An op's domain and type. The default domain is the empty string."""

_NO_SUBGRAPHS: Mapping[str, Graph] = {}  # shared, to spare each node a dict


def op_label(op: OpKey) -> str:
    """Such as "Conv" or "com.microsoft::Gelu"."""
    return f"{op[0]}::{op[1]}" if op[0] else op[1]


def plain_domain(domain: str) -> str:
    """The default domain has two spellings, and this gives the empty one."""
    return "" if domain == "ai.onnx" else domain


def op_key(node: NodeProto) -> OpKey:
    """A node's domain and type."""
    return plain_domain(node.domain), node.op_type


def opset_versions(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    """The imported version of each domain."""
    return {plain_domain(str(entry.domain)): entry.version for entry in imports}


def require_text(*names: str) -> None:
    """protobuf hands over a string that is not UTF-8 as bytes."""
    try:
        "".join(names)
    except TypeError:
        name = next(name for name in names if not isinstance(name, str))
        raise ModelError(f"The name {name!r:.60} is not UTF-8, so the model is damaged. Export it again.") from None


class Weight:
    """A stored tensor: an initializer, a sparse initializer or the value of a Constant node."""

    __slots__ = ("dtype", "name", "proto", "shape")

    def __init__(self, name: str, proto: AnyTensor) -> None:
        require_text(name)
        self.name = name
        self.proto = proto
        self.shape = tuple(proto.dims[:])
        self.dtype = dtype_name((proto.values if isinstance(proto, SparseTensorProto) else proto).data_type)
        if self.shape and min(self.shape) < 0:
            raise ModelError(f"Tensor '{name}' has the negative shape {list(self.shape)}. Export again.")

    @property
    def stored_bytes(self) -> int:
        """What its elements, and any indices, take in the file."""
        if isinstance(self.proto, TensorProto) and (bits := dtype_bits(self.dtype)):  # spares reading the proto
            return (math.prod(self.shape) * bits + 7) // 8
        return sum(map(payload_bytes, dense_parts(self.proto)))


class Node:
    """A node of the view. It is named after its first output if it has no name of its own."""

    __slots__ = (
        "attributes", "index", "inputs", "metadata", "name", "op", "outputs", "proto", "reads", "subgraphs", "written"
    )  # fmt: skip

    def __init__(
        self,
        proto: NodeProto,
        op: OpKey,
        indices: Iterator[int],
        build: Callable[[GraphProto], Graph],
        written: NodeProto,
    ) -> None:
        # Merely reading a list that is not set costs protobuf 300 bytes for as long as the node is held.
        given = {field.name: value for field, value in proto.ListFields()}
        self.proto = proto
        self.op = op
        self.attributes: Sequence[AttributeProto] = given.get("attribute", ())[:]
        self.metadata = given.get("metadata_props", ()) if written is proto else written.metadata_props
        self.subgraphs = {each.name: build(each.g) for each in self.attributes if each.HasField("g")} or _NO_SUBGRAPHS
        self.index = next(indices)
        """Unique in the model, and the same at any sizes."""
        self.written = written
        """The node in the file: `proto` itself, or the function call that it came from."""
        self.inputs: list[str] = given.get("input", [])[:]
        self.outputs: list[str] = given.get("output", [])[:]
        self.name: str = given.get("name") or self.first_output
        self.reads = [name for name in self.inputs if name] if "" in self.inputs else self.inputs
        """The named inputs, and the outer values that subgraphs read."""
        for graph in self.subgraphs.values():
            self.reads = [*self.reads, *graph.captured]

    @property
    def first_output(self) -> str:
        """The first output that is named, or failing that the op's type."""
        return next(filter(None, self.outputs), self.op[1])

    def __str__(self) -> str:
        return f"{op_label(self.op)} node '{self.name}'"


class Graph:
    """The main graph or a subgraph, with its nodes in running order."""

    def __init__(self, proto: GraphProto, nodes: list[Node], weights: dict[str, Weight]) -> None:
        self.proto = proto
        self.weights = weights
        self.inputs: list[ValueInfoProto] = [value for value in proto.input if value.name not in weights]
        self.outputs: list[str] = [value.name for value in proto.output]
        given = {value.name for value in self.inputs} | weights.keys()
        producers = _producers(nodes, given)
        self.nodes = _sorted(nodes, producers)
        read = dict.fromkeys([*(name for node in nodes for name in node.reads), *self.outputs])
        require_text(*given, *producers, *read, *(text for node in nodes for text in (node.name, *node.op)))
        self.captured = [name for name in read if name not in producers and name not in given]
        """The values that this graph takes from the graphs around it."""

    def graphs(self) -> Iterator[Graph]:
        """This graph and all those inside it."""
        yield self
        for node in self.nodes:
            for graph in node.subgraphs.values():
                yield from graph.graphs()

    def all_nodes(self) -> list[Node]:
        """Its nodes and those of its subgraphs."""
        return [node for graph in self.graphs() for node in graph.nodes]

    def all_weights(self) -> list[Weight]:
        """Each once, though a function's own appear at every call."""
        return list(dict.fromkeys(weight for graph in self.graphs() for weight in graph.weights.values()))

    def rename_repeated_nodes(self) -> None:
        """Nodes that share a name are named after their outputs."""
        nodes = self.all_nodes()
        uses = Counter(node.name for node in nodes)
        for node in nodes:
            if uses[node.name] > 1:
                node.name = node.first_output


def _producers(nodes: list[Node], given: set[str]) -> dict[str, int]:
    producers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in node.outputs:
            if name in producers or name in given:
                raise ModelError(f"The value '{name}' is produced twice, once by {node}. Rename one of them.")
            if name:
                producers[name] = position
    return producers


def _sorted(nodes: list[Node], producers: dict[str, int]) -> list[Node]:
    """File order, except that a node waits for its producers."""
    if all(producers.get(name, -1) < position for position, node in enumerate(nodes) for name in node.reads):
        return nodes
    waiting = [{producers[name] for name in node.reads if name in producers} for node in nodes]
    consumers = defaultdict(list)
    for position, sources in enumerate(waiting):
        for source in sources:
            consumers[source].append(position)
    ready = [position for position, sources in enumerate(waiting) if not sources]
    order = []
    while ready:
        done = heapq.heappop(ready)
        order.append(nodes[done])
        for position in consumers[done]:
            waiting[position].remove(done)
            if not waiting[position]:
                heapq.heappush(ready, position)
    if len(order) < len(nodes):
        node = nodes[_on_cycle(waiting)]
        raise ModelError(f"The graph has a cycle through {node}, so it cannot run. Export it again.")
    return order


def _on_cycle(waiting: list[set[int]]) -> int:
    position = next(index for index, sources in enumerate(waiting) if sources)
    seen = set()
    while position not in seen:
        seen.add(position)
        position = min(waiting[position])
    return position
