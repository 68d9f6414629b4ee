"""Asking the counters what each node costs, through loops and branches."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from onnxlens.algebra import dims
from onnxlens.algebra.types import Dim, Shape
from onnxlens.costs.counter import MacCounter
from onnxlens.costs.held_weights import HeldWeights
from onnxlens.costs.memory import MemoryWalk
from onnxlens.costs.table import NodeCost, NodeCosts
from onnxlens.model.graph import Node, OpKey, Weight, op_label
from onnxlens.model.modules import module_path
from onnxlens.shapes.node_view import NodeView
from onnxlens.shapes.steps import Body, Step
from onnxlens.shapes.tensor import Tensor
from onnxlens.shapes.walk import Inference
from onnxlens.support.errors import NoFormula, OnnxLensError, Unknown
from onnxlens.support.records import Guard

_INDEX_TYPES = {"int32", "int64", "uint32", "uint64", "bool", "string", None}


class _Work(NamedTuple):
    step: Step
    position: int
    macs: Dim = 0
    traffic: Dim = 0


def count_nodes(
    inference: Inference, counters: Mapping[OpKey, MacCounter], reference: Callable[[], Mapping[str, int]]
) -> NodeCosts:
    """`reference` sizes decide which branch of an open If is itemised."""
    counting = _Counting(inference, counters, reference)
    memory = MemoryWalk(cache(inference.constraints.resolve))
    works = counting.body(inference.body, None)
    timeline = memory.timeline(inference.body)
    held = counting.held
    owned = counting.weights_by_reader(inference.view.weights, {work.step.node.index for work in works})
    gaps = {
        ("macs", "flops"): counting.uncounted,
        ("parameters",): held.hides_parameters,
        ("weight_bytes",): held.hides_bytes,
        ("model_bytes",): held.lacks_files,
        ("memory_traffic_bytes",): counting.unsized_nodes,
        ("peak_activation_bytes",): memory.unsized_activations,
        ("peak_memory_bytes",): memory.unsized_activations or held.hides_bytes,
        ("derived_weight_bytes",): memory.unsized_derived,
    }
    return NodeCosts(
        rows=tuple(counting.row(work, owned, memory.derived) for work in works),
        timeline=timeline,
        unused_parameters=sum(map(counting.parameters, owned[None])),
        unused_weight_bytes=sum(weight.stored_bytes for weight in owned[None]),
        lower_bounds=tuple(name for names, gap in gaps.items() if gap for name in names),
        unsized=tuple(memory.unsized_activations),
        side_file_bytes=sum(held.files.values()),
    )


class _Counting:
    def __init__(
        self, inference: Inference, counters: Mapping[OpKey, MacCounter], reference: Callable[[], Mapping[str, int]]
    ) -> None:
        self._reference = reference
        self._constraints = inference.constraints
        self._counters = counters
        self._first_trip = dict.fromkeys(inference.constraints.table.counters, 0)
        self._resolved = cache(self._resolve_shape)
        self._operands = cache(self._operands_of)
        self._label = cache(op_label)
        self._answers: dict[tuple[NodeView, int], tuple[Dim, Dim]] = {}
        """The MACs and the traffic of a node that others are like, at a revision of its constraints."""
        self.held = HeldWeights(inference.view.model)
        self._logical: dict[Weight, int] = {}
        self._readers: dict[Weight, int] = {}
        self.uncounted: dict[Node, str] = {}
        self.unsized_nodes: set[Node] = set()

    def parameters(self, weight: Weight) -> int:
        return self._logical.get(weight, 0 if weight.dtype in _INDEX_TYPES else math.prod(weight.shape))

    def weights_by_reader(self, weights: Iterable[Weight], nodes: set[int]) -> dict[int | None, list[Weight]]:
        """Each weight goes to the first node that reads it, or to None."""
        owned = defaultdict(list)
        for weight in weights:
            reader = self._readers.get(weight)
            owned[reader if reader in nodes else None].append(weight)
        return owned

    def row(
        self, work: _Work, owned: Mapping[int | None, list[Weight]], derived: Mapping[int, dict[str, Dim]]
    ) -> NodeCost:
        node, view = work.step.node, work.step.view
        weights = owned.get(node.index, ())
        parameters, stored_bytes = self.held.by_node.get(node, (0, 0))
        input_types, output_types, input_shapes, output_shapes = self._operands(view._first_alike or view)
        return NodeCost(
            number=node.index,
            name=node.name,
            op=self._label(node.op),
            module=module_path(node.name, node.metadata),
            position=work.position,
            input_types=input_types,
            output_types=output_types,
            input_shapes=input_shapes,
            output_shapes=output_shapes,
            macs=work.macs,
            traffic=work.traffic,
            parameters=parameters + sum(map(self.parameters, weights)),
            weight_bytes=stored_bytes + sum([weight.stored_bytes for weight in weights]),
            derived_bytes=dims.total(derived[node.index].values()) if node.index in derived else 0,
            uncounted=self.uncounted.get(node),
            unsized=node in self.unsized_nodes,
        )

    def body(self, body: Body, position: int | None) -> list[_Work]:
        works = []
        for own_position, step in enumerate(body.steps):
            at = own_position if position is None else position
            works += self._nested(step, at) if step.bodies else [self._leaf(step, at, body.scope.tensors)]

        table = self._constraints.table
        if body.repeats == 1 and body.counter is None and len(table.symbols) == len(table.settled):
            return works
        settle = cache(lambda dim: self._constraints.resolve(body.summed(dim)))
        return [self._settled(work, settle) for work in works]

    def _settled(self, work: _Work, settle: Callable[[Dim], Dim]) -> _Work:
        """A cost whose formula is too large is lost to its own node alone."""
        macs = traffic = 0
        try:
            macs = settle(work.macs)
        except NoFormula as reason:
            self.uncounted[work.step.node] = str(reason)
        try:
            traffic = settle(work.traffic)
        except NoFormula:
            self.unsized_nodes.add(work.step.node)
        return _Work(work.step, work.position, macs, traffic)

    def _operands_of(self, view: NodeView) -> tuple[tuple[Any, ...], ...]:
        """The types of its inputs and of its outputs, and then their shapes."""
        sides = view.inputs, view.outputs
        types = (tuple(tensor and tensor.dtype for tensor in side) for side in sides)
        shapes = (tuple(tensor and self._resolved(tensor.shape) for tensor in side) for side in sides)
        return *types, *shapes

    def _resolve_shape(self, shape: Shape | None) -> Shape | None:
        return shape and tuple(dims.substitute(self._constraints.resolve(size), self._first_trip) for size in shape)

    def _nested(self, step: Step, position: int) -> list[_Work]:
        parts = [self.body(body, position) for body in step.bodies]
        if step.is_a_choice:
            return self._dearer_branch(step, position, parts)
        trips = defaultdict(list)
        for work in (work for part in parts for work in part):
            trips[work.step.node].append(work)
        return [_Work(step, position), *(_Work(each[0].step, position, *_sums(each)) for each in trips.values())]

    def _dearer_branch(self, step: Step, position: int, branches: list[list[_Work]]) -> list[_Work]:
        """One branch's nodes, and on the If itself whatever the other can cost beyond them."""
        sums = list(map(_sums, branches))
        most = [dims.maximum(*quantity) for quantity in zip(*sums, strict=True)]
        chosen = max(range(len(sums)), key=lambda i: [self._at_reference(dim) for dim in sums[i]])
        excess = (dims.simplify(whole - part) for whole, part in zip(most, sums[chosen], strict=True))
        idle = [_Work(work.step, position) for i, branch in enumerate(branches) if i != chosen for work in branch]
        return [_Work(step, position, *excess), *branches[chosen], *idle]

    def _at_reference(self, dim: Dim) -> int:
        return dims.for_ranking(dim, self._reference())

    def _leaf(self, step: Step, position: int, tensors: Mapping[str, Tensor]) -> _Work:
        node, view = step.node, step.view
        counter = self._counters.get(node.op)
        for name in node.reads:
            if weight := tensors[name].weight:
                self._readers.setdefault(weight, node.index)
        for graph in node.subgraphs.values():
            self._readers |= dict.fromkeys(graph.all_weights(), node.index)
        question = view._first_alike or view, view._scope.constraints.revision
        if question in self._answers:
            return _Work(step, position, *self._answers[question])
        costs = self._macs(step, counter), self._traffic(node, view, counter)
        is_settled = node not in self.uncounted and node not in self.unsized_nodes
        if counter and _only_counts(counter) and is_settled and not view._is_particular:
            self._answers[question] = costs
        return _Work(step, position, *costs)

    def _macs(self, step: Step, counter: MacCounter | None) -> Dim:
        node, view = step.node, step.view
        try:
            if counter is None:
                raise Unknown(step.problem if node.subgraphs else "no plugin counts this op")
            self.held.note(node, view, counter)
            self._note_parameters(counter, view)
            return self._ask(counter, counter.count, view)
        except Unknown as unknown:
            has_hidden_input = any(tensor and tensor.hidden_by for tensor in view.inputs)
            own_problem = step.problem if counter and not has_hidden_input else None
            self.uncounted[node] = own_problem or str(unknown)
            if counter is None or not has_hidden_input:
                self.held.suspect(node, view, counter)
            return 0

    def _note_parameters(self, counter: MacCounter, view: NodeView) -> None:
        if counter.parameters:
            with Guard(counter, answers=(Unknown, OnnxLensError)):
                for index, count in counter.parameters(view).items():
                    if view.has_input(index) and (weight := view.input(index).weight):
                        self._logical[weight] = max(int(count), self._logical.get(weight, 0))

    def _traffic(self, node: Node, view: NodeView, counter: MacCounter | None) -> Dim:
        moved = [tensor.size_in_bytes for name, tensor in zip(node.outputs, view.outputs, strict=True) if name]
        try:
            if counter and counter.bytes_read:
                moved.append(self._ask(counter, counter.bytes_read, view))
            else:
                moved += [tensor.size_in_bytes for tensor in view.inputs if tensor]
        except Unknown:
            moved.append(None)
        moved.append(self.held.by_node.get(node, (0, 0))[1])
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


def _only_counts(counter: MacCounter) -> bool:
    """Whether it gives like nodes the same costs, and has nothing to note of each one's own weights."""
    return counter._is_builtin and not (counter.parameters or counter.weight_attributes or counter.side_files)


def _sums(works: Sequence[_Work]) -> tuple[Dim, Dim]:
    return dims.total(work.macs for work in works), dims.total(work.traffic for work in works)
