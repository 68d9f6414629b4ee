"""Shapes through Loop, Scan, and the ops whose rules say that they run a subgraph.

A loop is walked in the first of these ways that is exact: as a run showed it, once for all trips with the state
unchanging, trip by trip, or once with the trip's number as a symbol. Failing those, what changes is not known.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnxlens.algebra import dims
from onnxlens.algebra.types import Dim
from onnxlens.shapes.constraints import Assumption, SizeConstraints
from onnxlens.shapes.flow import Flow, Outcome, same_value, scalar
from onnxlens.shapes.scope import Scope
from onnxlens.shapes.steps import Body, Trace
from onnxlens.shapes.tensor import Tensor
from onnxlens.support.errors import NoFormula, SizeError, Unknown

MAX_UNROLLED_NODES = 50_000  # in all loops together. Beyond it, the nodes that change from trip to trip are uncounted.
_FOREVER = 2**31 - 1  # the trip count that exporters give a while loop


class _Trips(NamedTuple):
    state: Sequence[Tensor]
    """After the last trip."""
    bodies: tuple[Body, ...]


class _Loop(NamedTuple):
    """What Loop and Scan share. The state starts with the condition, which for a Scan is always true."""

    flow: Flow
    state: Sequence[Tensor]
    limit: Dim | None
    """The most trips, or None for no limit."""
    limit_is_data: bool
    inputs: Callable[[Dim | None, Sequence[Tensor]], Sequence[Tensor]]
    """The body's inputs, from the trip's number and the state."""
    next_state: Callable[[Body], Sequence[Tensor]]

    def run(self) -> _Trips:
        runs = self.flow.runs("body")
        table = self.flow.constraints.table
        if runs == [] or self.limit == 0 or scalar(self.state[0]) == 0:
            return self._never()
        if runs:
            return self._as_run(runs)
        symbols = len(table.symbols)
        body, state, exact = self._any_trip()
        if exact and scalar(state[0]) == 1 and self.limit is not None:
            return self._repeated(body, state, self.limit)
        for attempt in () if self.limit_is_data else (self._unrolled, self._counted):
            table.forget_after(symbols)
            if trips := attempt():
                return trips
        table.forget_after(symbols)
        body, state, _ = self._any_trip()
        if len(table.symbols) > symbols:
            text = f"sizes inside {self.flow.node} are the same on every trip"
            self.flow.constraints.record(Assumption(text, self.flow.node.name))
        if scalar(state[0]) == 1 and self.limit is not None:
            return self._repeated(body, state, self.limit)
        return self._repeated(body, state, self.flow.view.new_size(self.limit))

    def _trip(self, number: Dim | None, state: Sequence[Tensor], trace: Trace | None = None) -> Body:
        return self.flow.walk("body", self.inputs(number, state), self.flow.constraints.fork(), trace)

    def _never(self) -> _Trips:
        """A body that never runs need not be able to."""
        try:
            body = self._trip(None, self.state)
        except SizeError:
            body = Body(Scope(self.flow.scope.view, self.flow.node.subgraphs["body"], self.flow.constraints, {}), [])
        return _Trips(self.state, (body._replace(repeats=0),))

    def _repeated(self, body: Body, state: Sequence[Tensor], trips: Dim) -> _Trips:
        _learn(self.flow, body.scope.constraints, trips)
        return _Trips(state, (body._replace(repeats=trips),))

    def _any_trip(self) -> tuple[Body, Sequence[Tensor], bool]:
        """A walk that stands for every trip, the state that it starts from, and whether that is exact."""
        table = self.flow.constraints.table
        varying = self.flow.walker.varying_state[self.flow.node.index]
        # Contents that changed on an earlier visit are not tried again, or nested loops would double at each level.
        state = [_without_contents(tensor) if at in varying else tensor for at, tensor in enumerate(self.state)]
        symbols = len(table.symbols)
        while True:
            table.forget_after(symbols)
            body = self._trip(None, state)
            widened = [self._widened(*pair) for pair in zip(state, self.next_state(body), strict=True)]
            if all(new is old for new, old in zip(widened, state, strict=True)):
                known = all(tensor.is_known for tensor in (*state, *body.scope.tensors.values()))
                chosen = any(step.is_a_choice for step in body.all_steps())
                return body, state, known and not chosen and len(table.symbols) == symbols
            varying.update(at for at, tensor in enumerate(widened) if tensor is not state[at])
            state = widened

    def _widened(self, before: Tensor, after: Tensor) -> Tensor:
        if not before.is_known:
            return before
        if before.shape is None or tuple(map(self.flow.constraints.resolve, before.shape)) != after.shape:
            return Tensor(before.dtype, hidden_by=f"{self.flow.node}, whose state changes shape each trip")
        unchanged = before.summary is None and (before.value is None or same_value(before, after))
        return before if unchanged else _without_contents(before)

    def _most_unrolled(self) -> int:
        nodes = len(self.flow.node.subgraphs["body"].all_nodes()) + 1
        return min(MAX_UNROLLED_NODES, self.flow.walker.nodes_left // 2) // nodes

    def _unrolled(self) -> _Trips | None:
        """Each trip by itself, while the condition is known."""
        most = self._most_unrolled()
        if self.limit is not None and (type(self.limit) is not int or self.limit > most):
            return None
        bodies = list[Body]()
        state = self.state
        while len(bodies) != self.limit and scalar(state[0]) != 0:
            if scalar(state[0]) != 1 or len(bodies) == most:
                return None
            bodies.append(self._trip(len(bodies), state))
            state = self.next_state(bodies[-1])
        return self._listed(state, bodies)

    def _as_run(self, runs: Sequence[Trace]) -> _Trips:
        """Trip by trip. If there are too many, those that went alike are walked once."""
        each_by_itself = len(runs) <= self._most_unrolled()
        bodies = dict[object, Body]()
        times = Counter[object]()
        state = self.state
        for number, trace in enumerate(runs):
            kind = number if each_by_itself else (repr(trace), *(tensor.size_in_bytes for tensor in state))
            if kind not in bodies:
                known = state if each_by_itself else list(map(_without_contents, state))
                bodies[kind] = self._trip(number if each_by_itself else None, known, trace)
            times[kind] += 1
            state = self.next_state(bodies[kind])
        return self._listed(state, [body._replace(repeats=times[kind]) for kind, body in bodies.items()])

    def _listed(self, state: Sequence[Tensor], bodies: Sequence[Body]) -> _Trips:
        for body in bodies:
            self.flow.constraints.quote(body.scope.constraints, f"in the body of '{self.flow.node.name}'")
        return _Trips(state, tuple(bodies))

    def _counted(self) -> _Trips | None:
        """By induction on the trip's number."""
        from onnxlens.shapes import induction

        first = scalar(self.state[0])
        table = self.flow.constraints.table
        try:
            if first is None:
                raise NoFormula("data decides whether the loop starts")
            symbols = len(table.symbols)
            counter = table.counter()
            body, state = self._general_trip(counter)
            then = scalar(self.next_state(body)[0])
            if then is None or len(table.symbols) > symbols:
                raise NoFormula("data decides when the loop ends, or a size in it")
            trips = induction.trips_until_false(first, then, counter, self.limit)
            body = body._replace(repeats=self.flow.constraints.resolve(trips), counter=counter)
            _learn(self.flow, induction.discharged(body, self.flow.constraints), trips)
        except (NoFormula, SizeError):
            return None
        return _Trips([induction.at_trip(tensor, counter, trips) for tensor in state], (body,))

    def _general_trip(self, counter: str) -> tuple[Body, list[Tensor]]:
        from onnxlens.shapes import induction

        trip = dims.symbol(counter)
        running = Tensor.of("bool", np.full(self.state[0].shape or (), True))
        start = [running, *self.state[1:]]
        pairs = zip(start[1:], self.next_state(self._trip(0, start))[1:], strict=True)
        state = [induction.guessed_state(*pair, trip) for pair in pairs]
        while True:
            body = self._trip(trip, [running, *state])
            guessed = [induction.at_trip(tensor, counter, trip + 1) for tensor in state]
            found = self.next_state(body)[1:]
            if not all(map(induction.same_form, guessed, found)):
                raise NoFormula("its state does not grow evenly")
            wrong = [
                at for at, each in enumerate(guessed) if each.value is not None and not same_value(each, found[at])
            ]
            if not wrong:
                return body, [Tensor("bool", running.shape), *state]
            state = [_without_contents(tensor) if at in wrong else tensor for at, tensor in enumerate(state)]


