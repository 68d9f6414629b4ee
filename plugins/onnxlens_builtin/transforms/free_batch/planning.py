"""Following the batch through a whole graph. Nothing is changed here."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from onnx import GraphProto, NodeProto

from onnxlens.api import Editor, ModelError, Unsuitable, require
from onnxlens_builtin.transforms.free_batch.facts import Facts, ModelFacts, Site
from onnxlens_builtin.transforms.free_batch.lanes import ADDED_FIRST
from onnxlens_builtin.transforms.free_batch.ops import RANDOM
from onnxlens_builtin.transforms.free_batch.places import Place, places_with
from onnxlens_builtin.transforms.free_batch.routing import Mixing, Route, Router


@dataclass
class Plan:
    """For one graph."""

    facts: Facts
    places: ChainMap[str, Place]
    """Of the values that depend on the samples. Every other value stays as it is in the original."""
    routes: dict[int, Route] = field(default_factory=dict)
    """By the position of each node that reads samples."""
    results: dict[int, Place] = field(default_factory=dict)
    """Where the graph's outputs must hold the batch, by their positions."""
    bodies: list[Plan] = field(default_factory=list)

    def found(self, position: int) -> Place | None:
        """Where an output holds the batch as the graph makes it."""
        return self.places.get(self.facts.graph.proto.output[position].name)


@contextmanager
def naming(editor: Editor, node: NodeProto) -> Iterator[None]:
    """Turn a reason into the refusal that the user sees."""
    where = f"'{editor.name_of(node)}' ({node.op_type})"
    try:
        yield
    except Mixing as reason:
        advice = "If an input has its batch elsewhere, or has none, give --axis INPUT=N or --axis INPUT=none."
        if node.op_type == "DynamicQuantizeLinear":
            advice = "It finds one scale for all of them. Free the float model, and quantize that."
        raise ModelError(f"Samples would mix at {where}: {reason}. Nothing was written. {advice}") from None
    except Unsuitable as reason:
        raise ModelError(f"The batch cannot be followed through {where}: {reason}. Nothing was written.") from None


