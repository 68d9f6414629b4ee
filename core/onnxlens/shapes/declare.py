"""Inferred shapes by graph, and writing them into the model that they came from."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from onnx import GraphProto, NodeProto, ValueInfoProto

from onnxlens.algebra import dims
from onnxlens.algebra.types import Dim
from onnxlens.model.dtypes import dtype_code
from onnxlens.model.storage import AnyTensor
from onnxlens.shapes.binding import Axis, declare_shape, declared_axes
from onnxlens.shapes.constraints import SizeConstraints
from onnxlens.shapes.flow import same_value
from onnxlens.shapes.scope import Scope
from onnxlens.shapes.tensor import Tensor
from onnxlens.shapes.walk import Inference, Walker
from onnxlens.support.errors import ModelError, SizeError


class KnownShapes:
    """The result of a walk, looked up by graph and name."""

    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._graphs: dict[int, tuple[GraphProto, dict[str, Tensor]]] = {}
        self._constraints: dict[int, SizeConstraints] = {}
        for body in inference.body.all_bodies():
            proto, tensors = body.scope.graph.proto, body.scope.tensors
            if id(proto) in self._graphs:  # a loop that was walked trip by trip
                earlier = self._graphs[id(proto)][1]
                self._constraints.pop(id(proto), None)  # what one trip needs, another may not
                tensors = {name: _common(tensor, earlier[name]) for name, tensor in tensors.items()}
            else:
                self._constraints[id(proto)] = body.scope.constraints
            self._graphs[id(proto)] = proto, tensors

    def tensor(self, graph: GraphProto, name: str) -> Tensor | None:
        """What is known of a value. None if the walk has not reached it."""
        known = self._graphs.get(id(graph))
        return known[1].get(name) if known else None

    def constraints(self, graph: GraphProto) -> SizeConstraints | None:
        """What holds whenever a graph runs, if that is more than holds around it."""
        return self._constraints.get(id(graph))

    def forget(self, graph: GraphProto, name: str) -> None:
        """So that it is learnt again."""
        if id(graph) in self._graphs:
            self._graphs[id(graph)][1].pop(name, None)

    def learn(
        self,
        graph: GraphProto,
        name: str,
        source: NodeProto | AnyTensor | None,
        given: Mapping[str, Tensor],
        constraints: SizeConstraints,
    ) -> None:
        """Walk the one node, or the stored tensor, that makes a value which is new to a graph."""
        view = self._inference.view
        found: Mapping[str, Tensor] = {}
        names = source.output if isinstance(source, NodeProto) else [name]
        with suppress(SizeError, ModelError):  # a model that is half edited need not make sense
            if source is not None:
                scope = Scope(view, view.piece(name, source), constraints.fork(), given)
                found = Walker(view, self._inference.rules, {}).walk(scope, None).scope.tensors
        tensors = self._graphs.setdefault(id(graph), (graph, {}))[1]
        for output in names:
            tensors.setdefault(output, found.get(output, Tensor()))

    def declare(self) -> int:
        """Returns how many declarations changed."""
        main = self._inference.view.graph.proto
        changed = 0
        for value in self._inference.view.graph.inputs:
            changed += self._declare(value, self._inference.inputs[value.name], as_written=True)
        for graph, tensors in self._graphs.values():
            declared = {value.name for value in (*graph.input, *graph.output, *graph.value_info)}
            for name in (name for node in graph.node for name in node.output if name and name not in declared):
                if name in tensors and tensors[name].dtype and tensors[name].shape is not None:
                    graph.value_info.add(name=name)
            for value in (*graph.output, *graph.value_info, *(() if graph is main else graph.input)):
                changed += self._declare(value, tensors.get(value.name, Tensor()))
        return changed

    def _declare(self, value: ValueInfoProto, tensor: Tensor, as_written: bool = False) -> bool:
        if tensor.shape is None or not tensor.dtype or value.type.WhichOneof("value") not in (None, "tensor_type"):
            return False
        before = value.SerializeToString()
        old = declared_axes(value) or ()
        axes = [self._axis(size if as_written else self._inference.constraints.resolve(size)) for size in tensor.shape]
        if len(old) == len(axes):  # a name that the exporter chose is better than none
            axes = [
                label if axis is None and isinstance(label, str) and not self._belies(size, label) else axis
                for axis, size, label in zip(axes, tensor.shape, old, strict=True)
            ]
        value.type.tensor_type.elem_type = dtype_code(tensor.dtype)
        declare_shape(value, axes)
        return value.SerializeToString() != before

    def _belies(self, size: Dim, label: str) -> bool:
        """Whether the label is an input's, and the size is another formula in it, such as its double."""
        constraints = self._inference.constraints
        named = constraints.table.lookup(label)
        size = constraints.resolve(size)
        of_inputs = {name for name, symbol in constraints.table.symbols.items() if symbol.origin == "input"}
        if named is None or (named := constraints.resolve(named)) == size:
            return False
        return dims.symbol_names(named) <= dims.symbol_names(size) <= of_inputs

    def _axis(self, size: Dim) -> Axis:
        if type(size) is int:
            return size
        table = self._inference.constraints.table
        name = dims.formula(size)
        named = name in table.symbols and table.lookup(table.symbols[name].label) is not None
        return table.symbols[name].label if named else None


def _common(a: Tensor, b: Tensor) -> Tensor:
    shape = a.shape if a.shape == b.shape else None
    value = a.value if same_value(a, b) else None
    return Tensor(a.dtype, shape, value, weight=a.weight if a.weight is b.weight else None)
