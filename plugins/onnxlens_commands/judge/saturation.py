"""Running a model for ARM or VNNI with exact integer products, as those CPUs compute them.

Other x86 CPUs sum pairs of uint8 × int8 in 16 bits, which saturates. They are exact on uint8 × uint8, and adding 128 to
a weight and to its zero point changes no product. The runtime has an option for that, `session.x64quantprecision`. It
fails on a weight that two nodes share, and in 1.23 it passes over one that has no zero point.
"""

from __future__ import annotations

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto

from onnxlens.editing.runs import TARGET_KEY
from onnxlens.model.protos import graphs_in
from onnxlens.model.save import copy_of
from onnxlens.model.storage import Array, Model
from onnxlens.model.view import ModelView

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
    signed = _SignedTensors(model)
    for graph in graphs_in(model.proto.graph):
        _make_unsigned(model, graph, signed)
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


class _SignedTensors:
    """The stored int8 tensors, and their transposes, which is how a product reads a tied table."""

    def __init__(self, model: Model) -> None:
        graphs = graphs_in(model.proto.graph)
        tensors = (tensor for graph in graphs for tensor in graph.initializer)
        transposes = (node for graph in graphs for node in graph.node if node.op_type == "Transpose")
        self._model = model
        self._stored = {tensor.name: tensor for tensor in tensors if tensor.data_type == TensorProto.INT8}
        self._stored[_ZERO] = model.stored(np.array(0, np.int8), _ZERO)
        self._transposes = {node.output[0]: node for node in transposes if node.input[0] in self._stored}

    def __contains__(self, name: str) -> bool:
        return name in self._stored or name in self._transposes

    def array(self, name: str) -> Array:
        if transpose := self._transposes.get(name):
            order = next((attribute.ints for attribute in transpose.attribute), None)
            return self.array(transpose.input[0]).transpose(order)
        return self._model.array(self._stored[name])


def _make_unsigned(model: Model, graph: GraphProto, signed: _SignedTensors) -> None:
    shifted = set()
    for node in graph.node:
        for place, name in _signed_operands(node, signed).items():
            shifted.add(name)
            node.input[place : place + 1] = [name + _UNSIGNED]
    for name in sorted(shifted):
        unsigned = np.asarray(signed.array(name).view(np.uint8) ^ np.uint8(128))
        graph.initializer.append(model.stored(unsigned, name + _UNSIGNED))


def _signed_operands(node: NodeProto, signed: _SignedTensors) -> dict[int, str]:
    """By place. There are none unless all can be shifted."""
    inputs = dict(enumerate(node.input))
    if node.op_type == "MatMulInteger":
        if len(inputs) < 3 or inputs[2] in signed:
            return {}  # its activations may be int8, and ONNX Runtime 1.23 has no kernel for int8 × uint8
        inputs.setdefault(3, _ZERO)
    operands = {place: inputs.get(place, "") for place in _WEIGHTS_AND_ZERO_POINTS.get(node.op_type, ())}
    return operands if all(name in signed for name in operands.values()) else {}
