"""The peak of live memory as a formula: what is always live, and the largest of what is live beyond that."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cache
from typing import TypeAlias

from onnxlens.algebra import dims
from onnxlens.algebra.types import Dim
from onnxlens.support.errors import NoFormula

Row: TypeAlias = frozenset[tuple[int, int]]
"""A sum, as the number and the coefficient of each of its terms."""

_MAX_TERMS = 1_000_000
_MAX_CANDIDATES = 500


class LiveBytes:
    """The bytes that are live at each position of a graph, from each activation's size and its first and last."""

    def __init__(self, lifetimes: Iterable[tuple[Dim, int, int]], length: int) -> None:
        numbers: dict[Dim, int] = {}

        @cache  # a graph has thousands of values, and few distinct sizes
        def terms_of(size: Dim, sign: int) -> list[tuple[int, int]]:
            return [(numbers.setdefault(term, len(numbers)), sign * times) for term, times in dims.terms(size).items()]

        self._changes: list[list[tuple[int, int]]] = [[] for _ in range(length + 1)]
        for size, first, last in lifetimes:
            self._changes[first] += terms_of(size, 1)
            self._changes[last + 1] += terms_of(size, -1)
        self._changes.pop()
        self._monomials = list(numbers)
        self._signed = {term for term, monomial in enumerate(self._monomials) if dims.may_be_negative(monomial)}
        self._always = self._least()
        self._rows = self._excess()

    def largest(self, positions: Iterable[int]) -> Dim:
        """Most positions lose to another term by term, which is far quicker to see than by algebra."""
        if self._rows is None:
            raise NoFormula("too many different sizes are live at once")
        front: list[dict[int, int]] = []
        for row in sorted({self._rows[at] for at in positions}, key=lambda row: (-sum(c for _, c in row), sorted(row))):
            if not any(self._covers(other, row) for other in front):
                front.append(dict(row))
            if len(front) > _MAX_CANDIDATES:
                raise NoFormula("the peak may be at too many places")
        return dims.total((self._formula(self._always), dims.maximum(*map(self._formula, front)))) if front else 0

    def _least(self) -> dict[int, int]:
        live = dict.fromkeys(range(len(self._monomials)), 0)
        least: dict[int, int] = {}
        for changes in self._changes:
            for term, change in changes:
                live[term] += change
            least = least or dict(live)
            for term, _ in changes:
                least[term] = min(least[term], live[term])
        return least

    def _excess(self) -> list[Row] | None:
        excess = {term: -least for term, least in self._always.items() if least}
        distinct: dict[Row, Row] = {}
        rows = []
        terms = 0
        for changes in self._changes:
            for term, change in changes:
                if coefficient := excess.pop(term, 0) + change:
                    excess[term] = coefficient
            row = frozenset(excess.items())
            rows.append(distinct.setdefault(row, row))
            if (terms := terms + len(excess)) > _MAX_TERMS:
                return None
        return rows

    def _covers(self, larger: Mapping[int, int], row: Row) -> bool:
        """A term that may be negative must be the same in both."""
        for term, coefficient in row:
            if larger.get(term, 0) < coefficient:
                return False
        return all((term, larger[term]) in row for term in self._signed.intersection(larger))

    def _formula(self, row: Mapping[int, int]) -> Dim:
        return dims.from_terms({self._monomials[term]: coefficient for term, coefficient in row.items() if coefficient})
