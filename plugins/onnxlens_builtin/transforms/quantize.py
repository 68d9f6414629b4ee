"""8-bit and 4-bit weights, through ONNX Runtime's quantizer."""

from __future__ import annotations

import importlib.util
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from onnx import NodeProto

from onnxlens.api import Array, Editor, GraphEditor, Transform, UsageError
from onnxlens_builtin.transforms import quantizer
from onnxlens_builtin.transforms.budget import BudgetOptions, convert_within_budget, name_of, require_samples
from onnxlens_builtin.transforms.opset import raise_opset
from onnxlens_builtin.transforms.rewriting import Unsuitable, attributes, require

_LAYERS = "Conv", "ConvTranspose", "Gather", "Gemm", "LSTM", "MatMul"
_DYNAMIC = "Gather", "Gemm", "LSTM", "MatMul"
# These are quantized where all that they read is, so that integers flow from one layer to the next.
_BETWEEN = "Add", "AveragePool", "Clip", "Concat", "Flatten", "GlobalAveragePool", "MaxPool", "Relu"
_QUANTIZED = "Quantize", "Integer", "QLinear", "QGemm", "NBits", "Bnb4", "QMoE", "QAttention"
_LEAST_ELEMENTS = 256
_MAX_CALIBRATION = 96
_HELD_OUT = 4  # every fourth sample, if there are twice as many


@dataclass(frozen=True)
class QuantizeOptions(BudgetOptions):
    static: bool = field(default=False, metadata={"help": "Calibrate activations on the samples, in QDQ form."})
    bits: Literal[8, 4] = field(default=8, metadata={"help": "4 stores MatMul weights in blocks.", "metavar": "8|4"})

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.static and self.bits == 4:
            raise ValueError("4 bits are for weights only, so --static does not go with --bits 4.")


def _apply(editor: Editor, options: QuantizeOptions) -> None:
    nodes = [node for graph in editor.graphs() for node in graph.nodes()]
    if done := next((n for n in nodes if any(word.lower() in n.op_type.lower() for word in _QUANTIZED)), None):
        editor.left(done, "the model is quantized already")
        return
    if options.static:
        require_samples(editor, "--static")
    if options.bits == 4 and not importlib.util.find_spec("onnx_ir"):
        raise UsageError("ONNX Runtime's 4-bit quantizer needs onnx-ir. Install it, or onnxlens's extra 'int4'.")
    if not dict(_layers(editor, options, report=True)):
        editor.left(editor.proto.graph.name or "the graph", "it has no float32 layer that this quantizer takes")
        return
    try:
        prepared = _prepared(editor, options)
    except Unsuitable as reason:
        editor.left(editor.proto.graph.name or "the graph", str(reason))
        return
    sizes, samples = dict(_layers(prepared, options)), _calibration(editor) if options.static else []
    held_out = editor.runs.sample_count - len(samples) if options.static else 0
    note = f" on every sample, {held_out} of them held out of calibration" if held_out else ""
    convert_within_budget(
        editor, options, lambda kept: _quantized(prepared, options, sizes, kept, samples), sizes, 0.9, note
    )


def _layers(editor: Editor, options: QuantizeOptions, report: bool = False) -> Iterator[tuple[str, int]]:
    """Each node whose weight can be quantized, with that weight's bytes."""
    for graph in editor.graphs():
        for node in graph.nodes(*_LAYERS):
            tensor = graph.tensor(node.input[0 if node.op_type == "Gather" else 1])
            elements = math.prod(tensor.weight.shape) if tensor.weight else 0
            if not tensor.weight or elements < _LEAST_ELEMENTS or len(tensor.weight.shape) < 2:
                continue
            try:
                require(tensor.dtype == "float32", f"its weight is {tensor.dtype}")
                readers = {reader.op_type for reader in graph.consumers(tensor.weight.name)}
                is_private = node.op_type == "Gather" or readers <= {*_LAYERS, "Identity"}
                require(is_private, "its weight has another use, which the quantizer would break")
                _require_suitable(graph, node, options)
                yield name_of(node), 4 * elements
            except Unsuitable as reason:
                if report:
                    editor.left(node, str(reason))


