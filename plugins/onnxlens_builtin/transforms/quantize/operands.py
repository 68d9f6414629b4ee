"""The weights and biases of layers in QDQ form."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from onnxlens.api import Array, GraphEditor, attributes
from onnxlens_builtin.transforms.quantize.codes import in_int8
from onnxlens_builtin.transforms.quantize.layers import Layer, StoredWeight
from onnxlens_builtin.transforms.quantize.observing import Rounding, Spread
from onnxlens_builtin.transforms.quantize.rewritten import contents
from onnxlens_builtin.transforms.rewriting import optional_input

_LARGEST_BIAS = 2**30  # half of what an int32 holds, which leaves room for the sum that it is added to


class Operand(NamedTuple):
    """The inputs and the attributes of a DequantizeLinear, or the one name of a tensor that stays float."""

    names: Sequence[str]
    settings: Mapping[str, int]


class Table(NamedTuple):
    """What a Gather looks up. The rows that it gives keep these codes."""

    operand: Operand
    rounding: Rounding


def activation_of(node: NodeProto) -> list[str]:
    """The one input of a layer that is rounded as the model runs. A Gather has none."""
    return [] if node.op_type == "Gather" else node.input[:1]


class StaticWeights:
    """Stores codes in the main graph, and holds one float weight in memory at a time."""

    def __init__(self, graph: GraphEditor, bits: int, is_symmetric: bool) -> None:
        self._graph = graph
        self._bits = bits
        self._is_symmetric = is_symmetric
        self._tables: dict[int, Table] = {}

    def table(self, weight: StoredWeight) -> Table:
        """With one scale, as an NPU's Gather needs."""
        if weight.identity not in self._tables:
            array = contents([self._graph], weight)
            rounding = Rounding.between(min(float(array.min()), 0), max(float(array.max()), 0), self._is_symmetric)
            codes = np.empty(array.shape, rounding.zero_point.dtype)
            limits = np.iinfo(codes.dtype)
            for number, row in enumerate(array):
                codes[number] = np.clip(np.rint(row / rounding.scale) + rounding.zero_point, limits.min, limits.max)
            self._tables[weight.identity] = Table(self._stored(weight.name, codes, *rounding), rounding)
        return self._tables[weight.identity]

    def of_layers(
        self,
        nodes: Mapping[str, NodeProto],
        layers: Mapping[str, Layer],
        roundings: Mapping[str, Rounding],
        seen: Mapping[str, Spread],
    ) -> dict[str, dict[int, Operand]]:
        """By layer and the place of its input."""
        operands = {}
        sharers = defaultdict(list)
        for name, node in nodes.items():
            (weight,) = layers[name].weights
            if node.op_type == "Gather":
                operands[name] = {0: self.table(weight).operand}
            else:
                sharers[weight.identity, _channel_axis(node)].append(name)
        for (_, axis), names in sharers.items():
            (weight,) = layers[names[0]].weights
            channels = np.moveaxis(contents([self._graph], weight), axis, 0)
            steps = {name: roundings[nodes[name].input[0]].scale for name in names}
            biases = {name: self._bias(nodes[name], len(channels)) for name in names}
            least = [np.abs(bias) / steps[name] / _LARGEST_BIAS for name, bias in biases.items() if bias is not None]
            rows = channels.reshape(len(channels), -1)
            codes, scales = in_int8(rows, -1, self._bits, np.max(least, 0)[:, None] if least else 0)
            laid_out = np.moveaxis(codes.reshape(channels.shape), 0, axis)
            stored = self._stored(weight.name, laid_out, scales.ravel(), np.zeros(len(codes), np.int8), axis=axis)
            for name, bias in biases.items():
                operands[name] = {1: stored}
                if bias is not None:
                    bias = bias + _lost_mean(nodes[name], channels, codes, scales, seen[nodes[name].input[0]])
                    operands[name][2] = self._stored_bias(nodes[name], bias, steps[name] * scales.ravel())
        return operands

    def _bias(self, node: NodeProto, channels: int) -> Array | None:
        """None where there can be no integer one."""
        settings = attributes(node)
        if node.op_type == "MatMul" or (settings.get("alpha", 1), settings.get("beta", 1)) != (1, 1):
            return None
        if not optional_input(node, 2):
            return np.zeros(channels, np.float32)
        bias = self._graph.constant(node.input[2])
        return bias if bias is not None and bias.shape == (channels,) and np.isfinite(bias).all() else None

    def _stored_bias(self, node: NodeProto, bias: Array, scales: Array) -> Operand:
        stem = optional_input(node, 2) or f"{node.input[1]}_bias"
        if self._is_symmetric:  # TensorRT refuses a DequantizeLinear of int32
            return Operand([self._graph.add_constant(f"{stem}_corrected", bias.astype(np.float32))], {})
        scales = np.maximum(scales, np.finfo(np.float32).tiny)
        codes = np.rint(bias.astype(np.float64) / scales).astype(np.int32)
        return self._stored(stem, codes, scales, np.zeros(len(codes), np.int32), axis=0)

    def _stored(self, stem: str, codes: Array, scale: Array, zero_point: Array, **settings: int) -> Operand:
        parts = {"quantized": codes, "scale": scale, "zero_point": zero_point}
        return Operand([self._graph.add_constant(f"{stem}_{part}", parts[part]) for part in parts], settings)


def _channel_axis(node: NodeProto) -> int:
    return 0 if node.op_type == "Conv" or attributes(node).get("transB") else 1


def _lost_mean(node: NodeProto, channels: Array, codes: Array, scales: Array, seen: Spread) -> Array | float:
    """What rounding the weight takes from each channel's mean output. The bias gives it back."""
    means = seen.channel_means
    if means is None or node.op_type == "ConvTranspose" or attributes(node).get("transA"):
        return 0
    by_input = (len(channels), channels.shape[1], -1)
    errors = channels.reshape(by_input).sum(2) - codes.reshape(by_input).sum(2, np.float32) * scales
    groups = attributes(node).get("group", 1)
    lost: Array = np.einsum("goi,gi->go", errors.reshape(groups, -1, errors.shape[1]), means.reshape(groups, -1))
    return lost.ravel()
