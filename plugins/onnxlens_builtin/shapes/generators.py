"""Ops that read a shape, or make a tensor from one."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from onnxlens.api import NodeView, Tensor, dtype_name, floor_div, is_float, product
from onnxlens_builtin.op_tables import microsoft
from onnxlens_builtin.shapes.arithmetic import fitted, is_number, note_rounding, rational
from onnxlens_builtin.shapes.common import Rules, larger
from onnxlens_builtin.shapes.summaries import Extremes, filled, uniform


def shape(node: NodeView) -> Tensor:
    return Tensor.of("int64", node.shape(0)[node.attr("start", 0) : node.attr("end", None)])


def constant_of_shape(node: NodeView) -> Tensor:
    filler = node.attr("value", None) or Tensor.of("float32", 0.0)
    return filled(Tensor(filler.dtype, tuple(node.sizes(0))), uniform(filler))


def range_(node: NodeView) -> Tensor:
    start, limit, delta = (node.elements(i)[0] if node.has_input(i) else 1 for i in range(3))
    if None in (start, limit, delta) or not _is_a_step(node, delta):
        return Tensor(node.dtype(0), (node.new_size(),))
    if is_number(start) and is_number(limit) and isinstance(delta, float):
        steps = math.ceil((limit - start) / delta)
    else:
        note_rounding(node, start, limit)
        start, limit, delta = (rational(node, element) for element in (start, limit, delta))
        steps = -floor_div(start - limit, delta)
    count: Any = larger(node, steps, 0)
    result = Tensor(node.dtype(0), (count,))
    if not result.is_small:
        last = start + (steps - 1) * delta
        ends = Extremes(start, last) if node.at_least(floor_div(delta, 1), 0) else Extremes(last, start)
        return result if is_float(result.dtype) else replace(result, summary=ends)
    return Tensor.of(result.dtype, [fitted(result.dtype, start + step * delta) for step in range(count)])


def _is_a_step(node: NodeView, delta: Any) -> bool:
    """A number must not be zero, and a formula is taken to be positive."""
    return bool(delta != 0) if is_number(delta) else node.assume_at_least(delta, 1)


def random_like(node: NodeView) -> Tensor:
    return Tensor(dtype_name(node.attr("dtype", 0)) or node.dtype(0), node.shape(0))


def _of_output_type(node: NodeView, *sizes: Any) -> Tensor:
    return Tensor(dtype_name(node.attr("output_datatype", 1)), sizes)


def mel_weight_matrix(node: NodeView) -> Tensor:
    return _of_output_type(node, floor_div(node.sizes(1)[0], 2) + 1, node.sizes(0)[0])


def affine_grid(node: NodeView) -> Tensor:
    batch, _, *spatial = node.sizes(1)
    return Tensor(node.dtype(0), (batch, *spatial, len(spatial)))


RULES: Rules = {
    "AffineGrid": affine_grid,
    "Bernoulli EyeLike RandomNormalLike RandomUniformLike": random_like,
    "BlackmanWindow HammingWindow HannWindow": lambda node: _of_output_type(node, *node.sizes(0)),
    "ConstantOfShape": constant_of_shape,
    "MelWeightMatrix": mel_weight_matrix,
    "Range" + microsoft("Range"): range_,
    "Shape": shape,
    "Size": lambda node: Tensor.of("int64", product(node.shape(0))),
}
