"""A model as analyses and lint rules see it: nodes, shapes and weights, none of which they can change."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from onnx import ModelProto

from onnxlens.algebra.types import Dim
from onnxlens.model.graph import Weight, op_label
from onnxlens.model.save import copy_of
from onnxlens.model.storage import Array, dense_parts
from onnxlens.shapes.node_view import NodeView
from onnxlens.shapes.tensor import Tensor
from onnxlens.sized_model import SizedModel


class ReadOnlyModel:
    """Functions are inlined, and Constant nodes are weights. Nothing here runs the model."""

    def __init__(self, model: SizedModel, ort_version: str | None = None) -> None:
        self._model = model
        self.ort_version = ort_version
        """The release of ONNX Runtime that the user ships, if they named one."""

    @property
    def path(self) -> Path | None:
        """None for a model that was given in memory."""
        return self._model.view.model.path

    @cached_property
    def proto(self) -> ModelProto:
        """A copy of the model as it is written. Large tensors are not in it: read them with `array`."""
        return copy_of(self._model.view.model).proto

    @property
    def has_custom_ops(self) -> bool:
        """Whether the user gave a library of ops for the runtime to load."""
        return bool(self._model.registry.custom_ops)

    @property
    def inputs(self) -> Mapping[str, Tensor]:
        """Those that a caller must give."""
        return dict(self._model.inference.inputs)

    @property
    def outputs(self) -> Mapping[str, Tensor]:
        """With the shapes that follow from the graph, whatever the file declares."""
        return {name: self.tensor(name) for name in self._model.view.graph.outputs}

    def nodes(self, *ops: str) -> list[NodeView]:
        """In running order, with those of subgraphs. Ops are such as "Conv" or "com.microsoft::Gelu"."""
        return [node for node in self._nodes if not ops or op_label((node.domain, node.op_type)) in ops]

    def consumers(self, name: str) -> Sequence[NodeView]:
        """The nodes that read a value."""
        return tuple(self._readers.get(name, ()))

    def tensor(self, name: str) -> Tensor:
        """What is known of a value of the main graph."""
        return self._model.inference.body.scope.tensors.get(name, Tensor())

    @property
    def weights(self) -> Sequence[Weight]:
        """Every stored tensor's `name`, `dtype`, `shape` and `stored_bytes`."""
        return tuple(self._model.view.weights)

    def array(self, weight: Weight) -> Array:
        """A weight's contents, read from disk now. Raises `ModelError` if they are not there."""
        return self._model.view.model.array(weight.proto)

    def payload(self, weight: Weight) -> Iterator[bytes]:
        """A weight's elements as `raw_data` holds them, a few megabytes at a time. Of a sparse one, those stored."""
        return self._model.view.model.payload(dense_parts(weight.proto)[0])

    @property
    def short_files(self) -> Mapping[Path, int]:
        """The data files that are absent or hold too little, with the bytes that they do hold."""
        return self._model.view.model.short_files(weight.proto for weight in self.weights)

    def declared(self, name: str) -> Tensor:
        """What the file says of a value of the main graph. An axis with no number and no input's label is None."""
        return self._model.inference.body.scope.as_declared(name)

    @property
    def equations(self) -> Sequence[Dim]:
        """Formulas in the open sizes that the shapes take to be zero."""
        assumptions = self._model.inference.constraints.assumptions.values()
        return [each.zero for each in assumptions if each.zero != 0 and each.kind != "range"]

    def resolve(self, size: Dim) -> Dim:
        """A size, simplified by all that the graph needs of its inputs. If `batch` must be 1, it gives 1."""
        return self._model.inference.constraints.resolve(size)

    @property
    def reference_sizes(self) -> Mapping[str, int]:
        """Realistic numbers for the inputs' open sizes. Empty if none were found at which the model runs."""
        return self._model.input_sizes

    def at(self, sizes: Mapping[str, int]) -> ReadOnlyModel:
        """With these sizes bound too. Raises `SizeError` if it cannot run at them."""
        bound = self._model.at(replace(self._model.sizes.with_dims(sizes), shared=True))
        _ = bound.inference
        return ReadOnlyModel(bound, self.ort_version)

    def branch_outputs(self) -> Iterator[tuple[str, str]]:
        """Each value that a branch of an If returns, and the If's output that it becomes."""
        for node in self._model.view.graph.all_nodes():
            for body in node.subgraphs.values() if node.op == ("", "If") else ():
                yield from zip(body.outputs, node.outputs, strict=False)

    @cached_property
    def _nodes(self) -> list[NodeView]:
        return list({step.node.index: step.view for step in self._model.inference.body.all_steps()}.values())

    @cached_property
    def _readers(self) -> dict[str, list[NodeView]]:
        readers = defaultdict(list)
        for node in self._nodes:
            for name in dict.fromkeys(node.input_names):
                readers[name].append(node)
        return readers
