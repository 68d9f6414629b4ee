"""Evaluating a formula from a saved report. It is walked as a syntax tree, and never run as code."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from itertools import pairwise
from typing import Any

_MAX_LENGTH = 2_000_000
_MAX_BITS = 4096
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
_COMPARISONS = {ast.Eq: operator.eq, ast.LtE: operator.le, ast.GtE: operator.ge}
_FUNCTIONS = {"min": min, "max": max}


def evaluate_formula(quantity: object, sizes: Mapping[str, int]) -> int | float:
    """Raises KeyError for a symbol without a size, and ValueError for anything that is not a formula."""
    if isinstance(quantity, bool) or not isinstance(quantity, int | float | str) or len(str(quantity)) > _MAX_LENGTH:
        raise ValueError("it is not a number or a formula")
    try:
        if isinstance(quantity, str):
            result = _value(ast.parse(quantity.strip(), mode="eval").body, sizes)
        else:
            result = Fraction(quantity)
        return int(result) if result.denominator == 1 else float(result)
    except (SyntaxError, ArithmeticError, RecursionError, MemoryError) as error:
        raise ValueError("it is not a formula that can be evaluated") from error


def _value(node: ast.expr, sizes: Mapping[str, int]) -> Fraction:
    pending = []
    while isinstance(node, ast.BinOp):  # a long sum leans left, and would exhaust the stack
        pending.append(node)
        node = node.left
    value = _operand(node, sizes)
    for step in reversed(pending):
        right = _value(step.right, sizes)
        if type(step.op) not in _OPERATORS or (isinstance(step.op, ast.Pow) and right not in range(65)):
            raise ValueError("it uses an operator that formulas do not")
        value = Fraction(_OPERATORS[type(step.op)](value, right))
        if max(value.numerator.bit_length(), value.denominator.bit_length()) > _MAX_BITS:
            raise ValueError("its value is too large")
    return value


def _operand(node: ast.expr, sizes: Mapping[str, int]) -> Fraction:
    match node:
        case ast.Constant(value=int(number)):
            return Fraction(number)
        case ast.Name(id=name):
            return Fraction(sizes[name])
        case ast.UnaryOp(op=ast.USub()):
            return -_value(node.operand, sizes)
        case ast.Call(func=ast.Name(id=name), args=[_, *_], keywords=[]) if name in _FUNCTIONS:
            return Fraction(_FUNCTIONS[name](_value(argument, sizes) for argument in node.args))
    raise ValueError("it holds more than arithmetic, min and max")


def evaluate_condition(condition: str, sizes: Mapping[str, int]) -> bool:
    """Comparisons of formulas, joined by `and` and `or`. It raises as `evaluate_formula` does."""
    try:
        return _truth(ast.parse(condition[:_MAX_LENGTH].strip(), mode="eval").body, sizes)
    except ZeroDivisionError:
        return False
    except (SyntaxError, ArithmeticError, RecursionError, MemoryError) as error:
        raise ValueError("it is not a condition that can be tested") from error


def _truth(node: ast.expr, sizes: Mapping[str, int]) -> bool:
    match node:
        case ast.BoolOp(op=joint, values=parts):
            return (all if isinstance(joint, ast.And) else any)(_truth(part, sizes) for part in parts)
        case ast.Compare(left=first, ops=signs, comparators=rest) if all(type(s) in _COMPARISONS for s in signs):
            values = [_value(side, sizes) for side in (first, *rest)]
            return all(_COMPARISONS[type(sign)](*pair) for sign, pair in zip(signs, pairwise(values), strict=True))
    raise ValueError("it is not a comparison")
