"""A model at given sizes, made ready to be offered to any number of providers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import onnx
from onnx import GraphProto, helper

from onnxlens.algebra import dims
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
    load_error: str | None
    """Why ONNX Runtime refused to load it."""
    may_lack_casts: bool
    """Whether the optimiser may have made float16 nodes look like float32 ones."""
    divisible_ops: Sequence[str]
    """The types of the ops that ONNX Runtime takes apart if a provider refuses them."""
    macs: Mapping[int, int] | None = None
    """By node index, from our own shapes. None if some are not known."""
    value_bytes: Mapping[str, int] = field(default_factory=dict)

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader should know of any result for this graph."""
        unknown = "The MACs of some nodes are unknown, so there are no MAC shares. `onnxlens cost` says why."
        return (*self.load_notes, unknown) if self.macs is None else self.load_notes


def provider_input_of(model: SizedModel, optimize: bool, counted_at: SizedModel | None = None) -> ProviderInput:
    """Providers see the sizes that are bound. MACs and bytes are at the reference sizes, by default its own."""
    return model.once(_counted_input, optimize, None if counted_at is model else counted_at)


def _counted_input(model: SizedModel, optimize: bool, counted_at: SizedModel | None) -> ProviderInput:
    graph = _uncounted_input(model.inference, optimize)
    counted = SizedModel(graph.view, (counted_at or model).at_reference.sizes, model.registry)
    with suppress(SizeError):  # the reference sizes are only a guess
        if counted.figures:
            sizes, costs = counted.figures
            macs = {row.number: int(row.macs) for row in costs.rows} if costs.complete else None
            return replace(graph, macs=macs, value_bytes=_value_bytes(counted.inference, sizes))
    return graph


def _value_bytes(inference: Inference, sizes: Mapping[str, int]) -> dict[str, int]:
    known = ((name, tensor.size_in_bytes) for name, tensor in _tensors(inference))
    numbers = ((name, dims.substitute(size, sizes)) for name, size in known if size is not None)
    return {name: size for name, size in numbers if type(size) is int}


def _uncounted_input(inference: Inference, optimize: bool) -> ProviderInput:
    """If the runtime cannot optimise the model, a note says so."""
    model = loaded = _bound(inference)
    notes: list[str] = []
    divisible_ops: list[str] = []
    load_error = None
    try:
        if optimize:
            model, divisible_ops = optimised(loaded)
    except OnnxLensError as error:
        notes.append(f"The graph is judged unoptimised. {str(error).rstrip('.')}.")
        load_error = str(error) if _blames_model(error) else None
        if "not a registered function/op" in str(error):
            notes.append("If your runtime has this op, add --custom-ops with its library, or --skip-optimize.")
    optimized = model is not loaded
    may_lack_casts = optimized and may_lose_casts(loaded)
    if may_lack_casts:
        notes.append(LOST_CASTS)
    ours = dict(_tensors(inference))
    view = ModelView(_with_runtime_shapes(ModelView(model, inference.view.opaque), ours), inference.view.opaque)
    external = {w.name for w in inference.view.weights if any(map(is_external, dense_parts(w.proto)))}
    offer = Offer(view, external, {name: tensor.dtype for name, tensor in ours.items()})
    return ProviderInput(
        loaded, view, offer, optimize, optimized, tuple(notes), load_error, may_lack_casts, divisible_ops
    )


def _blames_model(error: OnnxLensError) -> bool:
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
