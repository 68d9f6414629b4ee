"""Building the graph view of a model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from functools import partial
from itertools import count
from typing import NamedTuple

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto

from onnxlens.model.functions import instantiate
from onnxlens.model.graph import Graph, Node, OpKey, Weight, op_key, op_label, opset_versions, require_text
from onnxlens.model.storage import AnyTensor, Model
from onnxlens.support.errors import ModelError

MAX_NESTING = 64
MAX_EXPANDED_NODES = 1_000_000

_CONSTANT = ("", "Constant")


class _Call(NamedTuple):
    """The function call whose body is being inlined."""

    written: NodeProto
    function: FunctionProto
    prefix: str


class ModelView:
    """A model's graph, checked and ready to walk. The model is left as it is.

    Calls of local functions are inlined, except those of the ops in `opaque`.
    """

    def __init__(self, model: Model, opaque: Container[OpKey] = ()) -> None:
        self.model = model
        self.op_counts: Counter[OpKey] = Counter()
        """The model as written: a function call is one op, and subgraphs are included."""
        self.opsets: dict[str, int] = {"": 1}
        for function in model.proto.functions:
            self.opsets |= opset_versions(function.opset_import)
        self.opsets |= opset_versions(model.proto.opset_import)
        self._functions = {(f.domain, f.name, f.overload): f for f in model.proto.functions}
        self.opaque = opaque
        self._indices = count()
        self._ops: dict[OpKey, OpKey] = {}
        self._function_weights: dict[tuple[object, ...], Weight] = {}
        self._function_sizes: dict[int, tuple[int, int]] = {}
        if self._functions:
            self._check_expansion()
        self.graph = self._build(model.proto.graph, None)
        self.graph.rename_repeated_nodes()
        self._check_closed()
        require_text(*(text for op in self.op_counts for text in op))
        self.weights = self.graph.all_weights()
        self.model_bytes = model.size(weight.proto for weight in self.weights)

    def local_function(self, node: NodeProto) -> FunctionProto | None:
        """The function of the model's own that a node calls, if any."""
        return self._functions.get((node.domain, node.op_type, node.overload))

    def expand(self, node: Node, function: FunctionProto) -> Graph:
        """The body of a call that was not inlined. It captures the node's inputs."""
        call = _Call(node.written, function, f"{node.name}/")
        body = GraphProto(node=instantiate(function, node.proto, call.prefix))
        for name in filter(None, node.outputs):
            body.output.add(name=name)
        return self._build(body, call)

    def piece(self, name: str, source: NodeProto | AnyTensor) -> Graph:
        """A graph of one node, or of one stored tensor by this name, that was added after the view was made."""
        if isinstance(source, NodeProto):
            return self._build(GraphProto(node=[source]), None)
        return Graph(GraphProto(), [], {name: Weight(name, source)})

    def _build(self, proto: GraphProto, call: _Call | None) -> Graph:
        weights = {tensor.name: self._weight(tensor.name, tensor, call) for tensor in proto.initializer}
        for sparse in proto.sparse_initializer:
            weights[sparse.values.name] = self._weight(sparse.values.name, sparse, call)
        nodes = list(self._nodes(proto.node, call, weights))
        return Graph(proto, nodes, weights)

    def _nodes(self, protos: Iterable[NodeProto], call: _Call | None, weights: dict[str, Weight]) -> Iterator[Node]:
        build = partial(self._build, call=call)
        for proto in protos:
            op = op_key(proto)
            if call is None:
                self.op_counts[op] += 1
            op = self._ops.setdefault(op, op)
            written = call.written if call else proto
            if op == _CONSTANT:
                tensor = constant_tensor(proto)
                weights[proto.output[0]] = self._weight(proto.output[0], tensor, call)
            elif self._functions and op not in self.opaque and (function := self.local_function(proto)):
                inner = _Call(written, function, self._prefix(proto))
                yield from self._nodes(instantiate(function, proto, inner.prefix), inner, weights)
            else:
                yield Node(proto, op, self._indices, build, written)

    def _prefix(self, call: NodeProto) -> str:
        """What the names inside a call start with. The number keeps calls with one name apart."""
        return f"{call.name or call.op_type}#{next(self._indices)}/"

    def _weight(self, name: str, tensor: AnyTensor, call: _Call | None) -> Weight:
        weight = Weight(name, tensor)
        if call is None:
            return weight
        same = id(call.function), name.removeprefix(call.prefix), tensor.SerializeToString()
        return self._function_weights.setdefault(same, weight)

    def _check_closed(self) -> None:
        for name in self.graph.captured:
            reader = next((node for node in self.graph.nodes if name in node.reads), "a graph output")
            raise ModelError(f"Nothing produces the value '{name}', which {reader} needs. Export again.")

    def _check_expansion(self) -> None:
        nodes, _ = self._measure(self.model.proto.graph.node, ())
        if nodes > MAX_EXPANDED_NODES:
            raise ModelError(
                f"The model's functions expand to {nodes:,} nodes, above the limit of {MAX_EXPANDED_NODES:,}."
            )

    def _measure(self, nodes: Iterable[NodeProto], callers: tuple[object, ...]) -> tuple[int, int]:
        """How many nodes these expand to and how deeply they nest, found without expanding them."""
        total = depth = 0
        for node in nodes:
            require_text(node.name, *node.input, *node.output, *(attribute.name for attribute in node.attribute))
            inner = [self._measure(a.g.node, (*callers, None)) for a in node.attribute if a.HasField("g")]
            if function := self.local_function(node):
                inner.append(self._measure_function(function, callers))
            total += 1 + sum(size for size, _ in inner)
            depth = max([depth, *(levels + 1 for _, levels in inner)])
        _check_nesting(len(callers) + depth)
        return total, depth

    def _measure_function(self, function: FunctionProto, callers: tuple[object, ...]) -> tuple[int, int]:
        key = id(function)
        if key in callers:
            name = op_label((function.domain, function.name))
            raise ModelError(f"The function {name} is recursive, which ONNX forbids. Use a Loop instead.")
        _check_nesting(len(callers))
        if key not in self._function_sizes:
            self._function_sizes[key] = self._measure(function.node, (*callers, key))
        return self._function_sizes[key]


def _check_nesting(levels: int) -> None:
    if levels > MAX_NESTING:
        raise ModelError(f"Functions and subgraphs nest beyond the limit of {MAX_NESTING} levels.")


def constant_tensor(node: NodeProto) -> AnyTensor:
    """What a Constant node holds, in whichever attribute."""
    for attribute in node.attribute[:] if node.output else ():
        match attribute.name:
            case "value":
                return attribute.t
            case "sparse_value":
                return attribute.sparse_tensor
            case str(name) if name.startswith("value_"):
                return _literal(attribute)
    raise ModelError(f"The Constant node '{node.name}' has no value or no output. Export again.")


def _literal(attribute: AttributeProto) -> TensorProto:
    many = attribute.name.endswith("s")
    if "int" in attribute.name:
        tensor = TensorProto(data_type=TensorProto.INT64, int64_data=attribute.ints if many else [attribute.i])
    elif "float" in attribute.name:
        floats = attribute.floats if many else [attribute.f]
        tensor = TensorProto(data_type=TensorProto.FLOAT, float_data=floats)
    else:
        strings = attribute.strings if many else [attribute.s]
        tensor = TensorProto(data_type=TensorProto.STRING, string_data=strings)
    if many:
        tensor.dims.append(len(attribute.ints) + len(attribute.floats) + len(attribute.strings))
    return tensor
