"""Choosing sizes for symbols that the user left open: realistic ones to rank by, small ones to run at.

Each size starts at what is usual for its role. Each condition that then fails is mended by the first change to its
sizes that breaks no other.
"""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import get_args

from onnxlens.algebra import dims
from onnxlens.algebra.types import Dim
from onnxlens.shapes.conditions import Condition, completed, conditions_of, decided_sizes, floors_of
from onnxlens.shapes.roles import AxisRoles, OpenAxis, Role
from onnxlens.shapes.symbols import Symbol
from onnxlens.shapes.walk import Inference
from onnxlens.support.errors import PluginFault
from onnxlens.support.records import Guard

_SIZED_AS = {"cache": "length", "cache and length": "length"}
_PARTS = "cache", "length"
USUAL_FROM_DATA = 256
_REALISTIC = {"data": USUAL_FROM_DATA, "length": 128, "image": 224, "batch": 1}
_SMALL = {"data": 8, "length": 8, "image": 64, "batch": 2}
_ALTERNATIVES = (256, 128, 48, 64, 32, 16, 8, 4, 2, 1, *(2**power for power in range(9, 21)))
_IMAGE_RANK = 4
_MAX_SCANNED = 1024
_MAX_TESTS = 20_000


def realistic_sizes(inference: Inference, habits: Sequence[AxisRoles]) -> Iterator[dict[str, int]]:
    """Sizes such as real inputs have, and then others to fall back on. They may fail a condition."""
    search = _Search(inference, habits, _REALISTIC)
    sizes = search.run()
    if search.grown_batches:  # the formulas for a Squeeze without axes take a batch of 2 or more, but one runs too
        yield sizes | dict.fromkeys(search.grown_batches, _REALISTIC["batch"])
    yield sizes
    for size in 512, 32, 1:
        yield _Search(inference, habits, {**_REALISTIC, "length": size, "image": size}).run()


def small_sizes(inference: Inference, habits: Sequence[AxisRoles]) -> Iterator[dict[str, int]]:
    """Sizes to run at, smallest first; a model may need more than it shows."""
    for by_role in _SMALL, _REALISTIC, {**_REALISTIC, "length": 512}:
        yield _Search(inference, habits, by_role).run()


def dynamic_inputs(inference: Inference) -> tuple[str, ...]:
    """The inputs whose shapes are not fixed."""
    return tuple(name for name, t in inference.inputs.items() if t.shape is None or not dims.is_static(t.shape))


def open_symbols(inference: Inference) -> dict[str, Symbol]:
    """The symbols of inputs that are not bound, and those from data that nothing else decides."""
    table, constraints = inference.constraints.table, inference.constraints
    return {
        name: symbol
        for name, symbol in table.symbols.items()
        if name not in table.settled and (symbol.origin == "input" or not constraints.rewrites(name))
    }


