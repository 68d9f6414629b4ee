"""Finding the layers whose weights can be quantized."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import ClassVar, NamedTuple

from onnx import NodeProto

from onnxlens.api import Editor, GraphEditor, Unsuitable, attributes, require

_WITHOUT_FORM = {"Einsum": [-1], "GRU": [1, 2], "RNN": [1, 2]}
_WEIGHT_INPUTS = {"Conv": [1], "ConvTranspose": [1], "Gather": [0], "Gemm": [1], "LSTM": [1, 2], "MatMul": [1]}
_WEIGHT_INPUTS |= _WITHOUT_FORM
_LEAST_ELEMENTS = 256  # below this, the scales and the nodes take more room than is saved
_SHARED = "it shares its weight with a layer that is left alone"


class StoredWeight(NamedTuple):
    """A tensor as the file holds it, and how one layer reads it."""

    name: str
    graph: int
    """The place in `Editor.graphs` of a graph that sees it."""
    identity: int
    """The same for all that read this tensor. Names may recur in the branches of an If."""
    shape: tuple[int, ...]
    is_transposed: bool
    """Whether a Transpose node or Gemm's transB stands between it and the product."""


class Layer(NamedTuple):
    """A node with float32 weights."""

    op_type: str
    weights: tuple[StoredWeight, ...]

    @property
    def size(self) -> int:
        """The bytes of its weights."""
        return sum(4 * math.prod(weight.shape) for weight in self.weights)


class Form(ABC):
    """One way to quantize."""

    opset: ClassVar[int]
    """The lowest that has its nodes."""

    @abstractmethod
    def require_suitable(self, graph: GraphEditor, node: NodeProto, layer: Layer) -> None:
        """Raise `Unsuitable` for a layer that has no such form."""

    @abstractmethod
    def prepare(self, editor: Editor, layers: Mapping[str, Layer]) -> None:
        """Do, once, the work that all candidates share."""

    @abstractmethod
    def convert(self, candidate: Editor, layers: Mapping[str, Layer], left: Mapping[str, str]) -> None:
        """Convert these layers in a copy of the prepared model, and report it."""


def find_layers(editor: Editor, form: Form) -> dict[str, Layer]:
    """By name. Those that are left out are reported, with the reason."""
    found: dict[str, Layer] = {}
    readers: dict[str, list[str]] = {}
    for number, graph in enumerate(editor.graphs()):
        for node in graph.nodes(*_WEIGHT_INPUTS):
            weights = [_stored(graph, number, node, index) for index in _WEIGHT_INPUTS[node.op_type]]
            layer = Layer(node.op_type, tuple(filter(None, weights)))
            if None in weights or layer.size < 4 * _LEAST_ELEMENTS:
                continue
            try:
                require(node.op_type not in _WITHOUT_FORM, f"the runtime has no integer {node.op_type}")
                dtype = graph.tensor(layer.weights[0].name).dtype
                require(dtype == "float32", f"its weight is {dtype}")
                form.require_suitable(graph, node, layer)
            except Unsuitable as reason:
                editor.left(node, str(reason))
                continue
            found[editor.name_of(node)] = layer
            readers[editor.name_of(node)] = [each for weight in layer.weights for each in _readers(graph, weight.name)]
    in_other_use = [name for name in found if not all(reader in found for reader in readers[name])]
    for name in in_other_use:
        editor.left(name, "its weight has another use, and would be stored twice")
    return {name: layer for name, layer in found.items() if name not in in_other_use}


def _stored(graph: GraphEditor, number: int, node: NodeProto, index: int) -> StoredWeight | None:
    name = node.input[index]
    is_transposed = bool(attributes(node).get("transB"))
    maker = graph.producer(name)
    if maker and _swaps_two_axes(graph, maker) and node.op_type in ("Gemm", "MatMul"):
        name, is_transposed = maker.input[0], not is_transposed
    weight = graph.tensor(name).weight
    if weight is None or len(weight.shape) < 2:
        return None
    return StoredWeight(weight.name, number, id(weight), weight.shape, is_transposed)


def _swaps_two_axes(graph: GraphEditor, node: NodeProto) -> bool:
    is_matrix = node.op_type == "Transpose" and len(graph.tensor(node.input[0]).shape or ()) == 2
    return is_matrix and attributes(node).get("perm", [1, 0]) == [1, 0]


def _readers(graph: GraphEditor, name: str) -> Iterator[str]:
    """The nodes that use a weight's contents. Exporters share one through Identity and Transpose."""
    if graph.is_output(name):
        yield ""
    for node in graph.consumers(name):
        if node.op_type in ("Identity", "Transpose"):
            yield from _readers(graph, node.output[0])
        else:
            yield graph.editor.name_of(node)


def with_sharers(layers: Mapping[str, Layer], left: Mapping[str, str]) -> dict[str, str]:
    """Also the layers that share a weight with one that is left, as that weight would be stored twice."""
    users = defaultdict(list)
    for name, layer in layers.items():
        for weight in layer.weights:
            users[weight.identity].append(name)
    sharers = (name for names in users.values() if any(name in left for name in names) for name in names)
    return {**dict.fromkeys(sharers, _SHARED), **left}