def _require_suitable(graph: GraphEditor, node: NodeProto, options: QuantizeOptions) -> None:
    if options.static:
        require(graph is graph.editor.main, "values in a subgraph cannot be calibrated")
        require(node.op_type != "LSTM", "an LSTM is quantized only without --static")
    elif options.bits == 4:
        require(node.op_type == "MatMul", "only MatMul has a 4-bit form here")
    else:
        require(node.op_type in _DYNAMIC, "a convolution gains only with --static")
        settings = attributes(node)
        is_plain = (settings.get("alpha", 1), settings.get("beta", 1), settings.get("transA", 0)) == (1, 1, 0)
        require(is_plain, "a Gemm that scales, or transposes its input, is quantized only with --static")


def _prepared(editor: Editor, options: QuantizeOptions) -> Editor:
    """The quantizer tells nodes by name, sees only initializers, and has scales for each channel from opset 13."""
    prepared = editor.copy()
    raise_opset(prepared, 13 if options.static else 11)
    prepared.require_ir_version(4)
    uses = Counter(node.name for graph in prepared.graphs() for node in graph.nodes())
    for graph in prepared.graphs():
        for node in graph.nodes():
            node.name = node.name if node.name and uses[node.name] == 1 else next(filter(None, node.output))
        for node in graph.nodes(*_LAYERS):
            for index, name in enumerate(node.input):  # exporters share a weight through Identity
                if name and (weight := graph.tensor(name).weight):
                    node.input[index] = weight.name
    for graph in prepared.graphs():
        _hoist_constants(graph)
    prepared.refresh()
    for graph in prepared.graphs():
        graph.remove_dead([node.output[0] for node in graph.nodes("Identity")])
    return prepared


def _hoist_constants(graph: GraphEditor) -> None:
    for position, node in reversed(list(enumerate(graph.proto.node))):
        if node.op_type == "Constant" and node.attribute[0].name == "value" and not graph.is_output(node.output[0]):
            graph.proto.initializer.append(node.attribute[0].t)
            graph.proto.initializer[-1].name = node.output[0]
            del graph.proto.node[position]


def _calibration(editor: Editor) -> list[Mapping[str, Array]]:
    count = editor.runs.sample_count
    usable = [n for n in range(count) if count < 2 * _HELD_OUT or n % _HELD_OUT != _HELD_OUT - 1]
    chosen = set(usable[:: math.ceil(len(usable) / _MAX_CALIBRATION)])
    return [sample for number, sample in enumerate(editor.runs.samples()) if number in chosen]


def _quantized(
    prepared: Editor,
    options: QuantizeOptions,
    sizes: Mapping[str, int],
    kept: Mapping[str, str],
    samples: Sequence[Mapping[str, Array]],
) -> Editor:
    candidate, names = prepared.copy(), [name for name in sizes if name not in kept]
    candidate.adopt(prepared)  # for what it reported
    for name in (name for name in sizes if name in kept):
        candidate.left(name, kept[name])
    if not names:
        return candidate
    if options.static:
        candidate.runs.convert(candidate, quantizer.static, _with_neighbours(prepared.main, names, kept), samples)
    else:
        candidate.runs.convert(
            candidate,
            quantizer.in_blocks if options.bits == 4 else quantizer.dynamic,
            names,
            [n for n in sizes if n in kept],
        )
    form = "calibrated int8" if options.static else f"int{options.bits} weights"
    candidate.changed(f"layer given {form}", len(names))
    return candidate


def _with_neighbours(graph: GraphEditor, layers: Collection[str], kept: Collection[str]) -> list[str]:
    names, quantized = dict.fromkeys(layers), set[str]()
    for node in graph.nodes():
        operands = node.input[:1] if node.op_type == "Clip" else node.input
        if node.name in names or (
            node.op_type in _BETWEEN and node.name not in kept and quantized.issuperset(operands)
        ):
            names[node.name] = None
            quantized.update(node.output)
    return list(names)


TRANSFORMS = [
    Transform(
        name="quantize",
        summary="Store weights in 8 or 4 bits, within an accuracy budget.",
        apply=_apply,
        options=QuantizeOptions,
        approximate=True,
        advised_options={"static": True},
    )
]
