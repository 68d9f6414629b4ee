"""int8 weights with a scale for each channel. Activations are quantized as the model runs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto

from onnxlens.api import Array, Draft, Editor, GraphEditor, attributes, require
from onnxlens_builtin.transforms.quantize.codes import MOST_FITTED, fitted_codes, in_int8, in_pairs
from onnxlens_builtin.transforms.quantize.layers import FUSED_ATTENTION, TABLES, Layer
from onnxlens_builtin.transforms.quantize.products import Seen, seen_inputs
from onnxlens_builtin.transforms.quantize.rewritten import (
    Rewritten,
    contents,
    finish_look_up,
    finish_product,
    ids_of,
    layout,
    product_input,
)
from onnxlens_builtin.transforms.rewriting import indices

_LEAST_PEAK = 1e-30  # so that a row of zeros can be divided by its own
_LEVELS = 255
_LSTM_INPUTS = 8
_BIAS, _MASK, _PAST = 2, 3, 4  # among the inputs of Attention
_ATTENTION_SETTINGS = {"mask_filter_value", "num_heads", "scale", "unidirectional"}


class _Codes(NamedTuple):
    """The names of stored tensors."""

    values: str
    scales: str
    is_table: bool
    """Whether they lie with a row for each channel, as Gather reads them. A product wants a column."""


class _Input(NamedTuple):
    """How a product's activations are prepared."""

    factor: Array | None
    by_token: bool
    depth: float = 1


class _Rounded(NamedTuple):
    """The names of an activation's parts."""

    codes: str
    step: str
    zero_point: str
    peaks: str | None
    """What each token was divided by."""


class Dynamic(Rewritten):
    """In ONNX's own ops, which the runtime fuses. Only LSTM and a fused Attention need the runtime's."""

    opset = 11

    def __init__(self, weight_bits: int, scales: str, smoothing: float) -> None:
        super().__init__()
        self._weight_bits = weight_bits
        self._scales = scales
        self._smoothing = smoothing
        self._inputs: dict[int, _Input] = {}
        self._codes: dict[tuple[int, bool], _Codes] = {}
        self._activations: dict[tuple[int, str, int], _Rounded] = {}

    def require_suitable(self, graph: GraphEditor, node: NodeProto, layer: Layer) -> None:
        super().require_suitable(graph, node, layer)
        require(not attributes(node).get("layout"), "the runtime has no int8 LSTM with the batch first")
        if node.op_type == FUSED_ATTENTION:
            is_plain = attributes(node).keys() <= _ATTENTION_SETTINGS and not any(node.input[_PAST + 1 :])
            require(is_plain, "the runtime's int8 Attention lacks one of its inputs or attributes")

    def prepare(self, editor: Editor, layers: Mapping[str, Layer]) -> None:
        graphs = editor.graphs()
        seen = seen_inputs(editor, layers, self._smoothing) if editor.runs.can_tune else {}
        uses = [(weight, layer.op_type) for layer in layers.values() for weight in layer.weights]
        multiplied = {layout(weight, op_type) for weight, op_type in uses if op_type not in TABLES}
        uses.sort(key=lambda use: use[1] not in TABLES)  # a tied table is stored as a table
        for done, (weight, op_type) in enumerate(uses):
            editor.runs.progress("quantizing weights", done, len(uses))
            key = layout(weight, op_type)
            if key not in self._codes:
                bits = self._weight_bits if key in multiplied else 8
                values, scales = _laid_out(contents(graphs, weight), op_type, key[1], bits, seen.get(weight.identity))
                self._codes[key] = _Codes(
                    self._store(editor, f"{weight.name}_quantized", values),
                    self._store(editor, f"{weight.name}_scale", scales),
                    is_table=op_type in TABLES,
                )
        for identity, each in seen.items():
            by_token = self._scales == "token" or (self._scales == "auto" and not each.has_even_tokens)
            self._inputs[identity] = _Input(each.factor, by_token, each.depth)

    def convert(self, candidate: Editor, layers: Mapping[str, Layer], left: Mapping[str, str]) -> None:
        self._activations = {}
        self._rewrite_all(candidate, layers)
        candidate.changed("layer given int8 weights", len(layers))

    def _rewrite(self, draft: Draft, layer: Layer) -> None:
        codes = [self._codes[layout(weight, layer.op_type)] for weight in layer.weights]
        usual = _Input(None, by_token=self._scales != "tensor")
        how = self._inputs.get(layer.weights[0].identity, usual)
        if layer.op_type in TABLES:
            _look_up(draft, codes[0], layer)
        elif layer.op_type == FUSED_ATTENTION:
            _attend(draft, codes[0], how, layer)
        elif layer.op_type == "LSTM":
            _recur(draft, codes, layer)
        else:
            self._multiply(draft, codes[0], how)

    def _multiply(self, draft: Draft, codes: _Codes, how: _Input) -> None:
        x = product_input(draft)
        key = id(draft.graph), x, id(how.factor)
        if key not in self._activations:
            self._activations[key] = _rounded(draft, x, how)
        rounded = self._activations[key]
        weights, scales = codes.values, codes.scales
        if codes.is_table:
            weights = draft.Transpose(weights)
            scales = draft.Reshape(scales, indices(-1))
        sums = draft.MatMulInteger(rounded.codes, weights, rounded.zero_point)
        product = draft.Mul(draft.Cast(sums, to=TensorProto.FLOAT), draft.Mul(rounded.step, scales))
        finish_product(draft, draft.Mul(product, rounded.peaks) if rounded.peaks else product)


