"""Finding the layers whose weights can be quantized."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterator, Mapping
from typing import ClassVar, NamedTuple

from onnx import NodeProto

from onnxlens.api import Editor, GraphEditor, Unsuitable, Weight, attributes, require

_WITHOUT_FORM = {"Einsum": [-1], "GRU": [1, 2], "RNN": [1, 2]}
_WEIGHT_INPUTS = {"Conv": [1], "ConvTranspose": [1], "Gather": [0], "Gemm": [1], "LSTM": [1, 2], "MatMul": [1]}
_WEIGHT_INPUTS |= _WITHOUT_FORM
FUSED_ATTENTION, FUSED_EMBEDDING = "Attention", "EmbedLayerNormalization"
_FUSED = {FUSED_ATTENTION: [1], FUSED_EMBEDDING: [2]}
_OPS = [*_WEIGHT_INPUTS, *(f"com.microsoft::{op}" for op in _FUSED)]
_WEIGHT_INPUTS |= _FUSED
LAYER_OPS = _WEIGHT_INPUTS.keys() - _WITHOUT_FORM.keys()
TABLES = "Gather", FUSED_EMBEDDING
"""The ops that look up rows of their weight."""
_NOTABLE = 0.01  # of all the weights
_LEAST_ELEMENTS = 256  # below this, the scales and the nodes take more room than is saved
_LEAST_ROWS = 4  # of a table, such as that of a token's two types
_QUANTIZED = "quantize", "integer", "qlinear", "qgemm", "nbits", "bnb4", "qmoe", "qattention"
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
    only: Collection[str] = ()
    """The ops that it is to take, if not all that it can."""

    @abstractmethod
    def require_suitable(self, graph: GraphEditor, node: NodeProto, layer: Layer) -> None:
        """Raise `Unsuitable` for a layer that has no such form."""

    @abstractmethod
    def prepare(self, editor: Editor, layers: Mapping[str, Layer]) -> None:
        """Do, once, the work that all candidates share."""

    @abstractmethod
    def convert(self, candidate: Editor, layers: Mapping[str, Layer], left: Mapping[str, str]) -> None:
        """Convert these layers in a copy of the prepared model, and report it."""


def find_layers(editor: Editor, form: Form, left: Callable[[str, str], None] = lambda *_: None) -> dict[str, Layer]:
    """By name. `left` is told of those that are left out, and of other large weights, with the reason."""
    seen: set[int] = set()
    found: dict[str, Layer] = {}
    readers: dict[str, list[str]] = {}
    for number, graph in enumerate(editor.graphs()):
        for node in graph.nodes(*_OPS):
            weights = [_stored(graph, number, node, index) for index in _WEIGHT_INPUTS[node.op_type]]
            layer = Layer(node.op_type, tuple(filter(None, weights)))
            if None in weights or layer.size < 4 * _LEAST_ELEMENTS:
                continue
            seen |= {weight.identity for weight in layer.weights}
            if node.op_type == "Gather" and layer.weights[0].shape[1:] == (1,):  # such as a quantized table's scales
                continue
            try:
                is_tiny = node.op_type == "Gather" and layer.weights[0].shape[0] < _LEAST_ROWS
                require(not is_tiny, "it has so few rows that their errors would shift every token alike")
                require(not form.only or node.op_type in form.only, "--only names other ops")
                require(node.op_type not in _WITHOUT_FORM, f"the runtime has no integer {node.op_type}")
                dtype = graph.tensor(layer.weights[0].name).dtype
                require(dtype == "float32", f"its weight is {dtype}")
                form.require_suitable(graph, node, layer)
            except Unsuitable as reason:
                left(editor.name_of(node), str(reason))
                continue
            found[editor.name_of(node)] = layer
            readers[editor.name_of(node)] = [each for weight in layer.weights for each in _readers(graph, weight.name)]
    in_other_use = [name for name in found if not all(reader in found for reader in readers[name])]
    for name in in_other_use:
        left(name, "its weight has another use, and would be stored twice")
    for name, op_type in _other_weights(editor, seen):
        left(name, f"no quantizer here takes this weight of {op_type}")
    return {name: layer for name, layer in found.items() if name not in in_other_use}


def _other_weights(editor: Editor, seen: Container[int]) -> Iterator[tuple[str, str]]:
    """Each notable float32 matrix that is no layer's, and the op that reads it."""
    last_readers: dict[int, tuple[Weight, NodeProto]] = {}
    for graph in editor.graphs():
        for node in graph.nodes():
            weights = (graph.tensor(name).weight for name in node.input if name)
            last_readers |= {id(weight): (weight, node) for weight in weights if weight}
    least = _NOTABLE * sum(weight.stored_bytes for weight, _ in last_readers.values())
    for identity, (weight, node) in last_readers.items():
        is_matrix = weight.dtype == "float32" and len(weight.shape) > 1 and math.prod(weight.shape) >= _LEAST_ELEMENTS
        if is_matrix and identity not in seen and weight.stored_bytes >= least and not is_quantized(node):
            yield weight.name, node.op_type


def is_quantized(node: NodeProto) -> bool:
    """Whether it is one of ONNX's or the runtime's ops for integers."""
    is_known = node.domain in ("", "ai.onnx", "com.microsoft")
    return is_known and any(word in node.op_type.lower() for word in _QUANTIZED)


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
