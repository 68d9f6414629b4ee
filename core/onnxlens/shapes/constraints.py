"""What must be true of the sizes for the model to run, learnt during the walk and used to simplify."""

from __future__ import annotations

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

from onnxlens.algebra import dims
from onnxlens.algebra.dims import formula, simplify
from onnxlens.algebra.types import Dim
from onnxlens.shapes.symbols import SymbolTable
from onnxlens.support.errors import SizeError


@dataclass(frozen=True, slots=True)
class Assumption:
    """Something that the formulas take to be true, and the node that needs it."""

    text: str
    node: str
    kind: Literal["stated", "range", "equal", "rounding"] = "stated"
    """In words only; an inequality; an equation; or an equation between rounded sizes."""
    zero: Dim = 0
    """A formula that is zero when the assumption holds."""


class SizeConstraints:
    """What is known and assumed of the sizes, at one point of the walk."""

    def __init__(self, table: SymbolTable) -> None:
        self.table = table
        self.assumptions: dict[str, Assumption] = {}
        self._rewrites: frozenset[tuple[Dim, Dim]] = frozenset()
        self._floors: dict[Dim, int] = {}
        self._required: dict[Dim, str] = {}
        self.axes: set[Dim] = set()

    def fork(self) -> SizeConstraints:
        """SizeConstraints for a subgraph that may not run, so that what it needs is not asked of the rest."""
        forked = copy(self)
        forked.assumptions, forked._required = {}, {}
        forked._floors, forked.axes = dict(self._floors), set(self.axes)
        return forked

    def adopt(self, forked: SizeConstraints) -> None:
        """Take over all that was learnt in a subgraph that is sure to run."""
        self.assumptions = {**self.assumptions, **forked.assumptions}
        self._rewrites, self._floors, self.axes = forked._rewrites, forked._floors, forked.axes

    def adopt_common(self, a: SizeConstraints, b: SizeConstraints) -> None:
        """Take over what both branches of an If need."""
        self._rewrites |= a._rewrites & b._rewrites
        self.assumptions |= {text: both for text, both in a.assumptions.items() if text in b.assumptions}

    def quote(self, forked: SizeConstraints, condition: str) -> None:
        """List the assumptions of a subgraph that may not run, without relying on them."""
        for text, assumption in forked.assumptions.items():
            if text not in self.assumptions:
                self._record(replace(assumption, text=f"{text} {condition}"))

    def assume(self, text: str, node: str, zero: Dim = 0) -> None:
        """List an assumption, without learning from it."""
        self._record(Assumption(text, node, "stated" if zero == 0 else "range", zero))

    def resolve(self, dim: Dim) -> Dim:
        """The formula, simplified by all that has been learnt."""
        if type(dim) is int or not self._rewrites:
            return simplify(dim)
        return dims.rewrite(dim, self._rewrites)

    def size(self, dim: Dim) -> Dim:
        """Resolve an axis of a tensor, and remember that it cannot be negative."""
        dim = self.resolve(dim)
        if type(dim) is not int and dim not in self.axes:
            self.axes.add(dim)
            self._raise_floor(dim)
        return dim

    def at_least(self, a: Dim, b: Dim) -> bool | None:
        """Whether a >= b, or None if that depends on the sizes."""
        difference = self.resolve(a - b)
        if type(difference) is int:
            return difference >= 0
        if self._is_nonnegative(difference):
            return True
        return False if self._is_nonnegative(simplify(-difference - 1)) else None

    def require_at_least(self, a: Dim, b: Dim, node: str) -> None:
        """Learn that a >= b, or raise if it is false."""
        holds = self.at_least(a, b)
        if holds is False:
            raise SizeError(f"it needs {formula(self.resolve(a))} to be at least {formula(self.resolve(b))}")
        if holds is None:
            part, constant = _equations().split_constant(self.resolve(a - b))
            if weaker := self._required.get(part):
                self.assumptions.pop(weaker, None)
            self._raise_floor(part + constant)
            self._required[part] = _equations().inequality_text(simplify(part + constant))
            self._record(Assumption(self._required[part], node, "range", dims.minimum(part + constant, 0)))

    def equate(self, a: Dim, b: Dim, node: str, forced: bool = True) -> Dim:
        """Learn that two sizes are equal, and return the simpler. A broadcast does not force that."""
        a, b = self.resolve(a), self.resolve(b)
        if a == b:
            return a
        if self.at_least(a, b) is False or self.at_least(b, a) is False:
            raise SizeError(f"it needs the sizes {formula(a)} and {formula(b)} to be equal")
        difference = simplify(a - b)
        solution = max(_equations().solutions(difference), key=self._merit, default=None)
        if solution is None:
            self._record(
                Assumption(_equations().equation_text(a, b), node, _equations().kind_of(difference), difference)
            )
            return min(a, b, key=lambda dim: len(formula(dim)))
        self._rewrite(*solution)
        if not (forced and self._is_data(solution[0])):
            self._record(Assumption(_equations().solution_text(*solution), node, "equal", difference))
        return self.resolve(a)

    def rewrites(self, name: str) -> bool:
        """Whether formulas do without this symbol because other sizes decide it."""
        return self.resolve(dims.symbol(name)) != dims.symbol(name)

    def may_mislead(self, name: str) -> bool:
        """Whether a walk with this symbol bound could find more than putting its size into the formulas."""
        zeros = [(assumption.zero, assumption.kind != "range") for assumption in self.assumptions.values()]
        return self.rewrites(name) or any(z == 0 or (equal and name in dims.symbol_names(z)) for z, equal in zeros)

    def hold_at(self, sizes: Mapping[str, int]) -> bool:
        """Whether formulas stay true with these sizes put in."""
        try:
            zeros = [dims.substitute(assumption.zero, sizes) for assumption in self.assumptions.values()]
            axes = [dims.substitute(size, sizes) for size in self.axes]
        except ZeroDivisionError:
            return False
        open_zeros = any(zero != 0 and type(zero) is int for zero in zeros)
        return not open_zeros and all(type(axis) is not int or axis >= 0 for axis in axes)

    def _record(self, assumption: Assumption) -> None:
        self.assumptions.setdefault(assumption.text, assumption)

    def _raise_floor(self, nonnegative: Dim) -> None:
        part, constant = _equations().split_constant(nonnegative)
        self._floors[part] = max(-constant, self._floors.get(part, -constant))

    def _is_nonnegative(self, dim: Dim) -> bool:
        part, constant = _equations().split_constant(dim)
        return self._floors.get(part, -math.inf) + constant >= 0 or not dims.may_be_negative(dim)

    def _rewrite(self, unknown: Dim, value: Dim) -> None:
        new = frozenset([(unknown, value)])
        self._rewrites = new | {(old, dims.rewrite(known, new)) for old, known in self._rewrites}

    def _merit(self, solution: tuple[Dim, Dim]) -> tuple[object, ...]:
        """Do without clamps, then sizes from data, then sums such as `total`, then the later symbol."""
        unknown, value = solution
        if not _equations().is_symbol(unknown):
            return 2, formula(unknown)
        is_sum = all(coefficient > 0 for coefficient in dims.terms(value).values())
        return self._is_data(unknown), is_sum, list(self.table.symbols).index(formula(unknown))

    def _is_data(self, unknown: Dim) -> bool:
        return _equations().is_symbol(unknown) and self.table.symbols[formula(unknown)].origin == "data"


@cache
def _equations() -> Any:
    """Imported late, as it brings sympy."""
    from onnxlens.algebra import equations

    return equations