def _rounded(draft: Draft, x: str, how: _Input) -> _Rounded:
    """Each token is divided by its own reach, and rounded in fixed steps. So it does not feel the others in a batch."""
    if how.factor is not None:
        x = draft.Mul(x, 1 / how.factor)
    if not how.by_token:
        codes, step, zero_point = draft.add_several("DynamicQuantizeLinear", 3, x)
        return _Rounded(codes, step, zero_point, None)
    zero = round(_LEVELS * how.depth / (1 + how.depth))
    if how.depth == 1:
        reaches = [draft.ReduceMax(draft.Abs(x), axes=[-1])]
    else:
        lowest = draft.ReduceMin(x, axes=[-1])
        reaches = [draft.ReduceMax(x, axes=[-1]), draft.Mul(lowest, np.array(1 - _LEVELS / zero, np.float32))]
    peaks = draft.Max(*reaches, np.array(_LEAST_PEAK, np.float32))
    step = draft.graph.add_constant(f"{x}_step", np.array(1 / (_LEVELS - zero), np.float32))
    zero_point = draft.graph.add_constant(f"{x}_zero_point", np.array(zero, np.uint8))
    return _Rounded(draft.QuantizeLinear(draft.Div(x, peaks), step, zero_point), step, zero_point, peaks)


def _laid_out(weight: Array, op_type: str, by_rows: bool, bits: int, seen: Seen | None) -> tuple[Array, Array]:
    if seen:
        return _fitted(weight.T if by_rows else weight, bits, seen)
    values, scales = in_int8(weight, -1 if by_rows else -2, bits)
    if op_type in TABLES:
        return values, scales
    if by_rows:
        values = values.swapaxes(-1, -2)
        scales = scales.swapaxes(-1, -2)
    return values, scales.squeeze(-2) if weight.ndim == 2 or op_type == "LSTM" else scales


def _fitted(matrix: Array, bits: int, seen: Seen) -> tuple[Array, Array]:
    if seen.factor is not None:
        matrix = matrix * seen.factor[:, None]
    may_saturate = bits < 8
    values, scales = in_pairs(matrix) if may_saturate else in_int8(matrix, 0, bits)
    if len(matrix) <= MOST_FITTED:
        values = fitted_codes(matrix, values, scales, seen.rows, may_saturate)
    return values, scales.ravel()


def _look_up(draft: Draft, codes: _Codes, layer: Layer) -> None:
    ids = ids_of(draft)
    rows = draft.Cast(draft.Gather(codes.values, ids), to=TensorProto.FLOAT)
    finish_look_up(draft, draft.Mul(rows, draft.Gather(codes.scales, ids)), layer)


def _attend(draft: Draft, codes: _Codes, how: _Input, layer: Layer) -> None:
    """The kernel takes one scale for all tokens."""
    x = _rounded(draft, draft.input(0), how._replace(by_token=False))
    width = layer.weights[0].shape[1]
    bias = draft.input(_BIAS) or np.zeros(width, np.float32)
    zero_points = x.zero_point, np.zeros(width, np.int8)
    inputs = x.codes, codes.values, bias, x.step, codes.scales, draft.input(_MASK), *zero_points
    draft.QAttention(*inputs, *draft.node.input[_PAST : _PAST + 1], domain="com.microsoft", **draft.attributes)
    draft.commit(draft.node.output[1:])


def _recur(draft: Draft, codes: list[_Codes], layer: Layer) -> None:
    inputs: list[str | Array] = [draft.input(index) for index in range(_LSTM_INPUTS)]
    inputs[1:3] = (each.values for each in codes)
    for each, weight in zip(codes, layer.weights, strict=True):
        inputs += [each.scales, np.zeros(weight.shape[:2], np.int8)]
    settings = {name: value for name, value in draft.attributes.items() if name != "layout"}
    draft.DynamicQuantizeLSTM(*inputs, domain="com.microsoft", **settings)
    draft.commit(draft.node.output[1:])
