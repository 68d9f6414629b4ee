"""Ops that collapse axes."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

import numpy as np

from onnxlens.api import NodeView, Shape, Tensor
from onnxlens_builtin.op_tables import microsoft
from onnxlens_builtin.shapes.arithmetic import OPERATIONS, evaluate
from onnxlens_builtin.shapes.common import Rules, axis_in, ints_of, like_input, shaped

_STEPS = {"ReduceMax": "Max", "ReduceMin": "Min", "ReduceProd": "Mul", "ReduceSum": "Add"}


def _collapsed(node: NodeView, axes: Collection[int]) -> Shape:
    keep = node.attr("keepdims", 1)
    return tuple(1 if axis in axes else size for axis, size in enumerate(node.shape(0)) if keep or axis not in axes)


def reduce(node: NodeView) -> Tensor:
    rank = len(node.shape(0))
    listed = node.attr("axes", None) or ints_of(node, "axes", 1)  # QLinearReduceMean's second input is a scale
    if not listed and node.attr("noop_with_empty_axes", 0):
        return like_input(node)
    axes = sorted({axis_in(axis, rank) for axis in listed or range(rank)}, reverse=True)
    shape = _collapsed(node, axes)
    value = node.value(0)
    if value is None or not value.size or node.op_type not in _STEPS:
        return shaped(node, shape)
    step = np.frompyfunc(partial(evaluate, node, OPERATIONS[_STEPS[node.op_type]], node.dtype(0)), 2, 1)
    for axis in axes:
        value = step.reduce(value, axis, keepdims=True)
    return Tensor.of(node.dtype(0), np.reshape(value, tuple(map(int, shape))))


def arg_reduce(node: NodeView) -> Tensor:
    return Tensor("int64", _collapsed(node, [axis_in(node.attr("axis", 0), len(node.shape(0)))]))


RULES: Rules = {
    "ArgMax ArgMin": arg_reduce,
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd": reduce,
    "ReduceSum ReduceSumSquare" + microsoft("QLinearReduceMean"): reduce,
}
