"""Which activations are live at each node."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from onnxlens.algebra import dims
from onnxlens.algebra.types import Dim
from onnxlens.costs.peak import LiveBytes
from onnxlens.model.graph import Node
from onnxlens.shapes.steps import Body
from onnxlens.support.errors import NoFormula


class Lifetime(NamedTuple):
    """Bytes that are held from one node to another, both included."""

    name: str
    size: Dim
    first: int
    last: int


class Timeline:
    """The activations of one graph. Positions are those of its nodes in running order."""

    def __init__(self, lifetimes: list[Lifetime], length: int) -> None:
        self.lifetimes = lifetimes
        self.length = length

    def map(self, convert: Callable[[Dim], Dim]) -> Timeline:
        """The timeline with every size converted."""
        lifetimes = [Lifetime(name, convert(size), first, last) for name, size, first, last in self.lifetimes]
        return Timeline(lifetimes, self.length)

    def live_at(self, position: int) -> list[Lifetime]:
        """The activations that are held while one node runs."""
        return [life for life in self.lifetimes if life.first <= position <= life.last]

    @cached_property
    def live_bytes(self) -> list[int]:
        """At each position, for a timeline without symbols."""
        changes = [0] * (self.length + 1)
        for _, size, first, last in self.lifetimes:
            changes[first] += size
            changes[last + 1] -= size
        return list(accumulate(changes[:-1]))

    def peak(self, positions: Iterable[int] | None = None) -> Dim:
        """The most bytes live at any of these positions, or anywhere. Raises `NoFormula` if that is too large."""
        places = range(self.length) if positions is None else positions
        if self._is_numeric:
            return max(map(self.live_bytes.__getitem__, places), default=0)
        return self._polynomial.largest(places)

    def bytes_at(self, position: int) -> Dim:
        """What is live while one node runs."""
        return dims.total(life.size for life in self.live_at(position))

    @cached_property
    def _is_numeric(self) -> bool:
        return dims.is_static(life.size for life in self.lifetimes)

    @cached_property
    def _polynomial(self) -> LiveBytes:
        return LiveBytes((life[1:] for life in self.lifetimes), self.length)


class MemoryWalk:
    """Follows activations through a graph and its subgraphs."""

    def __init__(self, resolve: Callable[[Dim], Dim]) -> None:
        self._resolve = resolve
        self.derived: dict[int, dict[str, Dim]] = defaultdict(dict)
        """The bytes of each derived weight, by the index of its producer and its name."""
        self.unsized_activations: dict[str, None] = {}
        self.unsized_derived: dict[str, None] = {}

    def timeline(self, body: Body, outer_activations: Collection[str] = ()) -> Timeline:
        """A graph's activations. The peak inside a subgraph is held while its node runs."""
        graph = body.scope.graph
        length = max(len(body.steps), 1)
        last_use = {name: position for position, step in enumerate(body.steps) for name in step.node.reads}
        last_use |= dict.fromkeys(graph.outputs, length - 1)
        born = {value.name: 0 for value in graph.inputs}
        active = {*born, *outer_activations}
        folded = dict[str, int]()
        inner = []
        for position, (node, _, bodies, _) in enumerate(body.steps):
            if active.isdisjoint(node.reads):
                folded.update(dict.fromkeys(node.outputs, node.index))
                continue
            for name in node.reads:
                if name in folded:
                    self.derived[folded[name]][name] = self._size(body, name, self.unsized_derived)
            for name in filter(None, node.outputs):
                active.add(name)
                born[name] = position
            if node.subgraphs and not bodies:
                self.unsized_activations[f"inside {node.name}"] = None
            if bodies:
                peak = self._inner_peak(node, bodies, active.intersection(node.reads))
                inner.append(Lifetime(f"inside {node.name}", peak, position, position))
        lifetimes = [
            Lifetime(name, self._size(body, name, self.unsized_activations), first, last_use.get(name, first))
            for name, first in born.items()
        ]
        return Timeline(lifetimes + inner, length)

    def _inner_peak(self, node: Node, bodies: Iterable[Body], activations: Collection[str]) -> Dim:
        timelines = [(body, self.timeline(body, activations)) for body in bodies if body.repeats != 0]
        try:
            peaks = {self._resolve(body.largest(timeline.peak())): None for body, timeline in timelines}
            return dims.maximum(*peaks) if peaks else 0
        except NoFormula:
            self.unsized_activations[f"inside {node.name}"] = None
            return 0

    def _size(self, body: Body, name: str, unsized: dict[str, None]) -> Dim:
        size = body.scope.tensors[name].size_in_bytes
        if size is None:
            unsized[name] = None
            return 0
        return size if type(size) is int else self._resolve(body.scope.constraints.resolve(size))
