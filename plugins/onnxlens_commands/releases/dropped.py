"""The nodes that the runtime's optimiser removes before it looks for kernels.

Folding constants removes no node that lacks a kernel, as it runs the kernel. It does remove branches, and nodes that
are read only for their shape.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from onnxlens.algebra.dims import is_static
from onnxlens.model.graph import Node, op_key
from onnxlens.model.view import ModelView
from onnxlens.readonly import ReadOnlyModel
from onnxlens.shapes.tensor import Tensor
from onnxlens.support.errors import OnnxLensError
from onnxlens_commands.releases.release import Release
from onnxlens_commands.releases.table import release_number
from onnxlens_commands.releases.types import TypedNode

_FOLDS_BRANCHES_FROM = (1, 17)
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}
_NEUTRAL_TYPES = ("float32", "float16", "float64", "int32", "int64")


class Optimiser:
    """Asked only about nodes that have no kernel, so shapes are rarely worked out."""

    def __init__(self, model: ReadOnlyModel, view: ModelView) -> None:
        self._model = model
        self._view = view

    def drops(self, node: TypedNode, release: Release) -> bool:
        """Whether the node is gone by the time that it would need a kernel."""
        if release_number(release.name) >= _FOLDS_BRANCHES_FROM and self._is_never_reached(node):
            return True
        outputs = list(filter(None, node.proto.output))
        if not self._graph_outputs.isdisjoint(outputs):
            return False
        return self._does_nothing(node) or self._gives_only_a_shape(outputs)

    def _is_never_reached(self, node: TypedNode) -> bool:
        for outer, attribute in node.inside:
            condition = self._tensor(outer.input[0]).value if op_key(outer) == ("", "If") else None
            if condition is not None and list(condition.flat) == [attribute == "else_branch"]:
                return True
        return False

    def _does_nothing(self, node: TypedNode) -> bool:
        domain, op_type = op_key(node.proto)
        if domain:
            return False
        if op_type == "Dropout":
            return not any(self._readers[mask] for mask in node.proto.output[1:])
        if op_type == "Cast":
            return node.inputs == node.outputs
        if op_type == "Relu":  # it becomes the Clip's lower bound
            readers = self._readers[node.proto.output[0]]
            return [reader.op for reader in readers] == [("", "Clip")] and not any(readers[0].inputs[1:2])
        if op_type in _NEUTRAL:
            operands = node.proto.input[1:] if op_type in ("Sub", "Div") else node.proto.input
            return any(self._is_number(name, _NEUTRAL[op_type]) for name in operands)
        return op_type == "Identity"

    def _is_number(self, name: str, number: int) -> bool:
        tensor = self._tensor(name)
        return tensor.dtype in _NEUTRAL_TYPES and tensor.value is not None and list(tensor.value.flat) == [number]

    def _gives_only_a_shape(self, outputs: Sequence[str]) -> bool:
        """A Shape of fixed sizes becomes a constant, and takes with it the chain of nodes that only it reads."""
        while self._graph_outputs.isdisjoint(outputs):
            readers = [reader for name in outputs for reader in self._readers[name]]
            if readers and all(reader.op == ("", "Shape") for reader in readers):
                shapes = [self._tensor(reader.inputs[0]).shape for reader in readers]
                return all(shape is not None and is_static(shape) for shape in shapes)
            if len(readers) != 1:
                return False
            outputs = readers[0].outputs
        return False

    def _tensor(self, name: str) -> Tensor:
        return self._tensors.get(name, Tensor())

    @cached_property
    def _tensors(self) -> dict[str, Tensor]:
        try:
            nodes = self._model.nodes()
        except OnnxLensError:
            return {}
        inputs = (pair for node in nodes for pair in zip(node.input_names, node.inputs, strict=True))
        return {name: tensor for name, tensor in inputs if tensor}

    @cached_property
    def _readers(self) -> dict[str, list[Node]]:
        readers = defaultdict(list)
        for node in self._view.graph.all_nodes():
            for name in filter(None, node.inputs):
                readers[name].append(node)
        return readers

    @cached_property
    def _graph_outputs(self) -> set[str]:
        return {name for graph in self._view.graph.graphs() for name in graph.outputs}
