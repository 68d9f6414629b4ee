"""Which nodes and weights can be float16. Nothing here changes the model."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
from onnx import NodeProto, TensorProto

from onnxlens.api import Array, Editor, GraphEditor
from onnxlens_builtin.transforms.fp16.hazards import CARRIERS, LARGEST, SMALLEST, Hazard, constant_trait
from onnxlens_builtin.transforms.fp16.ranges import Place, is_float32, named_tensors
from onnxlens_builtin.transforms.fp16.slots import Slots, half_slots

LARGE_ELEMENTS = 64

_SAFE = LARGEST / 4  # other inputs will go further than the samples
_POSITION_TABLE = 1024  # elements of a constant that positions are multiplied by, such as rotary frequencies
_FAINT = 1e-12, 2.0**-18  # a line of weights in this range is alive, and loses more than 1% in float16
_PRODUCTS = "Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul", "MatMulNBits", "LSTM", "GRU", "Attention"
_ANY_TYPE = "Cast", "If", "Loop", "Scan"

Key: TypeAlias = tuple[int, int]
"""A node: the number of its graph, and its position there."""


@dataclass
class Plan:
    """What is to be float16."""

    nodes: dict[Key, Slots] = field(default_factory=dict)
    weights: set[Place] = field(default_factory=set)
    """Those that are stored in float16, whoever reads them."""
    left: list[tuple[str, str]] = field(default_factory=list)
    """Names, and why they stay float32."""


@dataclass
class _Value:
    place: Place
    peak: float
    elements: int | None = None
    """Set for a stored tensor."""
    trait: Hazard | None = None
    is_constant: bool = False
    readers: list[Key] = field(default_factory=list)
    maker: Key | None = None
    source: _Value | None = None
    """The stored tensor that an Identity or a Transpose passes on."""

    @property
    def is_large(self) -> bool:
        return (self.elements or 0) > LARGE_ELEMENTS


class _Visited(NamedTuple):
    name: str
    node: NodeProto
    inputs: list[_Value]
    outputs: list[_Value]

    @property
    def weights(self) -> list[_Value]:
        return [value.source or value for value in self.inputs if (value.source or value).is_large]


class HalfPlanner:
    """Looks at the model once, and then gives a plan for any layers that are to be left alone."""

    def __init__(self, editor: Editor, peaks: Mapping[Place, float] | None) -> None:
        """Without peaks, only weights are converted."""
        self._editor, self._peaks = editor, peaks
        self._graphs = enumerate(editor.graphs())
        self._reached = {number for (number, _), peak in (peaks or {}).items() if peak} | {0}
        self._stored: list[_Value] = []
        self._nodes: dict[Key, _Visited] = {}
        self._slots: dict[Key, Slots] = {}
        self._hazards: dict[Key, Hazard] = {}
        self._visit(ChainMap())

    @property
    def layers(self) -> dict[str, int]:
        """The nodes that a plan may change, with the bytes of their weights."""
        changed = (each for key, each in self._nodes.items() if key in self._slots or each.weights)
        return {each.name: sum(4 * (weight.elements or 0) for weight in each.weights) for each in changed}

    def plan(self, left: Mapping[str, str]) -> Plan:
        """`left` has the reason for each node that must stay as it is, with its weights."""
        untouched = {key: left[each.name] for key, each in self._nodes.items() if each.name in left}
        exact = [*untouched, *(key for key, hazard in self._hazards.items() if hazard is Hazard.SIZES)]
        whole = {(value.source or value).place for key in exact for value in self._nodes[key].inputs}
        nodes = {key: slots for key, slots in self._slots.items() if key not in untouched}
        for key in reversed(list(nodes)):
            if self._gains_nothing(key, nodes) or self._passes_on(key, whole):
                del nodes[key]
        reasons = {key: hazard.value for key, hazard in self._hazards.items()} | untouched
        plan = Plan(nodes, left=[(self._nodes[key].name, reason) for key, reason in reasons.items()])
        for value in self._stored:
            all_half = value.readers and all(self._reads_half(key, value, nodes) for key in value.readers)
            if value.is_large and value.trait:
                plan.left.append((value.place[1], "its values do not fit float16"))
            elif all_half or (value.is_large and value.place not in whole):
                plan.weights.add(value.place)
        return plan

    def _passes_on(self, key: Key, weights: set[Place]) -> bool:
        return any(value.source and value.source.place in weights for value in self._nodes[key].outputs)

    def _reads_half(self, key: Key, value: _Value, nodes: Mapping[Key, Slots]) -> bool:
        positions = (index for index, name in enumerate(self._nodes[key].node.input) if name == value.place[1])
        return key in nodes and nodes[key].inputs.issuperset(positions)

    def _gains_nothing(self, key: Key, nodes: Mapping[Key, Slots]) -> bool:
        """Whether a node would only be wrapped in Casts, or would round a constant that is wanted in float32."""
        _, node, inputs, outputs = self._nodes[key]
        if any(value.is_large for value in inputs) or node.op_type in _PRODUCTS:
            return False
        feeds_half = [self._reads_half(reader, value, nodes) for value in outputs for reader in value.readers]
        if outputs and all(value.is_constant for value in outputs):
            return not all(feeds_half)
        return not any(feeds_half) and not any(value.maker in nodes for value in inputs)

    def _visit(self, outer: ChainMap[str, _Value]) -> None:
        """The next graph, and those inside it."""
        number, graph = next(self._graphs)
        values = outer.new_child()
        for port in graph.proto.input:
            if is_float32(graph, port.name) or port.type.tensor_type.elem_type == TensorProto.FLOAT:
                values[port.name] = self._observed((number, port.name))
        for name, tensor in named_tensors(graph).items():
            if tensor.data_type == TensorProto.FLOAT and name not in values.maps[0] and not graph.is_output(name):
                values[name] = self._stored_value((number, name), tensor)
        for position, node in enumerate(graph.nodes()):
            for _ in graph.inner(node):
                self._visit(values)
            if node.output[0] not in values.maps[0]:
                self._visit_node(graph, node, (number, position), values)

    def _observed(self, place: Place) -> _Value:
        return _Value(place, (self._peaks or {}).get(place, 0))

    def _stored_value(self, place: Place, tensor: TensorProto) -> _Value:
        array = self._editor.array(tensor)
        peak = float(max(array.max(initial=0), -array.min(initial=0)))
        trait = constant_trait(peak)
        if not self._editor.runs.sample_count and array.size > LARGE_ELEMENTS and _has_faint_line(array):
            trait = Hazard.TINY_CONSTANT  # only samples could show that no large input meets it
        self._stored.append(_Value(place, peak, array.size, trait, is_constant=True))
        return self._stored[-1]

    def _visit_node(self, graph: GraphEditor, node: NodeProto, key: Key, values: ChainMap[str, _Value]) -> None:
        inputs = [values[name] for name in node.input if name in values]
        for value in inputs:
            value.readers.append(key)
        operands = node.input[:1] if node.op_type == "CastLike" else node.input  # the other gives only a type
        contents = [values[name] for name in operands if name in values]
        outputs = [self._observed((key[0], name)) for name in node.output if name and is_float32(graph, name)]
        trait = _passed_on(graph, node, contents, outputs)
        is_constant = all(values[n].is_constant if n in values else graph.tensor(n).weight for n in operands if n)
        for value in outputs:
            value.maker, value.trait, value.is_constant = key, trait, is_constant
            if node.op_type in ("Identity", "Transpose") and is_constant and inputs:
                value.source = inputs[0].source or inputs[0]
            values[value.place[1]] = value
        self._nodes[key] = _Visited(self._editor.name_of(node), node, inputs, outputs)
        if self._peaks is None or node.op_type in ("Constant", "Shape", "Size") or not (inputs or outputs):
            return
        slots = half_slots(node, self._editor.opset, values)
        if hazard := _hazard(node, inputs, outputs, trait):
            self._hazards[key] = hazard
        elif slots and key[0] not in self._reached:
            self._hazards[key] = Hazard.NEVER_RAN
        elif slots:
            self._slots[key] = slots
        elif inputs and node.op_type not in _ANY_TYPE:
            self._hazards[key] = Hazard.NO_FORM


def _has_faint_line(weight: Array) -> bool:
    peaks = (abs(weight).max(tuple(set(range(weight.ndim)) - {axis})) for axis in range(min(weight.ndim, 2)))
    return weight.ndim > 1 and any(np.any((peak > _FAINT[0]) & (peak < _FAINT[1])) for peak in peaks)


def _passed_on(graph: GraphEditor, node: NodeProto, inputs: list[_Value], outputs: list[_Value]) -> Hazard | None:
    """The trait of a node's outputs."""
    if node.op_type in ("Constant", "ConstantOfShape"):  # those that hold no tensor of their own
        return constant_trait(max((value.peak for value in outputs), default=0))
    is_cast = node.op_type in ("Cast", "CastLike")
    if node.op_type == "Range" or (is_cast and graph.tensor(node.input[0]).dtype in ("int32", "int64")):
        return Hazard.SIZES
    traits = {value.trait for value in inputs}
    for trait, carriers in CARRIERS.items():
        if trait in traits and node.op_type in carriers:
            return trait
    others = (value for value in inputs if value.trait is not Hazard.SIZES)
    are_small = all(value.is_constant and (value.elements or 0) <= _POSITION_TABLE for value in others)
    return Hazard.SIZES if Hazard.SIZES in traits and are_small else None


def _hazard(node: NodeProto, inputs: list[_Value], outputs: list[_Value], trait: Hazard | None) -> Hazard | None:
    for known in Hazard.HUGE_CONSTANT, Hazard.TINY_CONSTANT:
        if trait is known or any(value.trait is known for value in inputs):
            return known
    peaks = [value.peak for value in (*inputs, *outputs) if value.elements is None]
    if any(peak > _SAFE for peak in peaks):
        return Hazard.OVERFLOW
    if any(0 < peak < SMALLEST for peak in peaks):
        return Hazard.UNDERFLOW
    return trait or (Hazard.RUNNING_SUM if node.op_type == "CumSum" else None)
