"""What each node costs. Totals and breakdowns are sums over this ledger."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from onnxlens.algebra import dims
from onnxlens.algebra.types import Dim
from onnxlens.costs.counter import MacCounter
from onnxlens.costs.memory import MemoryWalk, Timeline
from onnxlens.model.graph import Node, Weight
from onnxlens.registry import Registry
from onnxlens.shapes.control_flow import IF, RULES
from onnxlens.shapes.node_view import NodeView
from onnxlens.shapes.steps import Body, Step
from onnxlens.shapes.tensor import Tensor
from onnxlens.shapes.walk import Inference
from onnxlens.support.errors import OnnxLensError, Unknown
from onnxlens.support.records import Guard

_INDEX_TYPES = {"int32", "int64", "uint32", "uint64", "bool", "string", None}


class Entry(NamedTuple):
    node: Node
    position: int
    """Where in the main graph the node runs."""
    macs: Dim = 0
    traffic: Dim = 0
    parameters: int = 0
    weight_bytes: int = 0
    derived_bytes: Dim = 0


@dataclass(frozen=True)
class Ledger:
    entries: list[Entry]
    timeline: Timeline
    unused_parameters: int
    unused_weight_bytes: int
    uncounted: dict[Node, str]
    unsized_nodes: set[Node]
    """The nodes whose traffic leaves out something unknown."""
    lower_bounds: tuple[str, ...]
    """The totals that leave out something unknown."""
    unsized: tuple[str, ...]
    """The activations of unknown size."""

    def at(self, sizes: Mapping[str, int]) -> Ledger:
        if not sizes:
            return self
        put = cache(lambda dim: dims.substitute(dim, sizes))
        entries = [
            e._replace(macs=put(e.macs), traffic=put(e.traffic), derived_bytes=put(e.derived_bytes))
            for e in self.entries
        ]
        return replace(self, entries=entries, timeline=self.timeline.map(put))


def build_ledger(inference: Inference, registry: Registry, reference: Mapping[str, int]) -> Ledger:
    """`reference` sizes decide which branch of an open If is itemised."""
    counting, memory = _Counting(inference, registry, reference), MemoryWalk(inference.constraints.resolve)
    entries = counting.body(inference.body, None)
    timeline = memory.timeline(inference.body)
    entries, unread = _with_weights(entries, counting, memory, inference.view.weights)
    gaps = {
        ("macs", "flops"): counting.uncounted,
        ("memory_traffic_bytes",): counting.unsized_nodes,
        ("peak_activation_bytes", "peak_memory_bytes"): memory.unsized_activations,
        ("derived_weight_bytes",): memory.unsized_derived,
    }
    return Ledger(
        entries,
        timeline,
        sum(map(counting.parameters, unread)),
        sum(weight.stored_bytes for weight in unread),
        counting.uncounted,
        counting.unsized_nodes,
        tuple(name for names, gap in gaps.items() if gap for name in names),
        tuple(memory.unsized_activations),
    )


def _with_weights(
    entries: Sequence[Entry], counting: _Counting, memory: MemoryWalk, weights: Iterable[Weight]
) -> tuple[list[Entry], list[Weight]]:
    """Each stored or derived weight goes to one node. Also returns the weights that no node reads."""
    owned, derived = defaultdict[int | None, list[Weight]](list), defaultdict(list)
    by_index = {entry.node.index: entry for entry in entries}
    for weight in weights:
        reader = counting.readers.get(weight)
        owned[reader if reader in by_index else None].append(weight)
    for (index, _), size in memory.derived.items():
        derived[index].append(size)
    for index in filter(lambda index: index in owned or index in derived, by_index):
        by_index[index] = by_index[index]._replace(
            parameters=sum(map(counting.parameters, owned[index])),
            weight_bytes=sum(weight.stored_bytes for weight in owned[index]),
            derived_bytes=dims.total(derived[index]),
        )
    return list(by_index.values()), owned[None]


class _Counting:
    def __init__(self, inference: Inference, registry: Registry, reference: Mapping[str, int]) -> None:
        self._reference = reference
        self._constraints = inference.constraints
        self._counters = registry.mac_counters
        self._logical: dict[Weight, int] = {}
        self.readers: dict[Weight, int] = {}
        self.uncounted: dict[Node, str] = {}
        self.unsized_nodes: set[Node] = set()

    def parameters(self, weight: Weight) -> int:
        return self._logical.get(weight, 0 if weight.dtype in _INDEX_TYPES else math.prod(weight.shape))

    def body(self, body: Body, position: int | None) -> list[Entry]:
        entries = []
        for own_position, step in enumerate(body.steps):
            at = own_position if position is None else position
            entries += self._nested(step, at) if step.bodies else [self._leaf(step, at, body.scope.tensors)]

        def settle(dim: Dim) -> Dim:
            return self._constraints.resolve(body.scope.constraints.resolve(dims.product((dim, body.repeats))))

        if body.repeats == 1 and not self._constraints.table.symbols.keys() - self._constraints.table.settled.keys():
            return entries
        settled = cache(settle)
        return [Entry(e.node, e.position, settled(e.macs), settled(e.traffic)) for e in entries]

    def _nested(self, step: Step, position: int) -> list[Entry]:
        parts = [self.body(body, position) for body in step.bodies]
        if step.node.op == IF and len(parts) > 1:
            return self._dearer_branch(step.node, position, parts)
        trips = defaultdict(list)
        for entry in (entry for part in parts for entry in part):
            trips[entry.node].append(entry)
        return [Entry(step.node, position), *(Entry(node, position, *_sums(e)) for node, e in trips.items())]

    def _dearer_branch(self, node: Node, position: int, branches: list[list[Entry]]) -> list[Entry]:
        """One branch's nodes, and on the If itself whatever the other can cost beyond them."""
        self._constraints.assume(f"{node} costs as much as its dearer branch", node.name)
        sums = list(map(_sums, branches))
        most = [dims.maximum(*quantity) for quantity in zip(*sums, strict=True)]
        chosen = max(range(len(sums)), key=lambda i: [self._at_reference(dim) for dim in sums[i]])
        excess = (dims.simplify(whole - part) for whole, part in zip(most, sums[chosen], strict=True))
        idle = [Entry(e.node, position) for i, branch in enumerate(branches) if i != chosen for e in branch]
        return [Entry(node, position, *excess), *branches[chosen], *idle]

    def _at_reference(self, dim: Dim) -> int:
        number = dims.substitute(dim, self._reference)
        return number if type(number) is int else 0

    def _leaf(self, step: Step, position: int, tensors: Mapping[str, Tensor]) -> Entry:
        node, view = step.node, step.view
        counter = self._counters.get(node.op)
        for name in node.reads:
            if weight := tensors[name].weight:
                self.readers.setdefault(weight, node.index)
        for graph in node.subgraphs.values():
            self.readers |= dict.fromkeys(graph.all_weights(), node.index)
        macs: Dim = 0
        try:
            if counter is None:
                raise Unknown(step.problem if node.op in RULES else "no plugin counts this op")
            if counter.parameters:
                self._ask(counter, self._note_parameters(counter.parameters), view)
            macs = self._ask(counter, counter.count, view)
        except Unknown as unknown:
            own_fault = counter and step.problem and not any(t and t.hidden_by for t in view.inputs)
            self.uncounted[node] = step.problem if step.problem and own_fault else str(unknown)
        return Entry(node, position, macs, self._traffic(node, view, counter))

    def _note_parameters(self, ask: Callable[[NodeView], Mapping[int, Dim]]) -> Callable[[NodeView], Dim]:
        def note(view: NodeView) -> Dim:
            for index, count in ask(view).items():
                if view.has_input(index) and (weight := view.input(index).weight):
                    self._logical[weight] = max(int(count), self._logical.get(weight, 0))
            return 0

        return note

    def _traffic(self, node: Node, view: NodeView, counter: MacCounter | None) -> Dim:
        moved = [tensor.size_in_bytes for name, tensor in zip(node.outputs, view.outputs, strict=True) if name]
        try:
            if counter and counter.bytes_read:
                moved.append(self._ask(counter, counter.bytes_read, view))
            else:
                moved += [tensor.size_in_bytes for tensor in view.inputs if tensor]
        except Unknown:
            moved.append(None)
        known = [size for size in moved if size is not None]
        if len(known) < len(moved) or node.subgraphs:
            self.unsized_nodes.add(node)
        return dims.total(known)

    def _ask(self, counter: MacCounter, question: Callable[[NodeView], Dim], view: NodeView) -> Dim:
        with Guard(counter, answers=(Unknown, OnnxLensError)):
            answer = dims.simplify(question(view))
            if type(answer) is int and answer < 0:
                raise ValueError(f"it gave {answer}")
        return answer


def _sums(entries: Sequence[Entry]) -> tuple[Dim, Dim]:
    return dims.total(entry.macs for entry in entries), dims.total(entry.traffic for entry in entries)
