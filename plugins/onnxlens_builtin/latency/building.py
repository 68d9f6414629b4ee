"""Making small graphs, and what the classes share."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper

from onnxlens.api import Array, Dim, NodeView, Work, maximum

_NEAR_BYTES = 2 << 20  # a second-level cache holds 0.5 to 2 MiB
_NOISE = np.random.default_rng(0).standard_normal(4099, np.float32)


def labels(standard: str, runtime: str = "") -> list[str]:
    """From names with spaces between: ONNX's ops, and ONNX Runtime's own."""
    return [*standard.split(), *(f"com.microsoft::{op}" for op in runtime.split())]


def dense_terms(node: NodeView, work: Work) -> Mapping[str, Dim]:
    """For products and convolutions."""
    activations = work.traffic_bytes - work.weight_bytes
    terms = {"call": work.calls, "mac": work.macs, "weight_byte": work.weight_bytes, "activation_byte": activations}
    return {**terms, "far_byte": far_bytes(work)}


def far_bytes(work: Work) -> Dim:
    """The activations that do not fit the caches nearest to a core."""
    return maximum(work.traffic_bytes - work.weight_bytes - work.calls * _NEAR_BYTES, 0)


class Builder:
    """A graph with fixed shapes. An operand that is an array becomes a weight."""

    def __init__(self) -> None:
        self._graph = GraphProto(name="example")

    def input(self, *shape: int, dtype: int = TensorProto.FLOAT) -> str:
        self._graph.input.append(helper.make_tensor_value_info(f"x{len(self._graph.input)}", dtype, shape))
        return self._graph.input[-1].name

    def weight(self, *shape: int, fan_in: int | None = None) -> Array:
        """Each differs, or the runtime would share them. They keep a signal's size, as tiny floats are slow."""
        noise = np.resize(np.roll(_NOISE, len(self._graph.initializer)), shape)
        return np.asarray(noise / np.float32(math.sqrt(fan_in or shape[0])))

    def add(self, op: str, *operands: str | Array | Sequence[int], outputs: int = 1, **attributes: Any) -> str:
        domain, _, op_type = op.rpartition("::")
        names = [each if isinstance(each, str) else self._stored(np.asarray(each)) for each in operands]
        made = [f"v{len(self._graph.node)}_{number}" for number in range(outputs)]
        self._graph.node.append(helper.make_node(op_type, names, made, domain=domain, **attributes))
        return made[0]

    def _stored(self, array: Array) -> str:
        self._graph.initializer.append(numpy_helper.from_array(array, f"w{len(self._graph.initializer)}"))
        return self._graph.initializer[-1].name

    def model(self, *outputs: str) -> ModelProto:
        for name in outputs:
            self._graph.output.add(name=name)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(self._graph, opset_imports=opsets, ir_version=8)


Step: TypeAlias = Callable[[Builder, str], str]
"""Adds some nodes that read a value, and returns their result."""


def chain(shape: Sequence[int], times: int, step: Step, dtype: int = TensorProto.FLOAT) -> ModelProto:
    """Each step reads the one before, as in a real model."""
    builder = Builder()
    value = builder.input(*shape, dtype=dtype)
    for _ in range(times):
        value = step(builder, value)
    return builder.model(value)


def side_by_side(shape: Sequence[int], times: int, step: Step) -> ModelProto:
    """For steps that change the shape, or that the runtime would merge."""
    builder = Builder()
    return builder.model(*(step(builder, builder.input(*shape)) for _ in range(times)))
