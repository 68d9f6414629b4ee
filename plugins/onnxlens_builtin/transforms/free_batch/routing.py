"""Choosing the way that the batch takes through one node."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from onnxlens.api import Unsuitable, require
from onnxlens_builtin.transforms.free_batch.facts import Facts, Site
from onnxlens_builtin.transforms.free_batch.lanes import ADDED_FIRST, Lane
from onnxlens_builtin.transforms.free_batch.ops import REARRANGING, REGROUPING, SELECTING, contents_read, lanes_of
from onnxlens_builtin.transforms.free_batch.places import Place, places_with

# What it costs to bring an operand to a lane. Only their order matters.
_RESHAPE = 1
_REPEAT = 2
_TRANSPOSE = 10

_LOOKAHEAD = 8  # nodes. A wrong guess beyond them costs a Reshape or a Transpose, and is still right.


class Mixing(Unsuitable):
    """The node computes across samples."""


class Route(NamedTuple):
    """Where a node's inputs must hold the batch, and where its outputs then do, by their positions."""

    inputs: Mapping[int, Place]
    outputs: Mapping[int, Place]
    settings: Mapping[str, int] = {}


class Router:
    """For the nodes of one graph. `places` has each value so far that depends on the samples."""

    def __init__(self, facts: Facts, places: Mapping[str, Place], frozen: int) -> None:
        self._facts = facts
        self._places = places
        self._frozen = frozen

    def batched(self, site: Site) -> dict[int, Place]:
        """The inputs that hold samples."""
        names = {index: site.node.input[index] for index in contents_read(site)}
        return {index: self._places[name] for index, name in names.items() if name in self._places}

    def route(self, site: Site) -> Route:
        """The cheapest. Raises `Unsuitable` if there is none."""
        batched = self.batched(site)
        if is_to_or_from_scalar(site):
            return Route({}, {0: Place(0 if site.result else ADDED_FIRST)})
        if site.op in REGROUPING:
            require(list(batched) == [0], "its shape depends on the samples")
            if self._frozen == 1 and not self._can_regroup(site, batched[0]):  # any shape can start with it
                return Route({0: Place(0)}, {0: self._regrouped(site, Place(0))})
            return Route({}, {0: self._regrouped(site, batched[0])})
        require(site.op not in SELECTING, "its result has another length for each sample")
        lanes = lanes_of(site)
        if lanes is None:
            raise Unsuitable("it is not known to treat each sample apart")
        for index in batched if lanes else ():
            is_taken = any(index in lane.inputs for lane in lanes)
            require(is_taken, f"it takes one '{site.node.input[index]}' for all samples, and each has its own")
        usable = [lane for lane in lanes if self._may_take(site, lane, lanes)]
        routes = [route for lane in usable for route in self._routes(site, lane)]
        if not routes and self._frozen > 1:
            raise Mixing(f"it works across the batch of {self._frozen}, or indexes it by constants")
        if not routes:
            raise Mixing("it works across the batch")
        return min(routes, key=lambda route: self._cost(site, route))

    def regroupings(self, site: Site, place: Place) -> list[Place]:
        """Where a Reshape or a Flatten can leave the batch."""
        found = places_with(place.runs(site.shape()), site.result, self._frozen)
        if site.op == "Reshape":
            return found
        split = site.attributes.get("axis", 1)
        is_in_columns = place.axis >= (split + site.rank() if split < 0 else split)
        return [each for each in found if each.axis == is_in_columns]

    def _can_regroup(self, site: Site, place: Place) -> bool:
        """In the middle of an axis whose size is open, the batch could not be found again."""
        fixed = self._facts.fixed(site.node.output[0])
        found = self.regroupings(site, place)
        return any(fixed[each.axis] is not None or each.outer in (1, site.result[each.axis]) for each in found)

    def _regrouped(self, site: Site, place: Place) -> Place:
        found = self.regroupings(site, place)
        if not found:
            raise Mixing("it splits the batch over several axes")
        best = min(found, key=lambda each: self._is_blocked(site.node.output[0], each.axis, _LOOKAHEAD))
        own_axes = [each for each in found if site.result[each.axis] == self._frozen]
        return replace(best, is_sure=own_axes == [best])

    def _is_blocked(self, name: str, axis: int, depth: int) -> bool:
        """Whether the batch would soon have to leave this axis."""
        for node in self._facts.graph.consumers(name) if depth else ():
            site = Site(node, self._facts)
            try:
                lanes = lanes_of(site)
            except Unsuitable:  # it is reported when its turn comes
                continue
            wanted = {index: place.axis for index, place in self.batched(site).items()}
            wanted |= {index: axis for index in contents_read(site) if node.input[index] == name}
            if lanes is None:
                continue
            lane = next((lane for lane in lanes if wanted.items() <= lane.inputs.items()), None)
            first = site.outputs[0]
            if lane is None or self._is_blocked(node.output[first], lane.outputs[first], depth - 1):
                return True
        return False

    def _may_take(self, site: Site, lane: Lane, lanes: list[Lane]) -> bool:
        for index, place in self.batched(site).items():
            if index not in lane.inputs:
                return False
            if lane.inputs[index] == place.axis:
                continue
            if self._frozen > 1:  # the node does work on several samples at once
                return False
            has_own_lane = any(each.inputs.get(index) == place.axis for each in lanes)
            is_added = not Place(lane.outputs[site.outputs[0]]).is_within(site.result)
            if place.is_sure and site.op not in REARRANGING and (is_added or not has_own_lane):
                return False
        return True

    def _routes(self, site: Site, lane: Lane) -> Iterator[Route]:
        batched = self.batched(site)
        outers = {1: None}
        for index, place in batched.items():
            alike = places_with(place.runs(site.shape(index)), site.shape(index), self._frozen)
            outers |= {each.outer: None for each in alike if each.axis == lane.inputs[index]}
        is_sure = any(place.is_sure and place.axis == lane.inputs[index] for index, place in batched.items())
        for outer in outers:
            if self._frozen > 1 and any(place.outer != outer for place in batched.values()):
                continue
            inputs = {index: Place(axis, outer) for index, axis in lane.inputs.items() if index in site.inputs}
            is_alone = all(place.size_in(site.shape(index)) <= self._frozen for index, place in inputs.items())
            is_alone &= site.op != "Expand" or Place(lane.outputs[0]).size_in(site.result) == self._frozen
            outputs = {index: Place(lane.outputs[index], outer, is_sure and is_alone) for index in site.outputs}
            needed = {
                index: place
                for index, place in inputs.items()
                if index in batched or index not in lane.broadcasting or place.size_in(site.shape(index)) > 1
            }
            yield Route(needed, outputs, lane.settings)

    def _cost(self, site: Site, route: Route) -> int:
        batched = self.batched(site)
        size = lane_size(site, route)
        cost = 0
        for index, wanted in route.inputs.items():
            shape = site.shape(index)
            if index not in batched or wanted.size_in(shape) != size:
                cost += _REPEAT
                wanted = Place(wanted.axis)
            if index in batched and batched[index] != wanted:
                cost += _RESHAPE if batched[index].runs(shape) == wanted.runs(shape) else _TRANSPOSE
        return cost + (not route.outputs[site.outputs[0]].is_within(site.result))


def is_to_or_from_scalar(site: Site) -> bool:
    """Whether it only drops or adds the axes of a single number. The samples' numbers are then a vector."""
    reshapes = site.op in ("Reshape", "Squeeze", "Unsqueeze")
    return reshapes and not (site.shape() and site.result)


def lane_size(site: Site, route: Route) -> int:
    """The size, in the original, of the axis that holds the batch."""
    return route.outputs[site.outputs[0]].size_in(site.result)
