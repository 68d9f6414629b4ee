"""Shapes through If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias

import numpy as np

from onnxlens.algebra.dims import is_static, maximum, total
from onnxlens.algebra.types import Dim
from onnxlens.model.graph import Graph, Node, OpKey
from onnxlens.shapes.constraints import SizeConstraints
from onnxlens.shapes.node_view import NodeView
from onnxlens.shapes.scope import Scope
from onnxlens.shapes.steps import Body, Call, Trace
from onnxlens.shapes.tensor import Tensor
from onnxlens.support.errors import SizeError, Unknown

Outcome: TypeAlias = tuple[Sequence[Tensor], tuple[Body, ...]]

MAX_UNROLLED_NODES = 50_000
_FOREVER = 2**31 - 1  # the trip count that exporters give a while loop
_BRANCHES = ("then_branch", "else_branch")


class Walker(Protocol):
    """What control flow needs of the walk that it is part of."""

    varying_state: dict[int, set[int]]
    nodes_left: int

    def walk(
        self, graph: Graph, given: Mapping[str, Tensor], constraints: SizeConstraints, trace: Trace | None
    ) -> Body:
        """Walk a graph that is given these values."""


@dataclass(frozen=True)
class Flow:
    """A control-flow node, ready to walk its subgraphs."""

    walker: Walker
    node: Node
    view: NodeView
    scope: Scope
    seen: Call | None

    def walk(self, name: str, inputs: Sequence[Tensor], constraints: SizeConstraints, trip: int = 0) -> Body:
        """Walk the subgraph in one attribute."""
        graph = self.node.subgraphs[name]
        given = {captured: self.scope.tensors[captured] for captured in graph.captured}
        given |= {value.name: tensor for value, tensor in zip(graph.inputs, inputs, strict=True)}
        runs = self.runs(name)
        return self.walker.walk(graph, given, constraints, runs[trip] if runs else None)

    def runs(self, name: str) -> list[Trace] | None:
        """What a real run showed of a subgraph, each time that it ran."""
        return self.seen.runs.get(name, []) if self.seen else None


def _scalar(tensor: Tensor) -> Any:
    return tensor.value.item() if tensor.value is not None and tensor.value.size == 1 else None


def _if(flow: Flow) -> Outcome:
    constraints = flow.scope.constraints
    condition = bool(flow.runs(_BRANCHES[0])) if flow.seen else _scalar(flow.view.input(0))
    if isinstance(condition, bool):
        body = flow.walk(_BRANCHES[not condition], (), constraints)
        return body.outputs, (body,)
    bodies = _runnable_branches(flow)
    if len(bodies) == 1:
        constraints.adopt(bodies[0].scope.constraints)
        flow.view.assume(f"{flow.node} takes the one branch that can run at these sizes")
        return bodies[0].outputs, bodies
    constraints.adopt_common(*(body.scope.constraints for body in bodies))
    for body, name in zip(bodies, _BRANCHES, strict=True):
        constraints.quote(body.scope.constraints, f"in the {name} of '{flow.node.name}'")
    return [_either(flow.view, *pair) for pair in zip(*(b.outputs for b in bodies), strict=True)], bodies


def _runnable_branches(flow: Flow) -> tuple[Body, ...]:
    bodies, errors = [], []
    for name in _BRANCHES:
        try:
            bodies.append(flow.walk(name, (), flow.scope.constraints.fork()))
        except SizeError as error:
            errors.append(error)
    if not bodies:
        raise errors[0]
    return tuple(bodies)


def _either(view: NodeView, a: Tensor, b: Tensor) -> Tensor:
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return Tensor(a.dtype or b.dtype, hidden_by=a.hidden_by or b.hidden_by)
    shape = tuple(x if x == y else view.new_size(maximum(x, y)) for x, y in zip(a.shape, b.shape, strict=True))
    return Tensor(a.dtype, shape, a.value if _same_value(a, b) else None)


def _same_value(a: Tensor, b: Tensor) -> bool:
    return a.value is not None and b.value is not None and np.array_equal(a.value, b.value)


@dataclass(frozen=True)
class _Loop:
    """What Loop and Scan share: a body, the state that it carries, and the outputs that it stacks."""

    flow: Flow
    state: Sequence[Tensor]
    inputs: Callable[[int | None, Sequence[Tensor]], Sequence[Tensor]]
    """The body's inputs, from the trip's number and the state."""

    def trip(self, number: int | None, state: Sequence[Tensor], constraints: SizeConstraints) -> Body:
        return self.flow.walk("body", self.inputs(number, state), constraints, number or 0)

    def any_trip(self) -> tuple[Body, Sequence[Tensor], bool]:
        """A walk that stands for every trip, the state that it starts from, and whether that is exact."""
        constraints, varying = self.flow.scope.constraints, self.flow.walker.varying_state[self.flow.node.index]
        # Contents that changed on an earlier visit are not tried again, or nested loops would double at each level.
        state = [replace(tensor, value=None) if at in varying else tensor for at, tensor in enumerate(self.state)]
        symbols = len(constraints.table.symbols)
        while True:
            constraints.table.forget_after(symbols)
            body = self.trip(None, state, constraints.fork())
            widened = [self._widen(*pair) for pair in zip(state, body.outputs, strict=False)]
            if all(new is old for new, old in zip(widened, state, strict=True)):
                known = all(tensor.is_known for tensor in (*state, *body.outputs))
                return body, state, known and len(constraints.table.symbols) == symbols
            varying.update(at for at, tensor in enumerate(widened) if tensor is not state[at])
            state = widened

    def _widen(self, before: Tensor, after: Tensor) -> Tensor:
        resolve = self.flow.scope.constraints.resolve
        if not before.is_known:
            return before
        if before.shape is None or tuple(map(resolve, before.shape)) != after.shape:
            return Tensor(before.dtype, hidden_by=f"{self.flow.node}, whose state changes shape each trip")
        return before if before.value is None or _same_value(before, after) else replace(before, value=None)

    def can_unroll(self, trips: Dim | None) -> bool:
        nodes = len(self.flow.node.subgraphs["body"].all_nodes()) + 1
        return type(trips) is int and 0 < trips * nodes <= min(MAX_UNROLLED_NODES, self.flow.walker.nodes_left)

    def unrolled(self, trips: int, stops: bool) -> list[Body] | None:
        """Each trip by itself. With `stops`, the first output is the condition; None if it is unknown."""
        bodies, state = list[Body](), self.state
        for number in range(trips):
            bodies.append(self.trip(number, state, self.flow.scope.constraints.fork()))
            state = bodies[-1].outputs[: len(state)]
            if stops and number < trips - 1 and _scalar(state[0]) is not True:
                return bodies if _scalar(state[0]) is False else None
        return bodies

    def run(self, trips: Dim | None, limit: Dim | None = None) -> Outcome:
        """The final state and the bodies. `trips` is None where the loop's condition decides, up to `limit`."""
        constraints, node = self.flow.scope.constraints, self.flow.node
        symbols = len(constraints.table.symbols)
        body, state, exact = self.any_trip()
        if trips is None and _scalar(state[0]) is True:
            trips = limit
        most: Any = limit if trips is None else trips
        if (trips is None or not exact or self.flow.seen) and self.can_unroll(most):
            constraints.table.forget_after(symbols)
            if bodies := self.unrolled(most, stops=trips is None):
                for trip in bodies:
                    self._learn_from(trip, surely_runs=False)
                return bodies[-1].outputs[: len(state)], tuple(bodies)
            constraints.table.forget_after(symbols)
            body, state, _ = self.any_trip()
        self._learn_from(body, surely_runs=trips is not None and constraints.at_least(trips, 1) is True)
        if len(constraints.table.symbols) > symbols:
            self.flow.view.assume(f"sizes inside {node} are the same on every trip")
        return state, (replace(body, repeats=self.flow.view.new_size(limit) if trips is None else trips),)

    def _learn_from(self, body: Body, surely_runs: bool) -> None:
        if surely_runs:
            self.flow.scope.constraints.adopt(body.scope.constraints)
        else:
            self.flow.scope.constraints.quote(body.scope.constraints, f"in the body of '{self.flow.node.name}'")


