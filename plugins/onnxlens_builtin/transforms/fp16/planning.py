"""Which nodes and weights can be float16. Nothing here changes the model."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field

from onnx import NodeProto, TensorProto

from onnxlens.api import Editor, GraphEditor
from onnxlens_builtin.transforms.budget import name_of
from onnxlens_builtin.transforms.fp16.ranges import Place, is_float32, stored_tensors
from onnxlens_builtin.transforms.fp16.slots import Slots, half_slots

_LARGEST = 65504.0
_SAFE = _LARGEST / 4  # other inputs will go further than the samples
_SMALLEST = 2.0**-14  # below this it loses digits, and many devices flush it to 0
LARGE_ELEMENTS = 64

_MOVING = "Concat Expand Flatten Gather Identity Pad Reshape Slice Split Squeeze Tile Transpose Trilu Unsqueeze Where"
_HUGE = "it handles a constant beyond float16's range, such as a mask's"
_TINY = "it handles a constant that would vanish, such as an epsilon"
_SIZES = "it is arithmetic on sizes or positions"
_CARRIERS = {
    _HUGE: {*_MOVING.split(), "Add", "Cast", "Max", "Min", "Mul", "Neg", "Sub"},
    _TINY: {*_MOVING.split(), "Add", "Clip", "Max", "Pow", "Reciprocal", "Sqrt"},
}
"""By trait of a value, the ops that pass it on, though the samples may not show that."""
_PRODUCTS = "Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul", "LSTM", "GRU", "Attention"


@dataclass
class Plan:
    """A node is known by the number of its graph and its position there."""

    nodes: dict[tuple[int, int], Slots] = field(default_factory=dict)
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
    trait: str | None = None
    is_constant: bool = False
    readers: list[tuple[int, int]] = field(default_factory=list)
    maker: tuple[int, int] | None = None


class HalfPlanner:
    """Looks at the model once, and then gives a plan for any layers that are to be left alone."""

    def __init__(self, editor: Editor, peaks: Mapping[Place, float] | None) -> None:
        """Without peaks, only weights are converted."""
        self._editor, self._peaks = editor, peaks
        self._graphs = enumerate(editor.graphs())
        self._stored: list[_Value] = []
        self._nodes: dict[tuple[int, int], tuple[NodeProto, list[_Value], list[_Value]]] = {}
        self._slots: dict[tuple[int, int], Slots] = {}
        self._reasons: dict[tuple[int, int], str] = {}
        self._visit(ChainMap())

    def weight_bytes(self, node: NodeProto) -> int:
        """The size of the large float32 tensors that a node of the main graph reads."""
        tensors = (self._editor.main.tensor(name) for name in node.input if name)
        shapes = [tensor.weight.shape for tensor in tensors if tensor.weight and tensor.dtype == "float32"]
        return sum(4 * math.prod(shape) for shape in shapes if len(shape) > 1 and math.prod(shape) > LARGE_ELEMENTS)

    def plan(self, kept: Mapping[str, str]) -> Plan:
        """`kept` has the reason for each node that must stay as it is, with its weights."""
        untouched = {key: kept[name_of(node)] for key, (node, *_) in self._nodes.items() if name_of(node) in kept}
        nodes = {key: slots for key, slots in self._slots.items() if key not in untouched}
        for key in reversed(list(nodes)):
            if self._gains_nothing(key, nodes):
                del nodes[key]
        plan = Plan(
            nodes, left=[(name_of(self._nodes[key][0]), why) for key, why in (self._reasons | untouched).items()]
        )
        for value in self._stored:
            is_large, readers = (value.elements or 0) > LARGE_ELEMENTS, value.readers
            all_half = readers and all(self._reads_half(key, value, nodes) for key in readers)
            if is_large and value.trait:
                plan.left.append((value.place[1], "its values do not fit float16"))
            elif all_half or (is_large and not any(key in untouched or self._is_exact(key) for key in readers)):
                plan.weights.add(value.place)
        return plan

    def _is_exact(self, key: tuple[int, int]) -> bool:
        return self._reasons.get(key) == _SIZES

    def _reads_half(self, key: tuple[int, int], value: _Value, nodes: Mapping[tuple[int, int], Slots]) -> bool:
        names = self._nodes[key][0].input
        return key in nodes and all(i in nodes[key].inputs for i, name in enumerate(names) if name == value.place[1])

    def _gains_nothing(self, key: tuple[int, int], nodes: Mapping[tuple[int, int], Slots]) -> bool:
        """Whether a node would only be wrapped in Casts, or would round a constant that is wanted in float32."""
        node, inputs, outputs = self._nodes[key]
        feeds_half = [self._reads_half(reader, value, nodes) for value in outputs for reader in value.readers]
        if any((value.elements or 0) > LARGE_ELEMENTS for value in inputs) or node.op_type in _PRODUCTS:
            return False
        if outputs and all(value.is_constant for value in outputs):
            return not all(feeds_half)
        return not any(feeds_half) and not any(value.maker in nodes for value in inputs)

    def _visit(self, outer: ChainMap[str, _Value]) -> None:
        """The next graph, and those inside it."""
        (number, graph), values = next(self._graphs), outer.new_child()
        for port in graph.proto.input:
            if is_float32(graph, port.name) or port.type.tensor_type.elem_type == TensorProto.FLOAT:
                values[port.name] = _Value((number, port.name), (self._peaks or {}).get((number, port.name), 0))
        for name, tensor in stored_tensors(graph).items():
            if tensor.data_type == TensorProto.FLOAT and name not in values.maps[0] and not graph.is_output(name):
                values[name] = self._stored_value((number, name), tensor)
        for position, node in enumerate(graph.nodes()):
            for _ in (attribute for attribute in node.attribute if attribute.HasField("g")):
                self._visit(values)
            if node.output[0] not in values.maps[0]:
                self._visit_node(graph, node, (number, position), values)

    def _stored_value(self, place: Place, tensor: TensorProto) -> _Value:
        array = self._editor.array(tensor)
        peak = float(max(array.max(initial=0), -array.min(initial=0)))
        self._stored.append(_Value(place, peak, array.size, _trait(peak), is_constant=True))
        return self._stored[-1]

    def _visit_node(
        self, graph: GraphEditor, node: NodeProto, key: tuple[int, int], values: ChainMap[str, _Value]
    ) -> None:
        inputs = [values[name] for name in node.input if name in values]
        places = [(key[0], name) for name in node.output if name and is_float32(graph, name)]
        outputs = [_Value(place, (self._peaks or {}).get(place, 0), maker=key) for place in places]
        trait = self._passed_on(graph, node, inputs, outputs)
        is_constant = all(
            values[name].is_constant if name in values else graph.tensor(name).weight for name in node.input if name
        )
        for value in inputs:
            value.readers.append(key)
        for value in outputs:
            value.trait, values[value.place[1]] = trait, value
            value.is_constant = is_constant
        self._nodes[key] = node, inputs, outputs
        if self._peaks is None or node.op_type in ("Constant", "Shape", "Size") or not (inputs or outputs):
            return
        slots = half_slots(node, self._editor.opset, values)
        if reason := _hazard(inputs, outputs, trait):
            self._reasons[key] = reason
        elif slots:
            self._slots[key] = slots
        elif inputs and node.op_type not in ("Cast", "If", "Loop", "Scan"):
            self._reasons[key] = "its schema has no float16 form, or is not ONNX's own"

    def _passed_on(
        self, graph: GraphEditor, node: NodeProto, inputs: list[_Value], outputs: list[_Value]
    ) -> str | None:
        """The trait of a node's outputs."""
        if node.op_type in ("Constant", "ConstantOfShape"):  # those that hold no tensor of their own
            return _trait(max((value.peak for value in outputs), default=0))
        if node.op_type == "Cast" and graph.tensor(node.input[0]).dtype in ("int32", "int64"):
            return _SIZES
        traits = {value.trait for value in inputs}
        carried = next((trait for trait, ops in _CARRIERS.items() if trait in traits and node.op_type in ops), None)
        is_small = (value.trait == _SIZES or (value.is_constant and (value.elements or 0) <= 1024) for value in inputs)
        return carried or (_SIZES if _SIZES in traits and all(is_small) else None)


def _trait(peak: float) -> str | None:
    if not peak <= _LARGEST:
        return _HUGE
    return _TINY if 0 < peak < _SMALLEST else None


def _hazard(inputs: list[_Value], outputs: list[_Value], trait: str | None) -> str | None:
    for known in _HUGE, _TINY:
        if trait == known or any(value.trait == known for value in inputs):
            return known
    peaks = [value.peak for value in (*inputs, *outputs) if value.elements is None]
    if any(peak > _SAFE for peak in peaks):
        return "its values come near float16's limit of 65,504"
    if any(0 < peak < _SMALLEST for peak in peaks):
        return "its values would vanish in float16"
    return trait
