"""Faults in the contents of weights, which are read a few megabytes at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onnxlens.api import Array, Fault, Fix, LintRule, NodeView, ReadOnlyModel, Weight, numpy_dtype, plural
from onnxlens_builtin.transforms.strip.weights import (
    SLOW_WHEN_DENORMAL,
    are_many_denormals,
    denormals_in,
    listed_weights,
)

_FLOATS = ("bfloat16", "float16", "float32", "float64")
_MOVERS = """
    Cast CastLike Concat Expand Flatten Gather Identity Reshape Slice Split Squeeze Tile Transpose Unsqueeze
""".split()
_SUMS = ("Add", "Sub", "Sum")
_SCALINGS = ("Div", "Mul")
# One element that is not finite spoils whole rows of these ops' results.
_LAYERS = """
    Attention BatchNormalization BiasGelu Conv ConvTranspose DequantizeLinear Einsum EmbedLayerNormalization FastGelu
    FusedConv FusedGemm FusedMatMul GRU Gemm GroupNormalization InstanceNormalization LSTM LayerNormalization MatMul
    MatMulNBits PRelu RMSNormalization RNN SimplifiedLayerNormalization SkipLayerNormalization
    SkipSimplifiedLayerNormalization
""".split()
# As a filler, to compare with, or for its shape alone.
_TAKING_NAN = """
    Equal Greater GreaterOrEqual If IsInf IsNaN Less LessOrEqual Loop Pad Scan ScatterElements ScatterND Shape Size
    Where
""".split()
_MASK_INPUT = ("Attention", 3)
_GEMM_ADDEND = ("Gemm", 2)


class _Odds(NamedTuple):
    """How many elements of a weight are NaN, infinity and minus infinity."""

    nans: int
    highs: int
    lows: int
    is_lone: bool


def _elements(model: ReadOnlyModel, weight: Weight) -> Iterator[Array]:
    return (np.frombuffer(piece, numpy_dtype(weight.dtype)) for piece in model.payload(weight))


def _not_finite(model: ReadOnlyModel) -> Iterator[Fault]:
    for weight in (weight for weight in model.weights if weight.dtype in _FLOATS):
        nans = highs = lows = 0
        for piece in _elements(model, weight):
            odd = _not_finite_in(piece)
            nans += int(np.count_nonzero(np.isnan(odd)))
            highs += int(np.count_nonzero(odd > 0))
            lows += int(np.count_nonzero(odd < 0))
        if not nans + highs + lows:
            continue
        odds = _Odds(nans, highs, lows, is_lone=weight.shape in ((), (1,)))
        if node := next((node for node, index in _readers(model, weight.name) if _is_spoilt(node, index, odds)), None):
            held = plural(nans, "NaN") if nans else plural(highs + lows, "infinity", "infinities")
            yield Fault(f"The weight '{weight.name}' holds {held}, so results will not be finite.", node.name)


def _is_spoilt(node: NodeView, index: int, odds: _Odds) -> bool:
    """A mask adds minus infinity, and a lone infinity is a bound or a filler."""
    if odds.nans:
        return node.op_type in _LAYERS or not (node.domain or node.op_type in _TAKING_NAN)
    place = node.op_type, index
    is_addend = node.op_type in _SUMS or place == _GEMM_ADDEND
    if not is_addend and node.op_type not in _SCALINGS:
        return node.op_type in _LAYERS
    if odds.is_lone:
        return False
    if is_addend:
        return bool(odds.lows if place == ("Sub", 1) else odds.highs)
    return place != ("Div", 1)


def _not_finite_in(piece: Array) -> Array:
    """Every bit of their exponents is set. numpy tests that far faster than it tests float16."""
    unsigned = f"u{piece.itemsize}"
    exponent = np.array(np.inf, piece.dtype).view(unsigned)
    return np.asarray(piece[piece.view(unsigned) & exponent == exponent], np.float64)


def _readers(model: ReadOnlyModel, name: str) -> Iterator[tuple[NodeView, int]]:
    """The nodes that compute with a value, perhaps after others have moved it, and which of their inputs it is."""
    pending = [name]
    seen = {name}
    while pending:
        value = pending.pop()
        for node in model.consumers(value):
            if node.op_type in _MOVERS:
                pending += sorted(set(node.output_names) - seen)
                seen.update(node.output_names)
            elif (node.op_type, index := node.input_names.index(value)) != _MASK_INPUT:
                yield node, index


def _denormals(model: ReadOnlyModel) -> Iterator[Fault]:
    for weight in (weight for weight in model.weights if weight.dtype in SLOW_WHEN_DENORMAL):
        count = size = 0
        for piece in _elements(model, weight):
            count += int(np.count_nonzero(denormals_in(piece)))
            size += piece.size
        if are_many_denormals(count, size) and (node := next((node for node, _ in _readers(model, weight.name)), None)):
            message = f"{count / size:.0%} of the weight '{weight.name}' is denormal. Many CPUs are far slower on that."
            yield Fault(message, node.name, fix=Fix("strip", {"denormals": True}))


def _weights_as_inputs(model: ReadOnlyModel) -> Iterator[Fault]:
    weights = {weight.name: weight for weight in model.weights}
    if names := listed_weights(model.proto, lambda tensor: model.array(weights[tensor.name])):
        message = (
            f"The inputs list {plural(len(names), 'weight')}, such as '{names[0]}'. "
            "A runtime cannot fold, fuse or pack what a caller may override."
        )
        yield Fault(message, input=names[0], fix=Fix("strip", {"weight_inputs": True}))


RULES = [
    LintRule(name="not-finite", severity="error", find=_not_finite),
    LintRule(name="weights-as-inputs", severity="warning", find=_weights_as_inputs),
    LintRule(name="denormals", severity="warning", find=_denormals),
]
