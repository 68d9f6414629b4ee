"""Arithmetic on single elements of shape tensors. An element is a number, a bool, a formula or None.

A truth that the sizes decide is a formula that gives 0 or 1.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

from onnxlens.api import NodeView, Unknown, floor_div, is_float, numpy_dtype
from onnxlens_builtin.shapes.common import is_at_least, is_negative, larger, smaller

Operation: TypeAlias = Callable[..., Any]
"""Takes the node and one known element of each input."""

# Open sizes are taken to be below 2**24, up to which float32 holds every integer.
_EXACT_STEPS = 1 << 12  # float32 holds a size times a multiple of 1/4096 exactly, or nearly always


def is_number(element: object) -> bool:
    return isinstance(element, int | float)


def fitted(dtype: str | None, element: Any) -> Any:
    """The element as the runtime would hold it: floats rounded to their width, and integers wrapped."""
    if not is_number(element) or (dtype == "int64" and type(element) is int and abs(element) < 2**63):
        return element
    if dtype == "bool":
        return bool(element)
    if dtype in (None, "string") or not (is_float(dtype) or math.isfinite(element)):
        return None
    with np.errstate(all="ignore"):
        wide = np.float64(element) if is_float(dtype) else np.uint64(int(element) % 2**64)
        return wide.astype(numpy_dtype(dtype)).item()


def rational(node: NodeView, element: Any) -> Any:
    """A float as the fraction that it stands for, to be combined with a formula."""
    if not isinstance(element, float):
        return element
    exact = Fraction(element)
    if exact.denominator > _EXACT_STEPS:
        simple = exact.limit_denominator(10_000)
        exact = simple if np.float32(float(simple)) == np.float32(element) else exact
        node.assume(f"scaling a size by {exact} is not upset by float32 rounding")
    return exact.numerator if exact.denominator == 1 else exact


def _mixed(operation: Operation) -> Operation:
    """Numbers are combined as they are; beside a formula, a float becomes a fraction."""

    def apply(node: NodeView, *elements: Any) -> Any:
        if all(map(is_number, elements)):
            return operation(node, *elements)
        return operation(node, *(rational(node, element) for element in elements))

    return apply


def note_rounding(node: NodeView, *elements: Any) -> None:
    """One division of sizes rounds too little to matter, but arithmetic on its result may miss a whole number."""
    formulas = (element for element in elements if not is_number(element))
    if any(floor_div(_EXACT_STEPS * formula, 1) != (_EXACT_STEPS * formula).expand() for formula in formulas):
        node.assume("float32 rounding does not upset a size that is scaled by a ratio of sizes")


def _rounding(operation: Operation) -> Operation:
    def apply(node: NodeView, *elements: Any) -> Any:
        if is_float(node.dtype(0)):
            note_rounding(node, *elements)
        return operation(node, *elements)

    return apply


def _whole(truth: Any) -> Any:
    return int(truth) if isinstance(truth, bool) else truth


def truncated(node: NodeView, dividend: Any, divisor: Any = 1) -> Any:
    signs = [-1 if _below_zero(node, element) else 1 for element in (dividend, divisor)]
    return signs[0] * signs[1] * floor_div(signs[0] * dividend, signs[1] * divisor)


def _below_zero(node: NodeView, element: Any) -> bool:
    return bool(element < 0) if isinstance(element, int | float | Fraction) else is_negative(node, element)


def _divide(node: NodeView, a: Any, b: Any) -> Any:
    if not _is_not_zero(node, b):
        return None
    return a / b if is_float(node.dtype(0)) else truncated(node, a, b)


def _is_not_zero(node: NodeView, divisor: Any) -> bool:
    if isinstance(divisor, int | float | Fraction):
        return bool(divisor)
    return is_negative(node, divisor) or node.assume_at_least(-floor_div(-divisor, 1), 1)


def _modulo(node: NodeView, a: Any, b: Any) -> Any:
    if not _is_not_zero(node, b):
        return None
    if is_float(node.dtype(0)):
        if not (is_number(a) and is_number(b)):
            return None
        return math.fmod(a, b) if node.attr("fmod", 0) else a % b
    return a - b * (truncated(node, a, b) if node.attr("fmod", 0) else floor_div(a, b))


def _power(node: NodeView, base: Any, exponent: Any) -> Any:
    if is_number(base) and is_number(exponent):
        return math.pow(base, exponent)
    return base ** int(exponent) if is_number(exponent) and exponent in range(8) else None


def _floor(node: NodeView, a: Any) -> Any:
    return math.floor(a) if is_number(a) else floor_div(a, 1)


def _at_least(node: NodeView, a: Any, b: Any) -> Any:
    return bool(a >= b) if is_number(a) and is_number(b) else is_at_least(node, _whole(a), _whole(b))


def _greater(node: NodeView, a: Any, b: Any) -> Any:
    return bool(a > b) if is_number(a) and is_number(b) else _at_least(node, -floor_div(b - a, 1), 1)


def _equal(node: NodeView, a: Any, b: Any) -> Any:
    return smaller(node, _whole(_at_least(node, a, b)), _whole(_at_least(node, b, a)))


def is_nonzero(node: NodeView, element: Any) -> Any:
    """1 or 0, or a formula that gives those."""
    return int(element != 0) if is_number(element) else 1 - _equal(node, element, 0)


def _extreme(on_numbers: Operation, on_formulas: Operation) -> Operation:
    def apply(node: NodeView, first: Any, *others: Any) -> Any:
        for other in others:
            both_numbers = is_number(first) and is_number(other)
            first = on_numbers(first, other) if both_numbers else on_formulas(node, first, other)
        return first

    return _mixed(apply)


def _plain(operation: Operation) -> Operation:
    return _mixed(lambda _, *elements: operation(*elements))


def _numbers_only(operation: Operation) -> Operation:
    return lambda _, a: operation(a) if is_number(a) else None


OPERATIONS: dict[str, Operation] = {
    "Abs": lambda node, a: abs(a) if is_number(a) else larger(node, a, -a),
    "Add": _rounding(_plain(operator.add)),
    "And": lambda node, a, b: smaller(node, _whole(a), _whole(b)),
    "Ceil": lambda node, a: -_floor(node, -a),
    "Div": _rounding(_mixed(_divide)),
    "Equal": _mixed(_equal),
    "Floor": _floor,
    "Greater": _mixed(_greater),
    "GreaterOrEqual": _mixed(_at_least),
    "Less": _mixed(lambda node, a, b: _greater(node, b, a)),
    "LessOrEqual": _mixed(lambda node, a, b: _at_least(node, b, a)),
    "Max": _extreme(max, larger),
    "Min": _extreme(min, smaller),
    "Mod": _mixed(_modulo),
    "Mul": _rounding(_plain(operator.mul)),
    "Neg": _plain(operator.neg),
    "Not": lambda _, a: 1 - a,
    "Or": lambda node, a, b: larger(node, _whole(a), _whole(b)),
    "Pow": _rounding(_power),
    "Reciprocal": _rounding(lambda node, a: _divide(node, 1, a)),
    "Relu": lambda node, a: OPERATIONS["Max"](node, a, 0),
    "Round": _numbers_only(round),
    "Sqrt": _numbers_only(math.sqrt),
    "Sub": _rounding(_plain(operator.sub)),
    "Sum": _rounding(_plain(lambda *elements: sum(elements))),
    "Xor": lambda _, a, b: a + b - 2 * a * b,
}


def evaluate(node: NodeView, operation: Operation, dtype: str | None, *elements: Any) -> Any:
    if any(element is None for element in elements):
        return None
    try:
        return fitted(dtype, operation(node, *elements))
    except (ArithmeticError, ValueError, Unknown):  # inf and nan, which no size comes from, or no formula
        return None
