"""Putting numbers or other formulas in the place of a formula's unknowns."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

from onnxlens.algebra import symbolic
from onnxlens.algebra.symbolic import FloorDiv, Maximum, Minimum, Operation, floor_div, maximum, minimum, simplify
from onnxlens.algebra.types import Dim
from onnxlens.support.errors import NoFormula

_REBUILD: dict[Any, Callable[..., Dim]] = {FloorDiv: floor_div, Maximum: maximum, Minimum: minimum}


def substitute(dim: Dim, sizes: Mapping[str, Dim]) -> Dim:
    """As `dims.substitute`."""
    return Rewriter({symbolic.symbol(name): size for name, size in sizes.items()}, chained=False)(dim)


def evaluate(dim: Any, sizes: Mapping[str, int], seen: dict[Dim, Any]) -> Any:
    """In plain arithmetic, which is many times quicker than sympy's. `seen` keeps the parts that recur."""
    if dim.is_Symbol:
        return sizes[dim.name]
    if dim.is_Rational:
        return dim.p if dim.q == 1 else Fraction(dim.p, dim.q)
    if dim not in seen:
        args = [evaluate(arg, sizes, seen) for arg in dim.args]
        if isinstance(dim, Operation):
            seen[dim] = dim.compute(*args)
        elif dim.is_Pow:
            seen[dim] = args[0] ** args[1] if args[1] >= 0 else Fraction(args[0]) ** args[1]
        elif dim.is_Add or dim.is_Mul:
            seen[dim] = sum(args) if dim.is_Add else math.prod(args)
        else:
            raise NoFormula(f"a formula holds {dim.func}, which is not arithmetic on sizes")
    return seen[dim]


class Rewriter:
    """Replaces symbols, roundings or clamps, and simplifies again. If chained, also within what replaces them."""

    def __init__(self, replacements: Mapping[Dim, Dim], chained: bool) -> None:
        self._replacements = replacements
        self._chained = chained
        self._done: dict[Dim, Dim] = {}

    def __call__(self, dim: Any) -> Dim:
        if getattr(dim, "is_Rational", True):
            return simplify(dim)
        if dim not in self._done:
            self._done[dim] = self._rewritten(dim)
        return self._done[dim]

    def _rewritten(self, dim: Any) -> Dim:
        if dim in self._replacements:
            return self(self._replacements[dim]) if self._chained else self._replacements[dim]
        args = list(map(self, dim.args))
        if tuple(args) == dim.args:
            return simplify(dim)
        if dim.is_Add:
            return simplify(symbolic.total(Counter(args)))
        if dim.is_Mul and all(map(symbolic.is_whole, args)):  # only sympy cancels a sum against its reciprocal
            return simplify(symbolic.product(tuple(args)))
        if dim.func not in _REBUILD:
            return simplify(dim.func(*args))
        rebuilt = _REBUILD[dim.func](*args)
        return self._replacements.get(rebuilt, rebuilt) if self._chained else rebuilt
