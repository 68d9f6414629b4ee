"""Formulas in standard form: expanded polynomials over symbols, floor divisions, minima and maxima.

Symbols stand for integers that are zero or more. sympy's own floor, Max and expand reason about reals,
which is slow and finds less, so the three operations are inert functions that this module simplifies.
Their arguments are always integers: a fraction is brought over one denominator first.
Everything is memoised, as a graph has thousands of nodes but few distinct formulas.
"""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from typing import Any

import sympy

from onnxlens.algebra.building import factors, from_terms, memoised, multiplied
from onnxlens.algebra.types import Dim, Terms
from onnxlens.support.errors import NoFormula

MAX_TERMS = 2_000
MAX_DEGREE = 64
MAX_DEPTH = 40
MAX_LEAVES = 100_000


class Operation(sympy.Function):  # type: ignore[misc]
    """Stays as written until all its arguments are numbers."""

    compute: Callable[..., int]

    @classmethod
    def eval(cls, *args: Dim) -> Dim | None:
        """sympy calls this to build the operation; None leaves it as written."""
        numbers = all(isinstance(arg, sympy.Integer) for arg in args)
        return sympy.Integer(cls.compute(*map(int, args))) if numbers else None

    def _sympystr(self, printer: Any) -> str:
        return f"{self.compute.__name__}({', '.join(map(printer.doprint, self.args))})"

    _pythoncode = _sympystr


class FloorDiv(Operation):
    """Division that rounds down."""

    compute = staticmethod(operator.floordiv)

    def _sympystr(self, printer: Any) -> str:
        return "({}//{})".format(*(printer.parenthesize(arg, 100) for arg in self.args))

    _pythoncode = _numpycode = _sympystr


class Maximum(Operation):
    """The largest of its arguments."""

    compute = staticmethod(max)


class Minimum(Operation):
    """The smallest of its arguments."""

    compute = staticmethod(min)


@memoised
def symbol(name: str) -> Dim:
    """As `dims.symbol`."""
    return sympy.Symbol(name)


@memoised
def terms(dim: Any) -> Terms:
    """Also takes what sympy's own floor, Mod, Max and Min make."""
    if isinstance(dim, int | Fraction):
        return {1: dim} if dim else {}
    if not isinstance(dim, sympy.Expr):
        return terms(operator.index(dim))
    if dim.is_Rational:
        return terms(int(dim) if dim.is_Integer else Fraction(dim.p, dim.q))
    if dim.is_Add:
        return _add(*((terms(arg), 1) for arg in dim.args))
    if dim.is_Mul or (dim.is_Pow and dim.exp.is_Integer and dim.exp > 0):
        return _multiply_out(dim)
    return terms(_SYMPY_OWN[dim.func](*dim.args)) if dim.func in _SYMPY_OWN else {dim: 1}


def _multiply_out(dim: Any) -> Terms:
    if dim.is_Pow and dim.exp > MAX_DEGREE:
        raise _too_large()
    result: Terms = {1: 1}
    for factor in [dim.base] * int(dim.exp) if dim.is_Pow else dim.args:
        result = _multiply(result, terms(factor))
    return result


def _add(*scaled: tuple[Terms, Any]) -> Terms:
    result: dict[Dim, Any] = defaultdict(int)
    for addends, scale in scaled:
        for monomial, coefficient in addends.items():
            result[monomial] += coefficient * scale
    return {monomial: coefficient for monomial, coefficient in result.items() if coefficient}


def _multiply(left: Terms, right: Terms) -> Terms:
    if len(left) * len(right) > max(MAX_TERMS, len(left), len(right)):
        raise _too_large()
    return _add(*(({multiplied(a, b): y for b, y in right.items()}, x) for a, x in left.items()))


@memoised
def simplify(dim: Dim) -> Dim:
    """As `dims.simplify`."""
    return from_terms(_rejoined(terms(dim)))


def _rejoined(addends: Terms) -> Terms:
    """max(a, b) + min(a + k, b + k) is a + b + k, as when an axis is cut in two and joined again."""
    minima = [monomial for monomial in addends if isinstance(monomial, Minimum) and len(monomial.args) == 2]
    for larger in (monomial for monomial in addends if isinstance(monomial, Maximum) and len(monomial.args) == 2):
        for smaller in (each for each in minima if addends[each] == addends[larger]):
            a, b = larger.args
            for c, d in smaller.args, smaller.args[::-1]:
                if not terms(c - a - d + b):
                    times = addends[larger]
                    return _rejoined(_add((addends, 1), ({larger: 1, smaller: 1}, -times), (terms(c + b), times)))
    return addends


