"""Choosing sizes for symbols that the user left open: realistic ones to rank by, small ones to run at.

Each size starts at what is usual for its role. Each condition that then fails is mended by the first change to its
sizes that breaks no other.
"""

from __future__ import annotations

import re
from collections import ChainMap, defaultdict
from collections.abc import Container, Iterator, Mapping

from onnxlens.algebra import dims
from onnxlens.algebra.types import Dim
from onnxlens.shapes.conditions import Condition, completed, conditions_of, decided_sizes
from onnxlens.shapes.symbols import Symbol
from onnxlens.shapes.walk import Inference

_LENGTH = re.compile(r"seq|len|time|token|past|cache|frame|sample|phon", re.IGNORECASE)
_CACHE = re.compile(r"past|cache", re.IGNORECASE)
_STATE = re.compile(r"state|^[hc]\d?$", re.IGNORECASE)
_TOTAL = re.compile(r"total_seq|past.*_seq.*_seq", re.IGNORECASE)  # a cache and as many new tokens again
_REALISTIC = {"data": 256, "length": 128, "image": 224, "batch": 1}
_SMALL = {"data": 8, "length": 8, "image": 64, "batch": 2}
_ALTERNATIVES = (256, 128, 48, 64, 32, 16, 8, 4, 2, 1, *(2**power for power in range(9, 21)))
_MAX_SCANNED = 1024
_MAX_TESTS = 20_000


def realistic_sizes(inference: Inference) -> Iterator[dict[str, int]]:
    """Sizes such as real inputs have, and then others to fall back on. They may fail a condition."""
    yield _Search(inference, _REALISTIC).run()
    for size in 512, 32, 1:
        yield _Search(inference, {**_REALISTIC, "length": size, "image": size}).run()


def small_sizes(inference: Inference) -> Iterator[dict[str, int]]:
    """Sizes to run at, smallest first; a model may need more than it shows."""
    for by_role in _SMALL, _REALISTIC, {**_REALISTIC, "length": 512}:
        yield _Search(inference, by_role).run()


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
    def __init__(self, inference: Inference, by_role: Mapping[str, int]) -> None:
        self._constraints, self._by_role = inference.constraints, by_role
        self._symbols, self._decided = open_symbols(inference), decided_sizes(inference.constraints)
        first_axes = {tensor.shape[0] for tensor in inference.inputs.values() if tensor.shape}
        free = (symbol for symbol in self._symbols.values() if symbol.name not in self._decided)
        self._roles = {symbol.name: _role(symbol, inference, first_axes) for symbol in free}
        self._needs = {condition: self._free_names(condition) for condition in conditions_of(self._constraints)}
        self._touching = defaultdict(list)
        for condition, names in self._needs.items():
            for name in names:
                self._touching[name].append(condition)
        self._sizes: dict[str, int] = {}
        self._tests_left = _MAX_TESTS

    def run(self) -> dict[str, int]:
        """Inputs first, as sizes from data are bounded by theirs."""
        for name, role in self._roles.items():
            if role != "data":
                self._sizes[name] = self._by_role[role] * (2 if _TOTAL.search(name) else 1)
        self._mend()
        for name, role in self._roles.items():
            if role == "data":
                self._sizes[name] = self._below_ceiling(name)
        self._mend()
        sizes = completed(self._sizes, self._decided)
        return {name: max(sizes.get(name, 1), 0) for name in self._symbols}

    def _below_ceiling(self, name: str) -> int:
        ceiling = self._constraints.resolve(self._constraints.table.ceilings.get(name, self._by_role["data"]))
        known = {each: self._sizes[each] for each in dims.symbol_names(ceiling) if each in self._sizes}
        most = completed(known, {name: ceiling}).get(name)
        return self._by_role["data"] if most is None else max(min(self._by_role["data"], most), 0)

    def _free_names(self, condition: Condition) -> frozenset[str]:
        names = dims.symbol_names(condition.formula)
        return frozenset[str]().union(
            *(dims.symbol_names(self._decided[n]) if n in self._decided else {n} for n in names)
        )

    def _mend(self) -> None:
        testable = [condition for condition, names in self._needs.items() if names <= self._sizes.keys()]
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
                    met.add(condition)
                    break

    def _changes(self, names: frozenset[str]) -> Iterator[dict[str, int]]:
        """Round numbers before others, and a size from data or a length before a batch."""
        roles = list(self._by_role)
        ordered = sorted(names & self._roles.keys(), key=lambda name: (roles.index(self._roles[name]), name))
        for role in roles:
            alike = [name for name in ordered if self._roles[name] == role]
            groups = [*([name] for name in alike[:8]), alike] if len(alike) > 1 else [alike]
            yield from (dict.fromkeys(group, size) for size in _ALTERNATIVES for group in groups if group)
        yield from ({name: size} for name in ordered[:3] for size in range(3, _MAX_SCANNED))
        # An empty input meets most conditions, and says nothing of what the model costs.
        yield from ({name: 0} for name in ordered if self._roles[name] == "data" or _CACHE.search(name))

    def _holds(self, condition: Condition, change: dict[str, int]) -> bool:
        known = ChainMap(change, self._sizes)
        sizes = {name: known[name] for name in self._needs[condition]}
        decided = {name: self._decided[name] for name in dims.symbol_names(condition.formula) if name in self._decided}
        return condition.holds(completed(sizes, decided))


def _role(symbol: Symbol, inference: Inference, first_axes: Container[Dim]) -> str:
    if symbol.origin == "data":
        return "data"
    if "batch" in symbol.label.lower():
        return "batch"
    shape, size = inference.inputs[symbol.source].shape or (), dims.symbol(symbol.name)
    if _LENGTH.search(symbol.label.removeprefix(symbol.source)) or size not in shape or len(shape) < 2:
        return "length"
    is_state = len(shape) == 3 and shape[1] == size and _STATE.search(symbol.source)  # [layers, batch, width]
    if is_state or size in first_axes:
        return "batch"
    return "image" if len(shape) >= 4 else "length"