def _without_contents(tensor: Tensor) -> Tensor:
    return replace(tensor, value=None, summary=None, weight=None)


def _learn(flow: Flow, needs: SizeConstraints, trips: Dim) -> None:
    if flow.constraints.at_least(trips, 1):
        flow.constraints.adopt(needs)
    else:
        flow.constraints.quote(needs, f"in the body of '{flow.node.name}'", trips)


def _stacked(bodies: Sequence[Body], first: int, axes: Sequence[int]) -> list[Tensor]:
    trips = dims.total(body.repeats for body in bodies)
    stacked = []
    for index, name in enumerate(bodies[0].scope.graph.outputs[first:]):
        tensor = bodies[0].scope.tensors.get(name, Tensor())
        if tensor.shape is None or any(bodies[0].counter in dims.symbol_names(size) for size in tensor.shape):
            stacked.append(Tensor(tensor.dtype, hidden_by=tensor.hidden_by))
            continue
        axis = (axes[index] if axes else 0) % (len(tensor.shape) + 1)
        stacked.append(Tensor(tensor.dtype, (*tensor.shape[:axis], trips, *tensor.shape[axis:])))
    return stacked


def loop(flow: Flow) -> Outcome:
    """A Loop ends at its limit, or when its condition is false."""
    view = flow.view
    condition = view.input(1) if view.has_input(1) else Tensor.of("bool", True)
    state = [condition, *map(view.input, range(2, len(view.inputs)))]
    given = view.elements(0)[0] if view.has_input(0) and view.input(0).is_known else None
    is_endless = given is None or (type(given) is int and given >= _FOREVER)
    limit = None if is_endless else dims.maximum(given, 0)
    trips = _Loop(
        flow,
        state,
        limit,
        limit_is_data=view.has_input(0) and given is None,
        inputs=lambda number, state: [Tensor.of("int64", number), *state],
        next_state=lambda body: body.outputs[: len(state)],
    ).run()
    return [*trips.state[1:], *_stacked(trips.bodies, len(state), ())], trips.bodies


