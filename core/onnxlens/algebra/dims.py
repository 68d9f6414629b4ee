"""Arithmetic on sizes, the same for integers and symbols. sympy is imported when a symbol first appears."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from typing import Any

from onnxlens.algebra.types import Dim, Terms

_FEW = 8
_NUMBERS = {int}


@cache
def _algebra() -> Any:
    from onnxlens.algebra import symbolic

    return symbolic


def symbol(name: str) -> Dim:
    """The size of this name, an unknown integer that is zero or more."""
    return _algebra().symbol(name)


def is_static(dims: Iterable[object]) -> bool:
    """Whether every size is a plain int."""
    return _NUMBERS.issuperset(map(type, dims))


def simplify(dim: Dim) -> Dim:
    """The standard form, in which equal formulas compare equal and a number is an int."""
    return dim if type(dim) is int else _algebra().simplify(dim)


def product(dims: Iterable[Dim]) -> Dim:
    """The product of sizes, such as the number of elements in a shape."""
    factors = tuple(dims)
    return math.prod(factors) if is_static(factors) else _algebra().product(factors)


def total(dims: Iterable[Dim]) -> Dim:
    """Like `sum`, but quick on thousands of formulas."""
    addends = tuple(dims)
    if is_static(addends):
        return sum(addends)
    return _short_total(addends) if len(addends) <= _FEW else _algebra().total(Counter(addends))


@lru_cache(maxsize=1 << 12)  # each node sums its operands' bytes, and the same sums recur in every layer
def _short_total(addends: tuple[Dim, ...]) -> Dim:
    return _algebra().total(Counter(addends))


def difference(minuend: Dim, subtrahend: Dim) -> Dim:
    """Like `-`, but quicker on formulas."""
    if isinstance(minuend, int | float) and isinstance(subtrahend, int | float):
        return minuend - subtrahend
    return _algebra().difference(minuend, subtrahend)


def floor_div(dividend: Dim, divisor: Dim) -> Dim:
    """Division that rounds down. With symbols, either side may have rational coefficients."""
    if type(dividend) is int and type(divisor) is int:
        return dividend // divisor
    return _algebra().floor_div(dividend, divisor)


def ceil_div(dividend: Dim, divisor: Dim) -> Dim:
    """Division of integers that rounds up, for a positive divisor."""
    return floor_div(difference(dividend, difference(1, divisor)), divisor)


def maximum(*dims: Dim) -> Dim:
    """The largest of sizes. With symbols, a `max(...)` of those that can win."""
    return max(dims) if is_static(dims) else _algebra().maximum(*dims)


def minimum(*dims: Dim) -> Dim:
    """The smallest of sizes. With symbols, a `min(...)` of those that can win."""
    return min(dims) if is_static(dims) else _algebra().minimum(*dims)


def may_be_negative(dim: Dim) -> bool:
    """False only if the formula is zero or more at all sizes."""
    return bool((dim if type(dim) is int else _algebra().lower_bound(dim)) < 0)


def ratio(dividend: Dim, divisor: Dim) -> float | Dim:
    """The true quotient, which is not a size."""
    return dividend / divisor if is_static((dividend, divisor)) else _algebra().ratio(dividend, divisor)


def terms(dim: Dim) -> Terms:
    """The formula multiplied out."""
    return {1: dim} if type(dim) is int else _algebra().terms(dim)


def from_terms(addends: Terms) -> Dim:
    """The inverse of `terms`."""
    return addends.get(1, 0) if addends.keys() <= {1} else _algebra().from_terms(addends)


def substitute(dim: Dim, sizes: Mapping[str, Dim]) -> Dim:
    """The formula with the named symbols replaced."""
    if type(dim) is int:
        return dim
    from onnxlens.algebra import substitution

    names = symbol_names(dim)
    given = {name: sizes[name] for name in names if name in sizes}
    if len(given) == len(names) and is_static(given.values()):
        return simplify(substitution.evaluate(dim, given, {}))
    return substitution.substitute(dim, given) if given else dim


def is_whole(dim: Dim) -> bool:
    """Whether a formula has no fraction in it."""
    return type(dim) is int or _algebra().is_whole(dim)


def symbol_names(dim: Dim) -> frozenset[str]:
    """The sizes that the formula depends on."""
    return frozenset() if isinstance(dim, int | float) else _algebra().symbol_names(dim)


def formula(dim: Dim) -> str:
    """A Python expression over symbol names."""
    if isinstance(dim, int | float):
        return str(dim)
    from onnxlens.algebra.printing import python_text

    return python_text(dim)


def plain(dim: Dim | float | None) -> int | float | str | None:
    """A quantity as JSON holds it."""
    return dim if dim is None or isinstance(dim, int | float) else formula(dim)


def for_ranking(dim: Dim, sizes: Mapping[str, int]) -> int:
    """The formula's value, or 0 if it has none. Never show it: it only puts things in order."""
    try:
        number = substitute(dim, sizes)
    except ZeroDivisionError:
        return 0
    return number if type(number) is int else 0
