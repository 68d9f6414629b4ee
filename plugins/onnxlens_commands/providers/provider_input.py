"""A model at given sizes, made ready to be offered to any number of providers."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import onnx
from onnx import GraphProto, helper

from onnxlens.algebra import dims
from onnxlens.costs.table import NodeCosts
from onnxlens.model.dtypes import dtype_code
from onnxlens.model.flatten import flattened, forget_shapes
from onnxlens.model.graph import Graph
from onnxlens.model.storage import Model, dense_parts, is_external
from onnxlens.model.view import ModelView
from onnxlens.providers.offer import Offer
from onnxlens.shapes.binding import declare_shape, declared_axes, fixed_axes
from onnxlens.shapes.schemas import find_schema
from onnxlens.shapes.tensor import Tensor
from onnxlens.shapes.walk import Inference
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import (
    Crash,
    ModelError,
    NotInstalled,
    OnnxLensError,
    OutOfMemory,
    RunError,
    SizeError,
    first_line,
)
from onnxlens_commands.providers.notes import IfRefused
from onnxlens_commands.providers.optimise import LOST_CASTS, may_lose_casts, optimised


@dataclass(frozen=True, eq=False)
class ProviderInput:
    """The graph as ONNX Runtime holds it when it turns to providers."""

    loaded: Model
    """As handed to ONNX Runtime: sizes bound, and not yet optimised."""
    view: ModelView
    offer: Offer
    optimize: bool
    """Whether optimisation was asked for."""
    optimized: bool
    load_notes: tuple[str, ...]
    load_error: str | None = None
    """Why ONNX Runtime refused to load it."""
    may_lack_casts: bool = False
    """Whether the optimiser may have made float16 nodes look like float32 ones."""
    macs: Mapping[int, int] | None = None
    """By node index, from our own shapes. None if some are not known."""
    value_bytes: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, inference: Inference, optimize: bool) -> ProviderInput:
        """Without costs. If the runtime cannot optimise the model, a note says so."""
        loaded = _bound(inference)
        model = loaded
        notes = list[str]()
        load_error = None
        try:
            model, notes = optimised(loaded) if optimize else (loaded, [])
        except OnnxLensError as error:
            notes = [f"The graph is judged unoptimised. {str(error).rstrip('.')}."]
            load_error = str(error) if blames_model(error) else None
            if "not a registered function/op" in str(error):
                notes.append("If your runtime has this op, add --custom-ops with its library, or --skip-optimize.")
        may_lack_casts = model is not loaded and may_lose_casts(loaded)
        if may_lack_casts:
            notes.append(LOST_CASTS)
        ours = dict(_tensors(inference))
        view = ModelView(_with_runtime_shapes(ModelView(model, inference.view.opaque), ours), inference.view.opaque)
        external = {w.name for w in inference.view.weights if any(map(is_external, dense_parts(w.proto)))}
        offer = Offer(view, external, {name: tensor.dtype for name, tensor in ours.items()})
        return cls(loaded, view, offer, optimize, model is not loaded, tuple(notes), load_error, may_lack_casts)

    def with_costs(self, costs: NodeCosts, inference: Inference, sizes: Mapping[str, int]) -> ProviderInput:
        """From an analysis of `view`: its costs as numbers, and its shapes with the sizes for their symbols."""
        known = ((name, tensor.size_in_bytes) for name, tensor in _tensors(inference))
        numbers = ((name, dims.substitute(size, sizes)) for name, size in known if size is not None)
        macs = {row.number: int(row.macs) for row in costs.rows} if costs.complete else None
        return replace(self, macs=macs, value_bytes={name: size for name, size in numbers if type(size) is int})

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader should know of any result for this graph."""
        unknown = "The MACs of some nodes are unknown, so there are no MAC shares. `onnxlens cost` says why."
        general = tuple(note for note in self.load_notes if not isinstance(note, IfRefused))
        return (*general, unknown) if self.macs is None else general

    def notes_on_refusing(self, ops: Container[str]) -> list[str]:
        """What a reader should know of a provider that refuses these ops."""
        return [str(note) for note in self.load_notes if isinstance(note, IfRefused) and note.op in ops]


def blames_model(error: OnnxLensError) -> bool:
    """Whether a load failed for a reason that would hold on another machine."""
    return isinstance(error, RunError | Crash) and not isinstance(error, NotInstalled | OutOfMemory)


def is_narrowed(inference: Inference) -> bool:
    """Whether the sizes that are bound fix an axis that the file does not."""
    inputs = inference.view.graph.inputs
    return any(fixed_axes(declared_axes(v)) != fixed_axes(inference.inputs[v.name].shape) for v in inputs)


def _bound(inference: Inference) -> Model:
    """The model with the bound sizes written into its inputs, and every node named."""
    view = inference.view
    shapes = {name: tensor.shape for name, tensor in inference.inputs.items() if tensor.shape is not None}
    narrowed = is_narrowed(inference)

    def finish(graph: Graph, proto: GraphProto) -> None:
        for node, copy in zip(graph.nodes, proto.node, strict=True):
            copy.name = node.name
        if narrowed:
            forget_shapes(proto)
        for value in proto.input if graph is view.graph else ():
            if value.name in shapes:
                declare_shape(value, [size if type(size) is int else dims.formula(size) for size in shapes[value.name]])

    return flattened(view, finish)


def _tensors(inference: Inference) -> Iterator[tuple[str, Tensor]]:
    yield from inference.inputs.items()
    for step in inference.body.all_steps():
        yield from zip(step.node.outputs, step.view.outputs, strict=True)


def _with_runtime_shapes(view: ModelView, ours: Mapping[str, Tensor]) -> Model:
    """Plain onnx inference, which is what the runtime uses. Our rules stand in for those of its own ops."""

    def finish(graph: Graph, proto: GraphProto) -> None:
        _blank_negative_sizes(proto)
        declared = {value.name for value in proto.value_info}
        foreign = (node for node in graph.nodes if not find_schema(*node.op, view.opsets.get(node.op[0], 1)))
        for name in (name for node in foreign for name in node.outputs if name in ours and name not in declared):
            dtype = dtype_code(ours[name].dtype)
            axes = fixed_axes(ours[name].shape)
            proto.value_info.append(helper.make_tensor_value_info(name, dtype, axes))

    model = flattened(view, finish)
    try:
        return model.with_proto(onnx.shape_inference.infer_shapes(model.proto))
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise ModelError(f"onnx's shape inference rejects the model: {first_line(error)}") from error


def _blank_negative_sizes(graph: GraphProto) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info):
        for axis in value.type.tensor_type.shape.dim:
            if axis.dim_value < 0:
                axis.Clear()


def provider_input_of(model: SizedModel, optimize: bool, counted_at: SizedModel | None = None) -> ProviderInput:
    """Providers see the sizes that are bound. MACs and bytes are at the reference sizes, by default its own."""
    return model.once(_counted_input, optimize, None if counted_at is model else counted_at)


def _counted_input(model: SizedModel, optimize: bool, counted_at: SizedModel | None) -> ProviderInput:
    graph = ProviderInput.of(model.inference, optimize)
    counted = SizedModel(graph.view, (counted_at or model).at_reference.sizes, model.registry)
    with suppress(SizeError):  # the reference sizes are only a guess
        if counted.figures:
            return graph.with_costs(counted.figures.costs, counted.inference, counted.figures.sizes)
    return graph