def scan(flow: Flow) -> Outcome:
    """A Scan has one trip for each slice of its scanned inputs."""
    view = flow.view
    always = Tensor.of("bool", True)
    if view.opset < 9:
        raise Unknown("Scan before opset 9 is not supported; convert the model to a later opset")
    carried = len(view.inputs) - view.attr("num_scan_inputs")
    axes = view.attr("scan_input_axes", [0] * (len(view.inputs) - carried))
    slices = []
    length = view.shape(carried)[axes[0]]
    for index, axis in enumerate(axes, carried):
        shape = list(view.shape(index))
        length = view.require_equal(length, shape.pop(axis))
        slices.append(Tensor(view.dtype(index), tuple(shape)))
    trips = _Loop(
        flow,
        [always, *map(view.input, range(carried))],
        length,
        limit_is_data=False,
        inputs=lambda _, state: [*state[1:], *slices],
        next_state=lambda body: [always, *body.outputs[:carried]],
    ).run()
    return [*trips.state[1:], *_stacked(trips.bodies, carried, view.attr("scan_output_axes", ()))], trips.bodies


class SubgraphRuns:
    """What `NodeView.run_subgraph` does, and the bodies that it has walked."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self.bodies: list[Body] = []

    def __call__(self, name: str, inputs: Callable[[Dim], Sequence[Tensor]], times: Dim) -> dict[str, Tensor]:
        from onnxlens.shapes import induction

        flow, graph = self._flow, self._flow.node.subgraphs[name]
        if (runs := flow.runs(name)) and type(times) is not int:
            earlier = sum(body.repeats for body in self.bodies if body.scope.graph is graph)
            times = flow.view.require_equal(times, len(runs) - earlier)
        counter = flow.constraints.table.counter()
        body = flow.walk(name, inputs(0 if times == 1 else dims.symbol(counter)), flow.constraints.fork(), None)
        body = body._replace(repeats=times, counter=counter)
        self.bodies.append(body)
        _learn(flow, induction.discharged(body, flow.constraints), times)
        last = (induction.at_trip(tensor, counter, times - 1) for tensor in body.outputs)
        return dict(zip(graph.outputs, last, strict=True))