@memoised
def product(factors: tuple[Dim, ...]) -> Dim:
    """As `dims.product`."""
    result: Terms = {1: 1}
    for factor in factors:
        result = _multiply(result, terms(factor))
    return from_terms(result)


def total(counts: Mapping[Dim, int]) -> Dim:
    """The sum of each formula times its count."""
    return from_terms(_rejoined(_add(*((terms(dim), times) for dim, times in counts.items()))))


@memoised
def difference(minuend: Dim, subtrahend: Dim) -> Dim:
    """As `dims.difference`."""
    first, second = (terms(sympy.sympify(dim, strict=True)) for dim in (minuend, subtrahend))
    return from_terms(_add((first, 1), (second, -1)))


def ratio(dividend: Dim, divisor: Dim) -> Dim:
    """As `dims.ratio`."""
    return sympy.sympify(dividend, strict=True) / divisor


@memoised
def symbol_names(dim: Any) -> frozenset[str]:
    """As `dims.symbol_names`."""
    return frozenset([dim.name]) if dim.is_Symbol else frozenset().union(*map(symbol_names, dim.args))


@memoised
def floor_div(dividend: Any, divisor: Any) -> Dim:
    """Whole parts are taken out of the rounding, and common factors cancelled."""
    top, bottom = _clear_fractions(dividend, divisor)
    if not bottom:
        raise ZeroDivisionError("a size is divided by zero")
    if bottom.keys() == {1}:
        return _divide_by_number(top if bottom[1] > 0 else _add((top, -1)), abs(bottom[1]))
    dividend, divisor = sympy.fraction(sympy.cancel(from_terms(top) / from_terms(bottom)))
    if divisor.is_Rational:
        return floor_div(dividend, divisor)
    return _apply(FloorDiv, simplify(dividend), simplify(divisor))


@memoised
def _is_reciprocal(monomial: Dim) -> bool:
    return any(power < 0 for _, power in factors(monomial))


@memoised
def is_whole(dim: Dim) -> bool:
    """Whether a formula has no fraction in it, and so is an integer at all sizes."""
    return all(c.denominator == 1 and not _is_reciprocal(monomial) for monomial, c in terms(dim).items())


def _clear_fractions(dividend: Any, divisor: Any) -> tuple[Terms, Terms]:
    top, bottom = terms(dividend), terms(divisor)
    if any(map(_is_reciprocal, (*top, *bottom))):
        top, bottom = map(terms, (dividend / divisor).as_numer_denom())
    scale = math.lcm(*(c.denominator for c in (*top.values(), *bottom.values())))
    return {m: int(c * scale) for m, c in top.items()}, {m: int(c * scale) for m, c in bottom.items()}


