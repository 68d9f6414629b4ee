"""What must be true of the sizes for the formulas to hold, learnt during the walk and used to simplify."""

from __future__ import annotations

import math
from collections.abc import Callable
from copy import copy
from functools import cache
from typing import Any, Literal, NamedTuple, TypeAlias

from onnxlens.algebra import dims
from onnxlens.algebra.dims import formula, simplify
from onnxlens.algebra.types import Dim
from onnxlens.shapes.symbols import SymbolTable
from onnxlens.support.errors import SizeError

Kind: TypeAlias = Literal["range", "equal", "rounding", "choice", "stated", "data"]


class Assumption(NamedTuple):
    """Something that the formulas take to be true, and the node that needs it."""

    text: str
    node: str
    kind: Kind = "stated"
    """An inequality, an equation, one between rounded sizes, or a choice of cases, all of which can be tested.

    A stated one is in words only, so only a walk at bound sizes can do without it. No walk settles one about data.
    """
    zero: Dim = 0
    """A formula that is zero when the assumption holds."""
    slack: Dim | None = None
    """For an inequality that is needed on every run, the formula that must not be negative."""


class SizeConstraints:
    """What is known and assumed of the sizes, at one point of the walk."""

    def __init__(self, table: SymbolTable) -> None:
        self.table = table
        self.assumptions: dict[str, Assumption] = {}
        self.axes: set[Dim] = set()
        """The formulas that are sizes of tensors, and so cannot be negative."""
        self.revision = 0
        """It rises whenever something is learnt."""
        self._rewrites: dict[Dim, Dim] = {}
        self._rewriter: Callable[[Dim], Dim] | None = None
        self._floors: dict[Dim, int] = {}
        self._required: dict[Dim, str] = {}
        self._answers: dict[tuple[Dim, Dim], bool | None] = {}
        """What `at_least` has said since anything was last learnt. Each layer of a model asks the same."""
        self._sizes: dict[Dim, Dim] = {}
        """What `size` has said since the rewrites last changed."""

    def fork(self) -> SizeConstraints:
        """For a subgraph that may not run, so that what it needs is not asked of the rest."""
        forked = copy(self)
        forked.assumptions = {}
        forked._required = {}
        forked._forget()
        forked._floors = dict(self._floors)
        forked.axes = set(self.axes)
        forked._rewrites = dict(self._rewrites)
        return forked

    def adopt(self, forked: SizeConstraints) -> None:
        """Take over all that was learnt in a subgraph that is sure to run."""
        self.assumptions |= forked.assumptions
        self._rewrites = dict(forked._rewrites)
        self._floors = dict(forked._floors)
        self.axes = set(forked.axes)
        self._forget()

    def adopt_common(self, a: SizeConstraints, b: SizeConstraints) -> None:
        """Take over what both branches of an If need."""
        self._rewrites |= {
            unknown: value for unknown, value in a._rewrites.items() if b._rewrites.get(unknown) == value
        }
        self._forget()
        self.assumptions |= {text: both for text, both in a.assumptions.items() if text in b.assumptions}

    def quote(self, forked: SizeConstraints, where: str, runs: Dim = 1) -> None:
        """List the assumptions of a subgraph, without relying on them. They matter where `runs` is not zero."""
        for text, assumption in forked.assumptions.items():
            if text not in self.assumptions and runs != 0:
                zero = dims.product((runs, assumption.zero))
                self.record(assumption._replace(text=f"{text} {where}", zero=zero, slack=None))

    def record(self, assumption: Assumption) -> None:
        """List an assumption, without learning from it."""
        self.assumptions.setdefault(assumption.text, assumption)

    def resolve(self, dim: Dim) -> Dim:
        """The formula, simplified by all that has been learnt."""
        if type(dim) is int or not self._rewrites:
            return simplify(dim)
        if self._rewriter is None:
            from onnxlens.algebra.substitution import Rewriter

            self._rewriter = Rewriter(self._rewrites, chained=True)
        return self._rewriter(dim)

    def size(self, dim: Dim) -> Dim:
        """Resolve an axis of a tensor, and remember that it cannot be negative."""
        if type(dim) is int:
            return dim
        if (size := self._sizes.get(dim)) is not None:
            return size
        size = self.resolve(dim)
        if not dims.is_whole(size):
            raise TypeError(f"{size} is no whole number, and so no size")
        if type(size) is not int and size not in self.axes:
            self.axes.add(size)
            self._raise_floor(size)
        self._sizes[dim] = size
        return size

    def at_least(self, a: Dim, b: Dim) -> bool | None:
        """Whether a >= b, or None if that depends on the sizes."""
        if (a, b) not in self._answers:
            self._answers[a, b] = self._compared(a, b)
        return self._answers[a, b]

    def _compared(self, a: Dim, b: Dim) -> bool | None:
        difference = self._difference(a, b)
        if type(difference) is int:
            return difference >= 0
        if self._is_nonnegative(difference):
            return True
        return False if self._is_nonnegative(simplify(dims.difference(-1, difference))) else None

    def require_at_least(self, a: Dim, b: Dim, node: str) -> None:
        """Learn that a >= b, or raise if it is false."""
        holds = self.at_least(a, b)
        if holds is False:
            raise SizeError(f"it needs {formula(self.resolve(a))} to be at least {formula(self.resolve(b))}")
        if holds:
            return
        for slack in filter(self._may_be_negative, _equations().conjuncts(self._difference(a, b))):
            part, _ = _equations().split_constant(slack)
            if weaker := self._required.get(part):
                self.assumptions.pop(weaker, None)
            self._raise_floor(slack)
            self._required[part] = _equations().inequality_text(slack)
            self.record(Assumption(self._required[part], node, "range", dims.minimum(slack, 0), slack))
        self._raise_floor(self._difference(a, b))

    def equate(self, a: Dim, b: Dim, node: str, forced: bool = True) -> Dim:
        """Learn that two sizes are equal, and return the simpler. A broadcast does not force that."""
        a, b = self.resolve(a), self.resolve(b)
        if a == b:
            return a
        sides = self.at_least(a, b), self.at_least(b, a)
        if False in sides:
            raise SizeError(f"it needs the sizes {formula(a)} and {formula(b)} to be equal")
        difference = simplify(dims.difference(a, b))
        equations = _equations()
        solution = max(equations.solutions(difference), key=self._merit, default=None)
        if solution is None:
            if not all(sides):
                self.record(Assumption(equations.equation_text(a, b), node, equations.kind_of(difference), difference))
            return min(a, b, key=lambda dim: len(formula(dim)))
        self._rewrites[solution[0]] = solution[1]
        self._forget()
        if not (all(sides) or (forced and self._is_data(solution[0]))):
            self.record(Assumption(equations.solution_text(*solution), node, "equal", difference))
        return self.resolve(a)

    def rewrites(self, name: str) -> bool:
        """Whether formulas do without this symbol because other sizes decide it."""
        return dims.symbol(name) in self._rewrites

    def _difference(self, a: Dim, b: Dim) -> Dim:
        """A whole number with the sign of a - b."""
        difference = self.resolve(dims.difference(a, b))
        return difference if dims.is_whole(difference) else dims.floor_div(difference, 1)

    def _raise_floor(self, nonnegative: Dim) -> None:
        part, constant = _equations().split_constant(nonnegative)
        if -constant > self._floors.get(part, -math.inf):
            self._floors[part] = -constant
            self._answers = {}
            self.revision += 1

    def _forget(self) -> None:
        """What was worked out from the rewrites."""
        self._rewriter = None
        self._answers = {}
        self._sizes = {}
        self.revision += 1

    def _is_nonnegative(self, dim: Dim) -> bool:
        return not self._may_be_negative(dim) or not any(map(self._may_be_negative, _equations().conjuncts(dim)))

    def _may_be_negative(self, dim: Dim) -> bool:
        part, constant = _equations().split_constant(dim)
        if self._floors.get(part, -math.inf) + constant >= 0 or not dims.may_be_negative(dim):
            return False
        # A symbol that is known to be at least some number is that number plus a size.
        floors = {name: self._floors.get(dims.symbol(name), 0) for name in dims.symbol_names(dim)}
        shifted = {name: dims.total((dims.symbol(name), floor)) for name, floor in floors.items() if floor > 0}
        return not shifted or _equations().may_be_negative_at(dim, frozenset(shifted.items()))

    def _merit(self, solution: tuple[Dim, Dim]) -> tuple[object, ...]:
        """Do without clamps, then sizes from data, then sums such as `total`, then the later symbol."""
        unknown, value = solution
        if not _equations().is_symbol(unknown):
            return 2, formula(unknown)
        is_sum = all(coefficient > 0 for coefficient in dims.terms(value).values())
        return self._is_data(unknown), is_sum, self.table.position(formula(unknown))

    def _is_data(self, unknown: Dim) -> bool:
        symbol = self.table.symbols.get(formula(unknown)) if _equations().is_symbol(unknown) else None
        return symbol is not None and symbol.origin == "data"


@cache
def _equations() -> Any:
    """Imported late, as it brings sympy."""
    from onnxlens.algebra import equations

    return equations
