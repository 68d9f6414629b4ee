"""Formulas as Python expressions, exactly or in a short form that holds under a stated condition."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from onnxlens.algebra import symbolic
from onnxlens.algebra.building import factors, memoised
from onnxlens.algebra.substitution import substitute
from onnxlens.algebra.symbolic import FloorDiv, Operation, symbol, terms
from onnxlens.algebra.types import Dim
from onnxlens.support.errors import NoFormula

_MULTIPLES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_MAX_NAMES = 6


@memoised
def python_text(dim: Dim) -> str:
    """Terms come in rising degree, the constant last."""
    parts = sorted((c < 0, m == 1, _degree(m), _monomial(m), abs(c)) for m, c in terms(dim).items())
    signed = [f"{'-' if negative else '+'} {_term(c, text)}" for negative, _, _, text, c in parts]
    text = " ".join(signed) or "+ 0"
    if len(parts) == 1 and isinstance(dim, FloorDiv):
        return text[3:-1]
    return text[2:] if text[0] == "+" else f"-{text[2:]}"


def _degree(monomial: Dim) -> int:
    return sum(power for _, power in factors(monomial))


def _term(coefficient: Any, monomial: str) -> str:
    top, bottom = Fraction(coefficient).as_integer_ratio()
    text = f"{top}*{monomial}".removeprefix("1*") if monomial else str(top)
    return text if bottom == 1 else f"{text}/{bottom}"


@memoised
def _monomial(monomial: Dim) -> str:
    parts = sorted((isinstance(base, Operation), _unknown(base), power) for base, power in factors(monomial))
    return "*".join(text if power == 1 else f"{text}**{power}" for _, text, power in parts)


def _unknown(unknown: Any) -> str:
    if isinstance(unknown, FloorDiv):
        return f"({_operand(unknown.args[0])}//{_operand(unknown.args[1])})"
    if isinstance(unknown, Operation):
        return f"{unknown.compute.__name__}({', '.join(map(python_text, unknown.args))})"
    return str(unknown.name) if unknown.is_Symbol else f"({unknown})"


def _operand(dim: Any) -> str:
    return python_text(dim) if dim.is_Atom else f"({python_text(dim)})"


class ShortForm(NamedTuple):
    """A formula, and when it is exact. An empty condition is always."""

    formula: Dim
    condition: str


def short_form(dim: Dim) -> ShortForm | None:
    """A plain polynomial that equals `dim` where the sizes that it rounds are positive multiples."""
    if not _rounded_names(dim):
        return ShortForm(dim, "")
    found = _multiples([dim], lambda scaled: not _rounded_names(scaled))
    if found is None:
        return None
    names, multiple = found
    back = {name: symbol(name) / multiple - 1 for name in names}
    return ShortForm(substitute(_at_multiples(dim, names, multiple), back), _condition(names, multiple))


def when_zero(formulas: Sequence[Dim]) -> str | None:
    """A simple condition under which all of these are zero."""
    found = _multiples(formulas, lambda scaled: scaled == 0)
    return _condition(*found) if found else None


def _multiples(formulas: Sequence[Dim], suits: Callable[[Dim], bool]) -> tuple[list[str], int] | None:
    """The smallest multiple at which every formula suits, and the fewest sizes that must be multiples of it."""

    def works(names: Sequence[str], multiple: int) -> bool:
        try:
            return bool(names) and all(suits(_at_multiples(dim, names, multiple)) for dim in formulas)
        except (NoFormula, ZeroDivisionError):
            return False

    names = sorted({name for dim in formulas for name in _rounded_names(dim)})
    multiple = next((each for each in _MULTIPLES if len(names) <= _MAX_NAMES and works(names, each)), None)
    if multiple is None:
        return None
    for name in list(names):
        if works(fewer := [other for other in names if other != name], multiple):
            names = fewer
    return names, multiple


def _at_multiples(dim: Dim, names: Sequence[str], multiple: int) -> Dim:
    return substitute(dim, {name: multiple * (symbol(name) + 1) for name in names})


def _rounded_names(dim: Dim) -> set[str]:
    unknowns = {base for monomial in terms(dim) for base, _ in factors(monomial)}
    return {name for base in unknowns if isinstance(base, Operation) for name in symbolic.symbol_names(base)}


def _condition(names: list[str], multiple: int) -> str:
    one = len(names) == 1
    subject = f"{names[0]} is" if one else f"{', '.join(names[:-1])} and {names[-1]} are"
    if multiple == 1:
        return f"{subject} at least 1"
    return f"{subject} {'a multiple' if one else 'multiples'} of {multiple}"