def _divide_by_number(dividend: Terms, divisor: int) -> Dim:
    whole = {m: c // divisor for m, c in dividend.items() if c % divisor == 0 or m == 1}
    rest = _add((dividend, 1), (whole, -divisor))
    if rest.keys() <= {1}:
        return from_terms(whole)
    common = math.gcd(divisor, *(c for monomial, c in rest.items() if monomial != 1))
    rest = {monomial: c // common for monomial, c in rest.items()}
    divisor = divisor // common
    for inner, coefficient in rest.items():
        if isinstance(inner, FloorDiv) and coefficient == 1 and inner.args[1].is_Integer:
            # (a//m + b)//n == (a + m*b)//(m*n), which keeps a chain of strides flat.
            a, m = inner.args
            merged = floor_div(a + m * (from_terms(rest) - inner), m * divisor)
            return simplify(from_terms(whole) + merged)
    return simplify(from_terms(whole) + _apply(FloorDiv, from_terms(rest), divisor))


@memoised
def maximum(*dims: Dim) -> Dim:
    """As `dims.maximum`."""
    return _extreme(Maximum, 1, dims)


@memoised
def minimum(*dims: Dim) -> Dim:
    """As `dims.minimum`."""
    return _extreme(Minimum, -1, dims)


def _extreme(operation: type[Operation], sign: int, dims: tuple[Dim, ...]) -> Dim:
    def beats(a: Any, b: Any) -> bool:
        if type(a) is not int and type(b) is not int and symbol_names(a).isdisjoint(symbol_names(b)):
            return False
        return _lower_bound(_add((terms(a), sign), (terms(b), -sign))) >= 0

    if not all(map(is_whole, dims)):
        return _extreme_of_fractions(operation, sign, dims)
    kept: list[Dim] = []
    for dim in map(simplify, dims):
        for candidate in map(simplify, dim.args) if isinstance(dim, operation) else [dim]:
            if not any(beats(other, candidate) for other in kept):
                kept = [*(other for other in kept if not beats(candidate, other)), candidate]
    if len(kept) == 1:
        return kept[0]
    return _apply(operation, *sorted(kept, key=lambda dim: (type(dim) is int, sympy.default_sort_key(dim))))


def _extreme_of_fractions(operation: type[Operation], sign: int, dims: tuple[Dim, ...]) -> Dim:
    fractions = [sympy.sympify(simplify(dim)).as_numer_denom() for dim in dims]
    denominators = {denominator for _, denominator in fractions}
    if any(lower_bound(denominator) < 0 for denominator in denominators):
        raise NoFormula("a size is divided by one that may be negative")
    numerators = (product((top, *denominators - {bottom})) for top, bottom in fractions)
    return simplify(_extreme(operation, sign, tuple(numerators)) / sympy.Mul(*denominators))


def _apply(operation: type[Operation], *args: Dim) -> Dim:
    applied = operation(*args)
    leaves, depth = _extent(applied)
    if leaves > MAX_LEAVES or depth > 3 * MAX_DEPTH:  # a level is a sum, a product and an operation
        raise _too_large()
    return applied


@memoised
def _extent(dim: Any) -> tuple[int, int]:
    parts = [_extent(arg) for arg in dim.args]
    return sum(leaves for leaves, _ in parts) or 1, 1 + max((depth for _, depth in parts), default=0)


def _too_large() -> NoFormula:
    return NoFormula(
        f"a formula is beyond the limits ({MAX_TERMS:,} terms, degree {MAX_DEGREE}, {MAX_DEPTH} "
        f"nested roundings, {MAX_LEAVES:,} operands); bind sizes with --dim or --shape"
    )


@memoised
def lower_bound(dim: Dim) -> float:
    """A number that the formula is never below, or minus infinity."""
    return _lower_bound(terms(dim))


def _lower_bound(addends: Terms, effort: int = 4) -> float:
    bound = sum(c * _range(monomial)[c < 0] for monomial, c in addends.items())
    inner = next((monomial for monomial in addends if isinstance(monomial, Operation)), None)
    if inner is None or effort == 0 or len(addends) > 8:
        return bound
    # Ranges alone miss that x - x//2 and x - min(x, 9) are never negative, so look inside.
    c = addends[inner]
    rest = _add((addends, 1), ({inner: c}, -1))
    if not isinstance(inner, FloorDiv):
        cases = [_lower_bound(_add((rest, 1), (terms(arg), c)), effort - 1) for arg in inner.args]
        return max(bound, (max if isinstance(inner, Maximum) == (c > 0) else min)(cases))
    if not inner.args[1].is_Integer:
        return bound
    divisor = int(inner.args[1])
    scaled = _add((rest, divisor), (terms(inner.args[0]), c), ({1: 1 - divisor}, max(c, 0)))
    relaxed = _lower_bound(scaled, effort - 1)
    return max(bound, -(-relaxed // divisor)) if math.isfinite(relaxed) else bound


@memoised
def _range(monomial: Dim) -> tuple[float, float]:
    ranges = [_unknown_range(base) for base, _ in factors(monomial)]
    if not ranges:
        return 1, 1
    if len(ranges) == 1 and not isinstance(monomial, sympy.Pow):
        return ranges[0]
    powers = [abs(power) for _, power in factors(monomial)]
    return _signed_range(each for each, power in zip(ranges, powers, strict=True) if power % 2)


def _signed_range(ranges: Iterable[tuple[float, float]]) -> tuple[float, float]:
    """The range of a product or a quotient, as far as the signs of its parts tell it."""
    negative = False
    for low, high in ranges:
        if low < 0 < high:
            return -math.inf, math.inf
        negative ^= low < 0
    return (-math.inf, 0) if negative else (0, math.inf)


def _unknown_range(unknown: Any) -> tuple[float, float]:
    if unknown.is_Symbol:
        return 0, math.inf
    if not isinstance(unknown, Operation):
        return -math.inf, math.inf
    lows = [lower_bound(arg) for arg in unknown.args]
    highs = [-lower_bound(-arg) for arg in unknown.args]
    if not isinstance(unknown, FloorDiv):
        return unknown.compute(lows), unknown.compute(highs)
    if not unknown.args[1].is_Integer:
        return _signed_range(zip(lows, highs, strict=True))
    low, high = (end // int(unknown.args[1]) if math.isfinite(end) else end for end in (lows[0], highs[0]))
    return low, high


# What Python's `//` and `%`, or sympy's functions, make in a plugin's hands.
_SYMPY_OWN: dict[Any, Callable[..., Dim]] = {
    sympy.floor: lambda x: floor_div(x, 1),
    sympy.ceiling: lambda x: -floor_div(-x, 1),
    sympy.Mod: lambda x, y: x - y * floor_div(x, y),
    sympy.Max: maximum,
    sympy.Min: minimum,
}
