"""Ops that work element by element. On small tensors they carry out the shape arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxlens.api import NodeView, Tensor, dtype_name, is_float
from onnxlens_builtin.op_tables import microsoft
from onnxlens_builtin.shapes.arithmetic import OPERATIONS, Operation, evaluate, is_nonzero, is_number, truncated
from onnxlens_builtin.shapes.common import Rules, contents, like_input, shaped
from onnxlens_builtin.shapes.extremes import combined_extremes
from onnxlens_builtin.shapes.summaries import Extremes, Mask, OneHot, Routing, filled, mask_of, uniform


def _computed(node: NodeView, result: Tensor, operation: Operation | None, operands: int) -> Tensor:
    values: list[Any] = [node.value(index) for index in range(operands)]
    if operation is None:
        return result
    if any(value is None for value in values) or not result.is_small:
        return _summarised(node, result, operation, [node.input(index) for index in range(operands)])
    elements = [evaluate(node, operation, result.dtype, *each) for each in np.broadcast(*values)]
    shape: Any = result.shape
    return Tensor.of(result.dtype, np.array(elements, dtype=object).reshape(shape))


def _summarised(node: NodeView, result: Tensor, operation: Operation, operands: Sequence[Tensor]) -> Tensor:
    """What is still known of the result where an operand has only a summary."""
    if extremes := combined_extremes(node, operands):
        is_one_number = is_number(extremes.least) and extremes.least == extremes.greatest
        return filled(result, extremes.least) if is_one_number else replace(result, summary=extremes)
    if all(operand.summary is None for operand in operands):
        return result
    if node.op_type == "Equal" and (mask := mask_of(node)):
        return replace(result, summary=mask)
    first = operands[0].summary
    elements = list(map(uniform, operands))
    if all(is_number(element) for element in elements):
        return filled(result, evaluate(node, operation, result.dtype, *elements))
    casts = node.op_type == "Cast"
    widens = casts and result.dtype in ("int32", "int64")
    if (widens and isinstance(first, Routing)) or (casts and isinstance(first, OneHot | Mask)):
        return replace(result, summary=first)
    shifts = node.op_type in ("Add", "Sub") and elements[1] is not None and not is_float(result.dtype)
    if isinstance(first, Extremes) and (widens or shifts):
        ends = [evaluate(node, operation, result.dtype, end, *elements[1:]) for end in first]
        return result if None in ends else replace(result, summary=Extremes(*ends))
    return result


def _broadcasting(node: NodeView, dtype: str | None) -> Tensor:
    count = len(node.inputs)
    if node.opset < 7 and node.attr("broadcast", 0):  # before numpy's rules, the first input led
        return Tensor(dtype, node.shape(0))
    result = Tensor(dtype, node.broadcast(*map(node.shape, range(count))))
    return _computed(node, result, OPERATIONS.get(node.op_type), count)


def arithmetic(node: NodeView) -> Tensor:
    return _broadcasting(node, node.dtype(0))


def predicate(node: NodeView) -> Tensor:
    return _broadcasting(node, "bool")


def where(node: NodeView) -> Tensor:
    result = Tensor(node.dtype(1), node.broadcast(*map(node.shape, range(3))))
    if not result.is_small or all(node.value(index) is None for index in range(3)):
        return result

    def chosen(test: Any, a: Any, b: Any) -> Any:
        if is_number(test) or a == b:
            return a if a == b or test else b
        return None if None in (test, a, b) or is_float(result.dtype) else b + test * (a - b)

    choose = np.frompyfunc(chosen, 3, 1)
    return Tensor.of(result.dtype, choose(*(contents(node.input(index)) for index in range(3))))


def clip(node: NodeView) -> Tensor:
    bounds: list[tuple[str, Any]] = [
        (name, node.value(index)) for index, name in ((1, "Max"), (2, "Min")) if node.has_input(index)
    ]
    if node.opset < 11 or any(bound is None for _, bound in bounds):
        return like_input(node)

    def clamp(node: NodeView, element: Any) -> Any:
        for name, bound in bounds:
            element = evaluate(node, OPERATIONS[name], node.dtype(0), element, np.ravel(bound)[0])
        return element

    return _computed(node, like_input(node), clamp, 1)


def cast(node: NodeView) -> Tensor:
    dtype = node.dtype(1) if node.op_type == "CastLike" else dtype_name(node.attr("to"))
    if node.input(0).shape is None:
        return Tensor(dtype)

    def convert(node: NodeView, element: Any) -> Any:
        if is_number(element):
            return element
        if dtype == "bool":
            return is_nonzero(node, element)
        if is_float(node.dtype(0)) and not is_float(dtype):
            return truncated(node, element)
        return element if dtype in ("int32", "int64", "uint32", "uint64", "float32", "float64") else None

    narrow = dtype is None or "float8" in dtype or not dtype.endswith(("8", "16", "32", "64", "bool"))
    return _computed(node, Tensor(dtype, node.shape(0)), None if narrow else convert, 1)


def dropout(node: NodeView) -> list[Tensor]:
    return [like_input(node), Tensor("bool" if node.opset >= 10 else node.dtype(0), node.shape(0))]


def bias_split_gelu(node: NodeView) -> Tensor:
    *leading, width = node.shape(0)
    return shaped(node, (*leading, width // 2))


_SAME_SHAPE = """
    Acos Acosh Asin Asinh Atan Atanh BitwiseNot Celu Cos Cosh CumProd CumSum Elu Erf Exp Expm1 Gelu
    HardSigmoid HardSwish Hardmax LeakyRelu Log Log1p LogSoftmax Mish PRelu ReverseSequence RotaryEmbedding
    Selu Shrink Sigmoid Sign Sin Sinh Softmax Softplus Softsign Swish Tan Tanh ThresholdedRelu Trilu
    Affine ImageScaler MemcpyFromHost MemcpyToHost ParametricSoftplus Scale ScaledTanh
""" + microsoft("BiasAdd BiasGelu BiasSoftmax FastGelu Gelu Inverse QuickGelu Trilu")

RULES: Rules = {
    _SAME_SHAPE: like_input,
    "Abs Ceil Floor Neg Reciprocal Relu Round Sqrt": arithmetic,
    "Add BitShift BitwiseAnd BitwiseOr BitwiseXor Div Max Mean Min Mod Mul Pow Sub Sum": arithmetic,
    "StringConcat": arithmetic,
    "And Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Not Or Xor": predicate,
    "Cast CastLike": cast,
    "Clip": clip,
    "Dropout": dropout,
    "Identity": lambda node: node.input(0),
    "Where": where,
    microsoft("BiasSplitGelu"): bias_split_gelu,
}
