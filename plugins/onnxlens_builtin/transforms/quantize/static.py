"""QDQ form: int8 weights for each channel, and 8-bit activations over ranges that the samples show."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np
from onnx import NodeProto, helper

from onnxlens.api import Draft, Editor, GraphEditor, attributes, require
from onnxlens_builtin.transforms.quantize.layers import Form, Layer
from onnxlens_builtin.transforms.quantize.observing import Rounding, spreads
from onnxlens_builtin.transforms.quantize.operands import Operand, StaticWeights, activation_of
from onnxlens_builtin.transforms.rewriting import scalar
from onnxlens_builtin.transforms.simplify.sweeping import has_one_reader

# These are quantized where all that they read is, so that integers flow from one layer to the next.
_BETWEEN = "Add", "AveragePool", "Clip", "Concat", "Flatten", "GlobalAveragePool", "MaxPool", "Relu"
_KEEP_THEIR_CODES = "Flatten", "MaxPool"
_SYMMETRIC = "layer given symmetric int8, in the form that TensorRT documents; no device has run that form"


class Static(Form):
    """Scales for each channel need opset 13."""

    opset = 13

    def __init__(self, weight_bits: int, clips: bool, is_symmetric: bool) -> None:
        self._weight_bits = weight_bits
        self._clips = clips
        self._is_symmetric = is_symmetric
        self._roundings: dict[str, Rounding] = {}
        self._operands: dict[str, dict[int, Operand]] = {}

    def require_suitable(self, graph: GraphEditor, node: NodeProto, layer: Layer) -> None:
        require(graph is graph.editor.main, "values in a subgraph cannot be calibrated")
        require(node.op_type != "LSTM", "an LSTM is quantized only without --static")
        require(node.domain in ("", "ai.onnx"), f"a fused {node.op_type} is quantized only without --static")
        weight = graph.tensor(node.input[0 if node.op_type == "Gather" else 1]).weight
        require(weight, "its weight is transposed as the model loads")
        require(node.op_type == "Gather" or graph.constant(node.input[0]) is None, "its input is constant too")
        is_grouped = node.op_type == "ConvTranspose" and attributes(node).get("group", 1) > 1
        require(not is_grouped, "the channels of a grouped ConvTranspose lie along no one axis")
        is_stack = node.op_type == "MatMul" and len(layer.weights[0].shape) > 2
        require(not is_stack, "a weight with three axes is quantized only without --static")

    def prepare(self, editor: Editor, layers: Mapping[str, Layer]) -> None:
        graph = editor.main
        chosen = _with_neighbours(graph, layers, ())
        nodes = {name: node for node in chosen if (name := editor.name_of(node)) in layers}
        values = dict.fromkeys(name for node in chosen for name in (*_activations(node), node.output[0]))
        with_channels = {node.input[0] for node in nodes.values() if node.op_type in ("Conv", "Gemm")}
        seen = spreads(editor, values, with_channels, self._clips)
        self._roundings = {name: spread.rounding(self._is_symmetric) for name, spread in seen.items()}
        weights = StaticWeights(graph, self._weight_bits, self._is_symmetric)
        for node in chosen:
            if node.op_type in _KEEP_THEIR_CODES:
                self._roundings[node.output[0]] = self._roundings[node.input[0]]
            elif node.op_type == "Gather":
                self._roundings[node.output[0]] = weights.table(layers[editor.name_of(node)].weights[0]).rounding
        self._operands = weights.of_layers(nodes, layers, self._roundings, seen)

    def convert(self, candidate: Editor, layers: Mapping[str, Layer], left: Mapping[str, str]) -> None:
        graph = candidate.main
        chosen = _with_neighbours(graph, layers, left)
        for node in chosen:  # one without a name goes by its output, which is about to change
            node.name = candidate.name_of(node)
        absorbed = {node.input[0] for node in chosen if _is_done_by_rounding(graph, node)}
        rounded = {name: name for node in chosen for name in node.output[:1]}
        for node in chosen:
            self._give_codes(Draft(graph, node), rounded)
        for node in [node for node in chosen if node.output[0] not in absorbed]:
            # Codes that are symmetric go below 0, so a Relu stays, and only the rounding before it goes.
            self._round_result(graph, node, is_absorbed=node.input[0] in absorbed and not self._is_symmetric)
        for operands in self._operands.values():
            graph.remove_dead(name for operand in operands.values() for name in operand.names)
        candidate.changed(_SYMMETRIC if self._is_symmetric else "layer given calibrated int8", len(layers))

    def _give_codes(self, draft: Draft, rounded: dict[str, str]) -> None:
        """Each input comes from a DequantizeLinear, or will once the node that makes it has been rounded."""
        node = draft.node
        for name in (name for name in _activations(node) if name not in rounded):
            rounding = self._roundings[name]
            rounded[name] = draft.DequantizeLinear(draft.QuantizeLinear(name, *rounding), *rounding)
        inputs = [rounded[name] if name in _activations(node) else name for name in node.input]
        for index, operand in self._operands.get(draft.graph.editor.name_of(node), {}).items():
            inputs += [""] * (index + 1 - len(inputs))
            codes, *scaling = operand.names
            inputs[index] = draft.DequantizeLinear(codes, *scaling, **operand.settings) if scaling else codes
        draft.insert()
        draft.graph.set_inputs(node, inputs)

    def _round_result(self, graph: GraphEditor, node: NodeProto, is_absorbed: bool) -> None:
        """The rounded value goes by the name that the float one had."""
        editor = graph.editor
        result = node.output[0]
        kept = NodeProto()
        kept.CopyFrom(node)
        unrounded = kept.output[0] = editor.fresh(f"{result}_unrounded")
        if is_absorbed:
            graph.rename(node.input[0], unrounded)
        stem = editor.name_of(graph.producer(unrounded) or node)
        parts = self._roundings[result]._asdict()
        settings = [graph.add_constant(f"{result}_{part}", array) for part, array in parts.items()]
        codes = editor.fresh(f"{result}_quantized")
        pair = [
            helper.make_node(op_type, [source, *settings], [made], editor.fresh(f"{stem}_{op_type}"))
            for op_type, source, made in (("QuantizeLinear", unrounded, codes), ("DequantizeLinear", codes, result))
        ]
        graph.replace(node, pair if is_absorbed else [kept, *pair])


def _activations(node: NodeProto) -> list[str]:
    return node.input[:] if node.op_type in ("Add", "Concat") else activation_of(node)


def _with_neighbours(graph: GraphEditor, layers: Collection[str], left: Collection[str]) -> list[NodeProto]:
    chosen = []
    quantized: set[str] = set()
    for node in graph.nodes():
        name = graph.editor.name_of(node)
        may_join = node.op_type in _BETWEEN and not node.domain and len(node.output) == 1 and name not in left
        if name in layers or (may_join and quantized.issuperset(_activations(node))):
            chosen.append(node)
            quantized.update(node.output)
    return chosen


def _is_done_by_rounding(graph: GraphEditor, node: NodeProto) -> bool:
    """Codes that start at 0 and end at the largest value seen do what a Relu or a Clip from 0 does."""
    if node.op_type not in ("Clip", "Relu") or not has_one_reader(graph, node.input[0]):
        return False
    maker = graph.producer(node.input[0])
    if maker is None or maker.op_type in ("Clip", "Relu", "Gather", *_KEEP_THEIR_CODES):
        return False
    bounds = [scalar(graph, name) if name else np.inf for name in node.input[1:]]
    return node.op_type == "Relu" or (bounds[:1] == [0] and None not in bounds)