def _stacked(bodies: Sequence[Body], first: int, axes: Sequence[int]) -> list[Tensor]:
    trips, stacked = total(body.repeats for body in bodies), []
    for index, tensor in enumerate(bodies[0].outputs[first:]):
        if tensor.shape is None:
            stacked.append(tensor)
            continue
        axis = (axes[index] if axes else 0) % (len(tensor.shape) + 1)
        stacked.append(Tensor(tensor.dtype, (*tensor.shape[:axis], trips, *tensor.shape[axis:])))
    return stacked


def _loop(flow: Flow) -> Outcome:
    view = flow.view
    condition = view.input(1) if view.has_input(1) else Tensor.of("bool", True)
    state = [condition, *map(view.input, range(2, len(view.inputs)))]
    loop = _Loop(flow, state, lambda number, state: [Tensor.of("int64", number), *state])
    limit = _scalar(view.input(0)) if view.has_input(0) else None
    if limit is not None:
        limit = None if is_static([limit]) and limit >= _FOREVER else maximum(limit, 0)
    runs = flow.runs("body")
    trips = len(runs) if runs is not None else 0 if _scalar(condition) is False else None
    try:
        final, bodies = loop.run(0 if limit == 0 else trips, limit if isinstance(_scalar(condition), bool) else None)
    except SizeError:
        if 0 not in (trips, limit):
            raise
        unwalked = Scope(flow.scope.view, flow.node.subgraphs["body"], flow.scope.constraints, {})
        return state[1:], (Body(unwalked, [], repeats=0),)  # a body that never runs need not be able to
    if bodies[0].repeats == 0:
        final = state
    return [*final[1:], *_stacked(bodies, len(state), ())], bodies


def _scan(flow: Flow) -> Outcome:
    view = flow.view
    if view.opset < 9:
        raise Unknown("Scan before opset 9 is not supported; convert the model to a later opset")
    carried = len(view.inputs) - view.attr("num_scan_inputs")
    axes = view.attr("scan_input_axes", [0] * (len(view.inputs) - carried))
    slices, trips = [], view.shape(carried)[axes[0]]
    for index, axis in enumerate(axes, carried):
        shape = list(view.shape(index))
        trips = view.require_equal(trips, shape.pop(axis))
        slices.append(Tensor(view.dtype(index), tuple(shape)))
    loop = _Loop(flow, [view.input(index) for index in range(carried)], lambda _, state: [*state, *slices])
    final, bodies = loop.run(trips)
    return [*final, *_stacked(bodies, carried, view.attr("scan_output_axes", ()))], bodies


IF: OpKey = ("", "If")
RULES: dict[OpKey, Callable[[Flow], Outcome]] = {IF: _if, ("", "Loop"): _loop, ("", "Scan"): _scan}
