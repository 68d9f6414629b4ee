"""A model at given sizes, made ready to be offered to any number of providers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import onnx
from onnx import GraphProto, helper

from onnxlens.algebra import dims
from onnxlens.costs.counting import build_ledger
from onnxlens.model.dtypes import dtype_code
from onnxlens.model.flatten import flattened, forget_shapes
from onnxlens.model.graph import Graph
from onnxlens.model.storage import Model, dense_parts, is_external
from onnxlens.model.view import ModelView
from onnxlens.providers.offer import OfferedNode, offered_graphs
from onnxlens.registry import Registry
from onnxlens.shapes.binding import Sizes, declare_shape, declared_axes, fixed_axes
from onnxlens.shapes.reference import realistic_sizes
from onnxlens.shapes.schemas import find_schema
from onnxlens.shapes.tensor import Tensor
from onnxlens.shapes.walk import Inference, infer
from onnxlens.support.errors import ModelError, OnnxLensError, SizeError, first_line


@dataclass(frozen=True)
class ProviderInput:
    loaded: Model
    """As handed to ONNX Runtime: sizes bound, and not yet optimised."""
    graphs: list[list[OfferedNode]]
    macs: Mapping[int, int] | None
    """By node index, from our own shapes at the reference sizes. None if some are not known."""
    value_bytes: Mapping[str, int]
    optimized: bool
    notes: tuple[str, ...]

    @property
    def nodes(self) -> list[OfferedNode]:
        return [node for nodes in self.graphs for node in nodes]


def build_scene(inference: Inference, measured_at: Sizes, registry: Registry, *, optimize: bool) -> ProviderInput:
    """Providers see the sizes that `inference` binds. MACs and bytes are counted at `measured_at`."""
    loaded = _bound(inference)
    model, notes = _optimised(loaded) if optimize else (loaded, [])
    view = ModelView(_with_runtime_shapes(model, inference, registry), opaque=registry.mac_counters)
    macs, value_bytes = None, dict[str, int]()
    with suppress(SizeError):  # the reference sizes are only a guess
        macs, value_bytes = _measures(infer(view, measured_at, registry.shape_rules), registry)
    if macs is None:
        notes.append("The MACs of some nodes are unknown, so there are no MAC shares. `onnxlens cost` says why.")
    external = {w.name for w in inference.view.weights if any(map(is_external, dense_parts(w.proto)))}
    return ProviderInput(loaded, offered_graphs(view, external), macs, value_bytes, model is not loaded, tuple(notes))


def _bound(inference: Inference) -> Model:
    """The model with the bound sizes written into its inputs, and every node named."""
    view = inference.view
    shapes = {name: tensor.shape for name, tensor in inference.inputs.items() if tensor.shape is not None}
    narrowed = any(fixed_axes(declared_axes(v)) != fixed_axes(shapes.get(v.name)) for v in view.graph.inputs)

    def finish(graph: Graph, proto: GraphProto) -> None:
        for node, copy in zip(graph.nodes, proto.node, strict=True):
            copy.name = node.name
        if narrowed:
            forget_shapes(proto)
        for value in proto.input if graph is view.graph else ():
            if value.name in shapes:
                declare_shape(value, [size if type(size) is int else dims.formula(size) for size in shapes[value.name]])

    return flattened(view, finish)


def _optimised(loaded: Model) -> tuple[Model, list[str]]:
    from onnxlens.runtime.optimise import optimised

    try:
        model, expandable = optimised(loaded)
    except OnnxLensError as error:
        return loaded, [f"The graph is judged unoptimised. {str(error).rstrip('.')}."]
    return model, [
        f"A refused {op} (there are {count}) is later offered again in pieces, which can add partitions."
        for op, count in Counter(expandable).items()
    ]


def _measures(own: Inference, registry: Registry) -> tuple[dict[int, int] | None, dict[str, int]]:
    sizes = realistic_sizes(own)
    ledger = build_ledger(own, registry, sizes).at(sizes)
    known = ((name, tensor.size_in_bytes) for name, tensor in _tensors(own))
    value_bytes = {name: int(dims.substitute(size, sizes)) for name, size in known if size is not None}
    return None if ledger.uncounted else {entry.node.index: int(entry.macs) for entry in ledger.entries}, value_bytes


def _tensors(inference: Inference) -> Iterator[tuple[str, Tensor]]:
    yield from inference.inputs.items()
    for step in inference.body.all_steps():
        yield from zip(step.node.outputs, step.view.outputs, strict=True)


def _with_runtime_shapes(model: Model, bound: Inference, registry: Registry) -> Model:
    """Plain onnx inference, which is what the runtime uses. Our rules stand in for those of its own ops."""
    view, ours = ModelView(model, opaque=registry.mac_counters), dict(_tensors(bound))

    def finish(graph: Graph, proto: GraphProto) -> None:
        _blank_negative_sizes(proto)
        declared = {value.name for value in proto.value_info}
        foreign = (node for node in graph.nodes if not find_schema(*node.op, view.opsets.get(node.op[0], 1)))
        for name in (name for node in foreign for name in node.outputs if name in ours and name not in declared):
            dtype, axes = dtype_code(ours[name].dtype), fixed_axes(ours[name].shape)
            proto.value_info.append(helper.make_tensor_value_info(name, dtype, axes))

    model = flattened(view, finish)
    try:
        return Model(onnx.shape_inference.infer_shapes(model.proto), model.path)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise ModelError(f"onnx's shape inference rejects the model: {first_line(error)}") from error


def _blank_negative_sizes(graph: GraphProto) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info):
        for axis in value.type.tensor_type.shape.dim:
            if axis.dim_value < 0:
                axis.Clear()