class _Search:
    def __init__(self, inference: Inference, habits: Sequence[AxisRoles], by_role: Mapping[str, int]) -> None:
        self._constraints, self._by_role = inference.constraints, by_role
        self._symbols = open_symbols(inference)
        self._decided = decided_sizes(inference.constraints)
        first_axes = {tensor.shape[0] for tensor in inference.inputs.values() if tensor.shape}
        free = (symbol for symbol in self._symbols.values() if symbol.name not in self._decided)
        table = inference.constraints.table
        settled = [table.symbols[name] for name in table.settled]
        self._named_roles = {symbol.name: _role(symbol, inference, first_axes, habits) for symbol in (*free, *settled)}
        self._roles = {n: _SIZED_AS.get(role, role) for n, role in self._named_roles.items() if n not in table.settled}
        self._needs = {condition: self._free_names(condition) for condition in conditions_of(self._constraints)}
        self._touching = defaultdict(list)
        for condition, names in self._needs.items():
            for name in names:
                self._touching[name].append(condition)
        self._sizes: dict[str, int] = {}
        self._tests_left = _MAX_TESTS
        self.grown_batches: list[str] = []
        """Those that a least size made larger."""

    def run(self) -> dict[str, int]:
        """Inputs first, as sizes from data are bounded by theirs."""
        for name, role in self._roles.items():
            if role != "data":
                self._sizes[name] = self._by_role[role] * (2 if self._named_roles[name] == "cache and length" else 1)
        for name in self._roles:
            if self._named_roles[name] == "cache and length":
                self._sizes[name] = self._covering(name)
        self._mend()
        for name, role in self._roles.items():
            if role == "data":
                self._sizes[name] = self._below_ceiling(name)
        self._mend()
        sizes = completed(self._sizes, self._decided)
        return {name: max(sizes.get(name, 1), 0) for name in self._symbols}

    def _covering(self, name: str) -> int:
        """A mask that must cover the cache and the new tokens is just that long."""
        floors = (dims.substitute(floor, self._sizes) for floor in floors_of(self._constraints, name))
        telling = [floor for floor in floors if type(floor) is int and floor > 1]  # that it is not empty says nothing
        sizes = {**self._constraints.table.settled, **self._sizes}
        caches, lengths = ([sizes[n] for n, own in self._named_roles.items() if own == role] for role in _PARTS)
        return max(telling, default=max(caches) + min(lengths) if caches and lengths else self._sizes[name])

    def _below_ceiling(self, name: str) -> int:
        ceiling = self._constraints.resolve(self._constraints.table.ceilings.get(name, self._by_role["data"]))
        known = {each: self._sizes[each] for each in dims.symbol_names(ceiling) if each in self._sizes}
        most = completed(known, {name: ceiling}).get(name)
        return self._by_role["data"] if most is None else max(min(self._by_role["data"], most), 0)

    def _free_names(self, condition: Condition) -> frozenset[str]:
        names = dims.symbol_names(condition.formula)
        parts = (dims.symbol_names(self._decided[name]) if name in self._decided else {name} for name in names)
        return frozenset[str]().union(*parts)

    def _mend(self) -> None:
        testable = [condition for condition, names in self._needs.items() if names <= self._sizes.keys()]
        ranges = {each.zero for each in self._constraints.assumptions.values() if each.kind == "range"}
        met = {condition for condition in testable if self._holds(condition, {})}
        for condition in testable:
            if condition in met or self._holds(condition, {}):
                met.add(condition)
                continue
            for change in self._changes(self._needs[condition]):
                others = (other for name in change for other in self._touching[name] if other in met)
                self._tests_left -= 1
                if self._tests_left < 0:
                    return
                if self._holds(condition, change) and all(self._holds(other, change) for other in others):
                    self._sizes |= change
                    if condition.formula in ranges:
                        self.grown_batches += [name for name in change if self._roles[name] == "batch"]
                    met.add(condition)
                    break

    def _changes(self, names: frozenset[str]) -> Iterator[dict[str, int]]:
        """Round numbers before others, and a size from data or a length before a batch."""
        roles = list(self._by_role)
        ordered = sorted(names & self._roles.keys(), key=lambda name: (roles.index(self._roles[name]), name))
        for role in roles:
            alike = [name for name in ordered if self._roles[name] == role]
            groups = [*([name] for name in alike[:8]), alike] if len(alike) > 1 else [alike]
            sizes = sorted(_ALTERNATIVES) if role == "batch" else _ALTERNATIVES
            yield from (dict.fromkeys(group, size) for size in sizes for group in groups if group)
        yield from ({name: size} for name in ordered[:3] for size in range(3, _MAX_SCANNED))
        # An empty input meets most conditions, and says nothing of what the model costs.
        yield from ({name: 0} for name in ordered if self._named_roles[name] in ("data", "cache"))

    def _holds(self, condition: Condition, change: dict[str, int]) -> bool:
        known = ChainMap(change, self._sizes)
        sizes = {name: known[name] for name in self._needs[condition]}
        decided = {name: self._decided[name] for name in dims.symbol_names(condition.formula) if name in self._decided}
        return condition.holds(completed(sizes, decided))


def _role(symbol: Symbol, inference: Inference, first_axes: Container[Dim], habits: Sequence[AxisRoles]) -> str:
    if symbol.origin == "data":
        return "data"
    shape = inference.inputs[symbol.source].shape or ()
    size = dims.symbol(symbol.name)
    axis = OpenAxis(symbol.label, symbol.source, shape.index(size) if size in shape else None, len(shape))
    for record in habits:
        with suppress(PluginFault), Guard(record):
            role = record.role_of(axis)
            if role in get_args(Role):
                return str(role)
    if axis.position is None or axis.rank < 2:
        return "length"
    if size in first_axes:
        return "batch"
    return "image" if axis.rank >= _IMAGE_RANK else "length"