class Planner:
    """`frozen` is the batch that the model was made for."""

    def __init__(self, model: ModelFacts, frozen: int) -> None:
        self._model = model
        self._frozen = frozen

    def main(self, axes: Mapping[str, int], states: Mapping[str, str]) -> Plan:
        """`axes` has the batch's axis in each input that holds samples. `states` has the input that an output feeds."""
        guessed = set(states.values()) - {next(iter(axes))}  # a state has many axes of 1, and any will do
        inputs = {name: Place(axis, is_sure=name not in guessed) for name, axis in axes.items()}
        plan = self._graph(self._model.main, ChainMap(inputs))
        outputs = [value.name for value in plan.facts.graph.proto.output]
        results = {name: place for name in outputs if (place := self._result(plan, name))}
        if self._frozen == 1 and next(iter(axes.values())) == 0:
            results |= _paired_rows(plan.facts, results)
        for output, name in states.items():
            if name in axes and output in results and self._frozen == 1:
                results[output] = Place(axes[name])
        plan.results = {position: results[name] for position, name in enumerate(outputs) if name in results}
        return plan

    def _result(self, plan: Plan, name: str) -> Place | None:
        """A caller must find each sample's result in one piece, and best on an axis of its own."""
        place = plan.places.get(name)
        if place is None:
            leading = (plan.facts.general.tensor(name).shape or ())[:1]
            return Place(0) if leading == (self._frozen,) else None
        shape = plan.facts.shape(name)
        if place.size_in(shape) == self._frozen or self._frozen > 1:
            return place
        fixed = plan.facts.fixed(name)
        axes = range(len(shape) - 1)  # a last axis of 1 holds a row's score
        nearby = [each for each in (*places_with(place.runs(shape), shape, 1), *map(Place, axes)) if each.axis in axes]
        return next((each for each in nearby if fixed[each.axis] == 1), Place(0))

    def _graph(self, facts: Facts, places: ChainMap[str, Place]) -> Plan:
        plan = Plan(facts, places)
        router = Router(facts, places, self._frozen)
        control_flow = {"If": self._if, "Loop": self._loop, "Scan": self._scan}
        for position, node in enumerate(facts.graph.nodes()):
            site = Site(node, facts)
            with naming(facts.graph.editor, node):
                if site.op in control_flow:
                    route = control_flow[site.op](site, plan)
                elif router.batched(site):
                    route = router.route(site)
                else:
                    require(site.op not in RANDOM, "all samples would get the same random numbers")
                    continue
                plan.routes[position] = route
                for index, place in route.outputs.items():
                    shape = facts.shape(node.output[index])
                    may_be_scalar = facts is self._model.main and site.op not in control_flow
                    require(shape or may_be_scalar, "its result has no axis that could hold the batch")
                    first = Place(0 if shape else ADDED_FIRST)
                    places[node.output[index]] = place if place.is_within(shape) else first
        return plan

    def _body(self, body: GraphProto, outer: Plan, inputs: Sequence[Place | None] = ()) -> Plan:
        own = {value.name: place for value, place in zip(body.input, inputs, strict=False) if place}
        return self._graph(self._model.of(body), outer.places.new_child(own))

    def _if(self, site: Site, outer: Plan) -> Route:
        require(site.node.input[0] not in outer.places, "each sample could take another branch")
        branches = {attribute.name: attribute.g for attribute in site.node.attribute}
        condition = site.facts.general.constant(site.node.input[0])
        if condition is not None:
            del branches["else_branch" if condition.item() else "then_branch"]
        plans = [self._body(branch, outer) for branch in branches.values()]
        outputs = {}
        for index in site.outputs:
            if place := next(filter(None, (plan.found(index) for plan in plans)), None):
                outputs[index] = place
        for plan in plans:
            plan.results = outputs
        outer.bodies += plans
        return Route({}, outputs)

    def _loop(self, site: Site, outer: Plan) -> Route:
        """Its inputs are a count, a condition and the state. Its body returns the condition, the state and slices."""
        given = [outer.places.get(name) for name in site.node.input]
        plan, state = self._settled(site, outer, given, range(2, len(given)), shift=-1)
        require(not any(given[:2]) and not plan.found(0), "each sample could take another number of trips")
        outputs = {index - 2: place for index, place in state.items()}
        for index in range(len(given) - 2, len(site.node.output)):
            if place := plan.found(index + 1):
                outputs[index] = Place(place.axis + 1, place.outer)
        return Route(state, outputs)

    def _scan(self, site: Site, outer: Plan) -> Route:
        """Its inputs are the state and what is scanned. Its body returns the state and slices."""
        require(site.opset >= 9, "it is of opset 8")
        given = [outer.places.get(name) for name in site.node.input]
        states = len(given) - site.attributes["num_scan_inputs"]
        for index in range(states, len(given)):
            scanned = _entry(site.attributes.get("scan_input_axes"), index - states) % site.rank(index)
            if place := given[index]:
                if place.axis == scanned:
                    raise Mixing("it steps along the batch")
                given[index] = Place(place.axis - (place.axis > scanned), place.outer)
        plan, state = self._settled(site, outer, given, range(states), shift=0)
        outputs = dict(state)
        for index in range(states, len(site.node.output)):
            if place := plan.found(index):
                rank = len(site.facts.shape(site.node.output[index]))
                stacked = _entry(site.attributes.get("scan_output_axes"), index - states) % rank
                outputs[index] = Place(place.axis + (place.axis >= stacked), place.outer)
        return Route(state, outputs)

    def _settled(
        self, site: Site, outer: Plan, given: Sequence[Place | None], carried: range, shift: int
    ) -> tuple[Plan, dict[int, Place]]:
        """A state that starts as a constant holds samples after one trip, so it must hold them from the start.

        Returns the body's plan, and the places of the state by the node's inputs. The body returns it `shift` later.
        """
        body = next(attribute.g for attribute in site.node.attribute if attribute.name == "body")
        inputs = list(given)
        while True:
            plan = self._body(body, outer, inputs)
            reached = [index for index in carried if not inputs[index] and plan.found(index + shift)]
            if not reached:
                break
            for index in reached:
                inputs[index] = plan.found(index + shift)
        state = {index: place for index in carried if (place := inputs[index])}
        plan.results = {index + shift: place for index, place in state.items()}
        outer.bodies.append(plan)
        return plan, state


def _paired_rows(facts: Facts, results: Mapping[str, Place]) -> dict[str, Place]:
    """Where boxes [N, 4] come sample after sample, so must scores [N, 1], or their rows would no longer pair up."""
    rows = {name: facts.shape(name)[0] for name in results if facts.shape(name)}
    stacked = {rows[name] for name, place in results.items() if place.axis == 0}
    return {name: Place(0) for name in rows if rows[name] in stacked - {1}}


def _entry(axes: Sequence[int] | None, index: int) -> int:
    return axes[index] if axes else 0
