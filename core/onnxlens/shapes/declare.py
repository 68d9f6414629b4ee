"""Inferred shapes by graph, and writing them into the model that they came from."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import GraphProto, ValueInfoProto

from onnxlens.algebra import dims
from onnxlens.algebra.types import Dim
from onnxlens.model.dtypes import dtype_code
from onnxlens.shapes.binding import Axis, declare_shape, declared_axes
from onnxlens.shapes.steps import Body
from onnxlens.shapes.tensor import Tensor
from onnxlens.shapes.walk import Inference


class KnownShapes:
    """The result of a walk, looked up by graph and name."""

    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._graphs: dict[int, tuple[GraphProto, dict[str, Tensor]]] = {}
        for body in _bodies(inference.body):
            proto, tensors = body.scope.graph.proto, body.scope.tensors
            if id(proto) in self._graphs:  # a loop that was walked trip by trip
                earlier = self._graphs[id(proto)][1]
                tensors = {name: _common(tensor, earlier[name]) for name, tensor in tensors.items()}
            self._graphs[id(proto)] = proto, tensors

    def tensor(self, graph: GraphProto, name: str) -> Tensor:
        """What is known of a value. Nothing, if the walk did not reach it."""
        return self._graphs[id(graph)][1].get(name, Tensor()) if id(graph) in self._graphs else Tensor()

    def declare(self) -> int:
        """Returns how many declarations changed."""
        main, changed = self._inference.view.graph.proto, 0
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
        before, old = value.SerializeToString(), declared_axes(value) or ()
        axes = [self._axis(size if as_written else self._inference.constraints.resolve(size)) for size in tensor.shape]
        if len(old) == len(axes):  # a name that the exporter chose is better than none
            axes = [
                label if axis is None and isinstance(label, str) else axis
                for axis, label in zip(axes, old, strict=True)
            ]
        value.type.tensor_type.elem_type = dtype_code(tensor.dtype)
        declare_shape(value, axes)
        return value.SerializeToString() != before

    def _axis(self, size: Dim) -> Axis:
        if type(size) is int:
            return size
        table, name = self._inference.constraints.table, dims.formula(size)
        named = name in table.symbols and table.lookup(table.symbols[name].label) is not None
        return table.symbols[name].label if named else None


def _bodies(body: Body) -> Iterator[Body]:
    yield body
    yield from (inner for step in body.all_steps() for inner in step.bodies)


def _common(a: Tensor, b: Tensor) -> Tensor:
    return Tensor(a.dtype, a.shape if a.shape == b.shape else None, weight=a.weight)
