"""The symbols of one analysis."""

from __future__ import annotations

import keyword
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from onnxlens.algebra import dims
from onnxlens.algebra.types import Dim
from onnxlens.support.errors import unknown_name


@dataclass(frozen=True, kw_only=True)
class Symbol:
    """A size that the model leaves open."""

    name: str
    """A Python identifier, as formulas spell it."""
    origin: Literal["input", "data"]
    label: str
    """As the model spells it."""
    source: str
    """The input that it first appears in, or the node that makes it."""
    decided_by: tuple[str, ...] | None = None
    """For one that a node makes, the small inputs whose contents decide it. None if real data does.

    With no input listed, it follows from the inputs' sizes, though by no formula that is known.
    """


class SymbolTable:
    """Gives each label a symbol, or the size that the user bound to it."""

    def __init__(self, bound: Mapping[str, int], may_assume: bool) -> None:
        self.may_assume = may_assume
        """Whether the walk may take for granted what the model could run without."""
        self.symbols: dict[str, Symbol] = {}
        self.settled: dict[str, int] = {}
        """The symbols that were given a size, and so appear in no formula."""
        self.ceilings: dict[str, Dim] = {}
        """The most that some sizes from data can be."""
        self.counters: set[str] = set()
        """The trip numbers of loops, which are summed over and so appear in no total."""
        self.settings: dict[str, None] = {}
        """The small inputs whose contents would settle a size or a branch."""
        self.joints: dict[frozenset[Dim], Dim] = {}
        """What some sizes broadcast to, where any of them may be 1."""
        self._positions: dict[str, int] = {}
        self._bound = bound
        self._by_label: dict[str, Dim] = {}

    def named(self, label: str, source: str) -> Dim:
        """The same size wherever the label appears."""
        if label not in self._by_label:
            self._by_label[label] = self.fresh(label, source)
        return self._by_label[label]

    def lookup(self, label: str) -> Dim | None:
        """The size that an input's label stands for, if any does."""
        return self._by_label.get(label)

    def fresh(self, label: str, source: str, size: int | None = None, stem: str | None = None) -> Dim:
        """A new symbol for an input's axis, or the number that it is bound to."""
        name = self._unused(identifier(stem or label))
        return self._add(Symbol(name=name, origin="input", label=label, source=source), size)

    def from_data(self, label: str, source: str, decided_by: tuple[str, ...] | None) -> Dim:
        """A new symbol for a size that a node makes, or the number that it is bound to."""
        name = self._unused(identifier(label))
        return self._add(Symbol(name=name, origin="data", label=label, source=source, decided_by=decided_by), None)

    def counter(self) -> str:
        """The name of a new trip number."""
        name = self._unused(f"trip_{len(self.counters)}")
        self.counters.add(name)
        return name

    def position(self, name: str) -> int:
        """How many symbols were made before this one."""
        return self._positions.get(name, -1)

    def _add(self, symbol: Symbol, size: int | None) -> Dim:
        self._positions[symbol.name] = len(self.symbols)
        self.symbols[symbol.name] = symbol
        size = self._bound.get(symbol.label, self._bound.get(symbol.name, size))
        if size is None:
            return dims.symbol(symbol.name)
        self.settled[symbol.name] = size
        return size

    def bind_label(self, label: str, source: str, size: int | None) -> None:
        """Give a label the size that an input's shape implies."""
        self._by_label[label] = self.fresh(label, source, size)

    def forget_after(self, count: int) -> None:
        """Take back the symbols of a trial walk."""
        while len(self.symbols) > count:
            self.ceilings.pop(self.symbols.popitem()[0], None)
            self.joints.clear()

    def check_all_bound_exist(self) -> None:
        """Raise for a name that the user bound and the model lacks."""
        known = dict.fromkeys([*self.symbols, *(symbol.label for symbol in self.symbols.values())])
        for name in self._bound:
            if name not in known:
                raise unknown_name("dynamic size", name, known)

    def _unused(self, stem: str) -> str:
        name, number = stem, 1
        while name in self.symbols or name in self.counters:
            number += 1
            name = f"{stem}_{number}"
        return name


def identifier(label: str) -> str:
    """Labels are never parsed: `p2o.Dim.0` becomes `p2o_Dim_0`, and `lambda` becomes `lambda_`."""
    name = re.sub(r"\W+", "_", label, flags=re.ASCII).strip("_") or "size"
    if name[0].isdigit():
        return f"size_{name}"
    return f"{name}_" if keyword.iskeyword(name) or name in ("min", "max") else name
