"""Running a model for ARM or VNNI with exact integer products, as those CPUs compute them.

Other x86 CPUs sum pairs of uint8 × int8 in 16 bits, which saturates. They are exact on uint8 × uint8, and adding 128 to
a weight and to its zero point changes no product. The runtime has an option for that, `session.x64quantprecision`. It
fails on a weight that two nodes share, and in 1.23 it passes over one that has no zero point.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from functools import partial
from typing import TypeAlias

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto

from onnxlens.editing.runs import TARGET_KEY
from onnxlens.model.protos import subgraphs
from onnxlens.model.save import copy_of
from onnxlens.model.storage import Array, Model
from onnxlens.model.view import ModelView

_Reader: TypeAlias = Callable[[], Array]

_UNSIGNED = "/onnxlens_unsigned"
_ZERO = "onnxlens_zero"
_WEIGHTS_AND_ZERO_POINTS = {
    "DequantizeLinear": (0, 2),
    "DynamicQuantizeLSTM": (1, 9, 2, 11),
    "MatMulInteger": (1, 3),
    "QAttention": (1, 7),
}
"""Their places among the inputs of the ops that `quantize` writes."""


def as_on_target(view: ModelView, runnable: Model) -> Model:
    """`runnable` is the view's model, or one that was made from it to be run."""
    if _emulated_target(view) is None:
        return runnable
    model = copy_of(runnable)
    _make_unsigned(model, model.proto.graph, {_ZERO: lambda: np.array(0, np.int8)})
    return model


def target_notes(view: ModelView) -> tuple[str, ...]:
    """For a report of runs on which `as_on_target` had an effect."""
    target = _emulated_target(view)
    return (f"integer products were exact, as on the {target} CPUs that the model is for",) if target else ()


def _emulated_target(view: ModelView) -> str | None:
    """The CPUs that the model was quantized for. Another provider runs the model as it is."""
    if view.model.run_settings.provider:
        return None
    return next((str(entry.value) for entry in view.model.proto.metadata_props if entry.key == TARGET_KEY), None)


def _make_unsigned(model: Model, graph: GraphProto, outer: Mapping[str, _Reader]) -> None:
    """`outer` has the constant int8 values of the graphs around this one."""
    signed = dict(outer)
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.INT8:
            signed[tensor.name] = partial(model.array, tensor)
    shifted = set()
    for node in graph.node:
        if node.op_type in ("Identity", "Transpose") and node.input[0] in signed:  # on the way from a tied table
            signed[node.output[0]] = partial(_moved, node, signed[node.input[0]])
        for body in subgraphs(node):
            _make_unsigned(model, body, signed)
        for place, name in _signed_operands(node, signed).items():
            shifted.add(name)
            node.input[place : place + 1] = [name + _UNSIGNED]
    for name in sorted(shifted):
        unsigned = np.asarray(signed[name]().view(np.uint8) ^ np.uint8(128))
        graph.initializer.append(model.stored(unsigned, name + _UNSIGNED))


def _moved(node: NodeProto, read_input: _Reader) -> Array:
    if node.op_type == "Identity":
        return read_input()
    order = next((attribute.ints for attribute in node.attribute), None)
    return read_input().transpose(order)


def _signed_operands(node: NodeProto, signed: Container[str]) -> dict[int, str]:
    """By place. There are none unless all can be shifted."""
    inputs = dict(enumerate(node.input))
    if node.op_type == "MatMulInteger":
        if len(inputs) < 3 or inputs[2] in signed:
            return {}  # its activations may be int8, and ONNX Runtime 1.23 has no kernel for int8 × uint8
        inputs.setdefault(3, _ZERO)
    operands = {place: inputs.get(place, "") for place in _WEIGHTS_AND_ZERO_POINTS.get(node.op_type, ())}
    return operands if all(name in signed for name in operands.values()) else {}
