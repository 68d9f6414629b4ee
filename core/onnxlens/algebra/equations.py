"""Solving the conditions that sizes must meet, and putting them into words."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

from onnxlens.algebra.dims import floor_div, formula, from_terms, simplify, terms
from onnxlens.algebra.symbolic import FloorDiv, Maximum, Minimum
from onnxlens.algebra.types import Dim


def is_symbol(dim: Dim) -> bool:
    """Whether the size is one symbol by itself."""
    return getattr(dim, "is_Symbol", False)


def split_constant(nonnegative: Dim) -> tuple[Dim, int]:
    """The two parts of `nonnegative >= 0`, in its plainest form: x//4 - 8 >= 0 is x - 32 >= 0."""
    constant = terms(nonnegative).get(1, 0)
    part = simplify(nonnegative - constant)
    if isinstance(part, FloorDiv) and part.args[1].is_Integer:
        return split_constant(part.args[0] + constant * part.args[1])
    return part, constant


def solutions(zero: Dim) -> Iterator[tuple[Dim, Dim]]:
    """Each unknown that `zero == 0` lets us do without, and what it equals."""
    addends = terms(zero)
    for unknown, coefficient in addends.items():
        alone = addends.keys() <= {unknown, 1}
        if _is_removable(unknown, alone) and all(c % coefficient == 0 for c in addends.values()):
            value: Any = from_terms({m: -c // coefficient for m, c in addends.items() if m != unknown})
            if type(value) is int or not value.has(unknown):
                yield unknown, value


def _is_removable(unknown: Any, alone: bool) -> bool:
    if isinstance(unknown, FloorDiv):  # only for a number, as in (height + 15)//48 == 1
        return alone and is_symbol(split_constant(unknown)[0])
    return isinstance(unknown, Minimum | Maximum) or is_symbol(unknown)


def inequality_text(nonnegative: Dim) -> str:
    """`nonnegative >= 0`, with no minus sign on either side."""
    larger = from_terms({monomial: c for monomial, c in terms(nonnegative).items() if c > 0})
    smaller = simplify(larger - nonnegative)
    return f"{formula(smaller)} <= {larger}" if type(larger) is int else f"{formula(larger)} >= {formula(smaller)}"


def solution_text(unknown: Any, value: Dim) -> str:
    """A rounding or a clamp that equals something is told as the range in which it does."""
    if isinstance(unknown, FloorDiv):
        dividend, divisor = unknown.args
        part, constant = split_constant(simplify(dividend - divisor * value))
        return f"{max(-constant, 0)} <= {formula(part)} <= {divisor - 1 - constant}"
    if isinstance(unknown, Maximum) and unknown.args[1:] == (0,) and isinstance(unknown.args[0], Minimum):
        unknown = unknown.args[0]  # the length of a slice, which is never negative anyway
    others = [arg for arg in unknown.args if simplify(arg) != value]
    if len(others) == len(unknown.args):
        return f"{formula(unknown)} == {formula(value)}"
    sign = 1 if isinstance(unknown, Maximum) else -1
    return " and ".join(inequality_text(simplify(sign * (value - other))) for other in others)


def equation_text(a: Dim, b: Dim) -> str:
    """`a == b`, or the multiple that it asks for."""
    for rounded, whole in (a, b), (b, a):
        for multiple in terms(rounded).values():
            if multiple > 1 and simplify(multiple * floor_div(whole, multiple)) == rounded:
                return f"{formula(whole)} is a multiple of {multiple}"
    return f"{formula(a)} == {formula(b)}"


def kind_of(zero: Any) -> Literal["equal", "rounding"]:
    """The kind of assumption that `zero == 0` is."""
    return "rounding" if zero.has(FloorDiv) else "equal"
