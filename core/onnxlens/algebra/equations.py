"""Solving the conditions that sizes must meet, and putting them into words."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, Literal

from onnxlens.algebra import dims
from onnxlens.algebra.building import factors, memoised
from onnxlens.algebra.dims import formula, from_terms, may_be_negative, product, simplify, terms, total
from onnxlens.algebra.symbolic import FloorDiv, Maximum, Minimum
from onnxlens.algebra.types import Dim
from onnxlens.support.errors import NoFormula


def is_symbol(dim: Dim) -> bool:
    """Whether the size is one symbol by itself."""
    return getattr(dim, "is_Symbol", False)


@memoised
def split_constant(nonnegative: Dim) -> tuple[Dim, int]:
    """The two parts of `nonnegative >= 0`, in its plainest form: 2*(x//4) - 16 >= 0 is x - 32 >= 0."""
    addends = dict(terms(nonnegative))
    constant = addends.pop(1, 0)
    common = math.gcd(*map(int, addends.values())) or 1
    part = from_terms({monomial: c // common for monomial, c in addends.items()})
    constant = constant // common
    for sign in 1, -1:
        rounded: Any = product((sign, part))
        if isinstance(rounded, FloorDiv) and rounded.args[1].is_Integer:
            dividend, divisor = rounded.args
            return split_constant(simplify(sign * dividend + constant * divisor + (0 if sign > 0 else divisor - 1)))
    return part, constant


def conjuncts(nonnegative: Dim) -> Iterator[Dim]:
    """Plainer inequalities that together say `nonnegative >= 0`."""
    part, constant = split_constant(nonnegative)
    parts = _cases(part, constant) or _positive_factors(part, constant)
    if not parts:
        yield total((part, constant))
    for each in parts:
        yield from conjuncts(each)


def _cases(part: Dim, constant: int) -> list[Dim]:
    """A minimum is large enough if all its arguments are, and a maximum if the only one that can be is."""
    for sign, of_all in (1, Minimum), (-1, Maximum):
        extreme: Any = product((sign, part))
        if isinstance(extreme, Minimum | Maximum):
            cases = [total((product((sign, argument)), constant)) for argument in extreme.args]
            possible = [case for case in cases if type(case) is not int or case >= 0]
            if isinstance(extreme, of_all):
                return cases
            return possible if len(possible) == 1 else []
    return []


def _positive_factors(part: Dim, constant: int) -> list[Dim]:
    """A product of sizes is at least 1 if each of them is."""
    unknowns = [base for base, _ in factors(part)] if constant == -1 and list(terms(part).values()) == [1] else []
    return (
        []
        if unknowns == [part] or any(map(may_be_negative, unknowns))
        else [dims.difference(each, 1) for each in unknowns]
    )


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
        if not (alone and unknown.args[1].is_Integer):
            return False
        return any(is_symbol(sign * split_constant(unknown)[0]) for sign in (1, -1))
    return isinstance(unknown, Minimum | Maximum) or is_symbol(unknown)


def inequality_text(nonnegative: Dim) -> str:
    """`nonnegative >= 0`, with no minus sign on either side."""
    larger = from_terms({monomial: c for monomial, c in terms(nonnegative).items() if c > 0})
    smaller = simplify(dims.difference(larger, nonnegative))
    return f"{formula(smaller)} <= {larger}" if type(larger) is int else f"{formula(larger)} >= {formula(smaller)}"


def solution_text(unknown: Any, value: Dim) -> str:
    """A rounding or a clamp that equals something is told as the range in which it does."""
    if isinstance(unknown, FloorDiv):
        dividend, divisor = unknown.args
        ends = (simplify(dividend - divisor * value), simplify(divisor * (value + 1) - 1 - dividend))
        (part, low), (_, high) = sorted(map(split_constant, ends), key=lambda end: may_be_negative(end[0]))
        return f"{max(-low, 0)} <= {formula(part)} <= {high}"
    if isinstance(unknown, Maximum) and unknown.args[1:] == (0,) and isinstance(unknown.args[0], Minimum):
        unknown = unknown.args[0]  # the length of a slice, which is never negative anyway
    others = [arg for arg in unknown.args if simplify(arg) != value]
    if len(others) == len(unknown.args):
        return f"{formula(unknown)} == {formula(value)}"
    sign = 1 if isinstance(unknown, Maximum) else -1
    bounds = (
        bound for other in others for bound in conjuncts(simplify(product((sign, dims.difference(value, other)))))
    )
    return " and ".join(map(inequality_text, bounds))


def equation_text(a: Dim, b: Dim) -> str:
    """`a == b`, or the multiple that it asks for."""
    for rounded, whole in (a, b), (b, a):
        for multiple in terms(rounded).values():
            if multiple > 1 and simplify(multiple * dims.floor_div(whole, multiple)) == rounded:
                return f"{formula(whole)} is a multiple of {multiple}"
    return f"{formula(a)} == {formula(b)}"


def kind_of(zero: Any) -> Literal["equal", "rounding"]:
    """The kind of assumption that `zero == 0` is."""
    return "rounding" if zero.has(FloorDiv) else "equal"


@memoised
def may_be_negative_at(dim: Dim, sizes: frozenset[tuple[str, Dim]]) -> bool:
    """Whether a formula may be negative once these are put in for its symbols."""
    try:
        return may_be_negative(dims.substitute(dim, dict(sizes)))
    except NoFormula:
        return True
