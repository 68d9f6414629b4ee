"""Written-out activations and norms, as the one op that the model's opset has for them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxlens.api import Draft, Editor, Pattern, Rewrite, is_static, require, rewrite
from onnxlens_builtin.transforms import layernorm
from onnxlens_builtin.transforms.gelu import erf_gate


def _product(a: Pattern, b: Pattern, number: float) -> Pattern:
    """In any order."""
    return a * b * number | a * number * b | a * (b * number)


def _tanh_gate(op: Any, x: Pattern) -> Pattern:
    cubic = x + 0.044715 * (x**3 | x * x * x) | x + 0.044715 * x * x * x | x * (1 + _product(x, x, 0.044715))
    gate: Pattern = 1 + op.Tanh(math.sqrt(2 / math.pi) * cubic)
    return gate


def _require_float32(op: Draft, x: str) -> None:
    require(op.graph.tensor(x).dtype in ("float32", "float16"), "the runtime has the fused op only up to float32")


@rewrite(lambda op, x: _product(x, erf_gate(op, x), 0.5), "GELU fused")
def _gelu(op: Draft, x: str) -> str:
    _require_float32(op, x)
    return op.Gelu(x)


@rewrite(lambda op, x: _product(x, _tanh_gate(op, x), 0.5), "GELU fused")
def _tanh_gelu(op: Draft, x: str) -> str:
    _require_float32(op, x)
    return op.Gelu(x, approximate="tanh")


def _relu6(op: Any, x: Pattern) -> Pattern:
    either: Pattern = op.Clip(x + 3, 0, 6) | op.Clip(x + 3, min=0.0, max=6.0)
    return either


@rewrite(lambda op, x: _relu6(op, x) / 6 | _relu6(op, x) * (1 / 6), "HardSigmoid fused")
def _hard_sigmoid(op: Draft, x: str) -> str:
    _require_float32(op, x)
    return op.HardSigmoid(x, alpha=1 / 6, beta=0.5)


@rewrite(lambda op, x: x * _relu6(op, x) / 6 | x * _relu6(op, x) * (1 / 6), "HardSigmoid fused")
def _gated_by_hard_sigmoid(op: Draft, x: str) -> str:
    _require_float32(op, x)
    return op.Mul(x, op.HardSigmoid(x, alpha=1 / 6, beta=0.5))


@rewrite(lambda op, x: x * op.HardSigmoid(x, alpha=1 / 6, beta=0.5), "HardSwish fused")
def _hard_swish(op: Draft, x: str) -> str:
    _require_float32(op, x)
    return op.HardSwish(x)


def rms_normalised(op: Any, x: Pattern, axes: Pattern, epsilon: Pattern) -> Pattern:
    """An RMS norm before its scale."""
    mean_square = op.ReduceMean(x**2 | x * x, axes=axes) + epsilon
    root = op.Sqrt(mean_square)
    either: Pattern = x / root | x * (1 / root | op.Reciprocal(root) | mean_square**-0.5)
    return either


@rewrite(lambda op, x, axes, epsilon, scale: rms_normalised(op, x, axes, epsilon) * scale, "RMSNorm fused")
def _rms_norm(op: Draft, x: str, axes: list[int] | None, epsilon: str, scale: str) -> str:
    shape = op.shape(x)
    ends = sorted(axis % len(shape) - len(shape) for axis in axes or ())
    require(ends and ends == list(range(-len(ends), 0)), "it normalises over axes that are not the last ones")
    normalised = shape[ends[0] :]
    require(is_static(normalised) and op.shape(scale) == normalised, "its scale is not one for each element")
    guard = op.constant(epsilon, "epsilon")
    require(guard.size == 1 and guard.ndim <= len(shape), "its epsilon is not one number")
    require(op.graph.tensor(x).dtype == op.graph.tensor(scale).dtype, "its scale is of another type")
    _require_float32(op, x)
    return op.RMSNormalization(x, scale, axis=ends[0], epsilon=float(np.float32(guard.item())))


_widened_rms_norm = rewrite(
    lambda op, x, axes, epsilon, scale: (
        op.Cast(rms_normalised(op, op.Cast(x, to=TensorProto.FLOAT), axes, epsilon), to=TensorProto.FLOAT16) * scale
    ),
    "RMSNorm fused",
)(_rms_norm.replacement)

_BY_FIRST_OPSET: list[tuple[int, Rewrite]] = [
    (6, _hard_sigmoid),
    (6, _gated_by_hard_sigmoid),
    (14, _hard_swish),
    (20, _gelu),
    (20, _tanh_gelu),
    (23, _rms_norm),
    (23, _widened_rms_norm),
]


def fuse(editor: Editor) -> None:
    """In every graph."""
    for graph in editor.graphs():
        if editor.opset >= layernorm.FIRST_OPSET:
            layernorm.fuse_in(graph)
        for opset, fusion in _BY_FIRST_OPSET:
            if editor.opset >= opset:
                fusion.in_graph(graph)
