"""Putting together sums and products that are in standard form already.

sympy's own constructors search their arguments for like terms, matrices, tensors and infinities. That is most of the
time that a formula takes, and the first sum imports a tenth of sympy. These give the same expressions without it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cmp_to_key, lru_cache
from typing import Any

import sympy

from onnxlens.algebra.types import Dim, Terms

memoised = lru_cache(maxsize=1 << 16, typed=True)

_SYMPY_ORDER = cmp_to_key(sympy.Basic.compare)


def factors(monomial: Any) -> Iterator[tuple[Any, int]]:
    """Each unknown in a product, with its power."""
    for factor in sympy.Mul.make_args(monomial) if monomial != 1 else ():
        whole_power = factor.is_Pow and factor.exp.is_Integer
        yield (factor.base, int(factor.exp)) if whole_power else (factor, 1)


def from_terms(addends: Terms) -> Dim:
    """The sum in standard form, or an int."""
    if all(map(_is_plain, addends)):
        terms = [_term(c, monomial) for monomial, c in addends.items() if c and monomial != 1]
        constant = [sympy.Rational(addends[1])] if addends.get(1) else []
        built = sympy.Add(*constant, *sorted(terms, key=_SYMPY_ORDER), evaluate=False)
    else:
        built = sympy.Add(*(sympy.Rational(c) * monomial for monomial, c in addends.items()))
    return int(built) if built.is_Integer else built


@memoised
def multiplied(left: Dim, right: Dim) -> Dim:
    """The product of two monomials."""
    if _is_plain(left) and _is_plain(right):
        powers = Counter(dict(factors(left)))
        powers.update(dict(factors(right)))
        raised = [base**power for base, power in powers.items() if power]
        monomial = sympy.Mul(*sorted(raised, key=_SYMPY_ORDER), evaluate=False)
    else:
        monomial = left * right
    return 1 if monomial == 1 else monomial


@memoised
def _is_plain(monomial: Dim) -> bool:
    """Whether it has nothing that sympy would combine, such as a float or a root."""
    return all(base.is_Symbol or base.is_Function for base, _ in factors(monomial))


@memoised
def _term(coefficient: Any, monomial: Dim) -> Dim:
    if coefficient == 1:
        return monomial
    return sympy.Mul(sympy.Rational(coefficient), *sympy.Mul.make_args(monomial), evaluate=False)
