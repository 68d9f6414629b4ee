"""The sizes that nodes spell out: the targets of Reshape, Expand and Resize, and the ends of a Slice."""

from __future__ import annotations

from onnxlens.api import numpy_dtype
from onnxlens_builtin.transforms.free_batch.building import Builder, Size
from onnxlens_builtin.transforms.free_batch.facts import Site
from onnxlens_builtin.transforms.free_batch.lanes import TO_THE_END
from onnxlens_builtin.transforms.free_batch.moving import Mover, Value
from onnxlens_builtin.transforms.free_batch.planning import Plan
from onnxlens_builtin.transforms.free_batch.routing import Route
from onnxlens_builtin.transforms.rewriting import indices, optional_input, set_attributes

_SIZES_OF_RESIZE = 3
_ENDS_OF_SLICE = 2
_LARGEST_INT32 = 2**31 - 1


class Targets:
    """For the nodes of one graph."""

    def __init__(self, plan: Plan, build: Builder, mover: Mover, frozen: int) -> None:
        self._plan = plan
        self._facts = plan.facts
        self._build = build
        self._frozen = frozen
        self._mover = mover

    def of(self, site: Site, route: Route) -> dict[int, str]:
        """By position, new inputs for those of the node that have the frozen batch in them."""
        if site.op == "Reshape":
            return {1: self._reshape_target(site, route)}
        if site.op == "Expand":
            return {1: self._expand_target(site, route.outputs[0].axis)}
        if site.op == "Slice":
            return self._slice_ends(site, route.inputs[0].axis)
        if site.op == "AffineGrid":
            return {1: self._scaled(site.node.input[1], 0)}
        if site.op == "Resize" and optional_input(site.node, _SIZES_OF_RESIZE) and site.shape(_SIZES_OF_RESIZE) != (0,):
            axes = [axis % site.rank() for axis in site.attributes.get("axes", range(site.rank()))]
            if route.outputs[0].axis in axes:
                position = axes.index(route.outputs[0].axis)
                return {_SIZES_OF_RESIZE: self._scaled(site.node.input[_SIZES_OF_RESIZE], position)}
        return {}

    def _constant(self, name: str) -> list[int] | None:
        array = self._facts.general.constant(name)
        return None if array is None else list(map(int, array))

    def _scaled(self, vector: str, index: int) -> str:
        """A shape whose entry grows with the batch."""
        build = self._build
        (length,) = self._facts.shape(vector)
        if known := self._constant(vector):
            whole = build.product([known[index] // self._frozen, build.batch])
            return build.vector([*known[:index], whole, *known[index + 1 :]])
        if self._frozen > 1:
            vector = build.add("Div", vector, build.ones_but(length, index, self._frozen))
        return build.add("Mul", vector, build.ones_but(length, index, build.batch))

    def _reshape_target(self, site: Site, route: Route) -> str:
        axis = route.outputs[0].axis
        name = site.node.input[0]
        place = self._plan.places[name]
        target = site.node.input[1]
        written = self._facts.numbers(target)
        fixed = self._facts.fixed(site.node.output[0])
        copies = [index for index, size in enumerate(written) if size == 0 and not site.attributes.get("allowzero")]
        own_axis = route.inputs.get(0, place).axis
        is_copied = axis in copies and axis == own_axis
        is_implied = written[axis] == -1 and own_axis not in copies
        if is_copied or is_implied:
            return target
        is_constant = self._constant(target) is not None
        if None in fixed and not is_constant and not copies:
            return self._scaled(target, axis)

        def size(index: int) -> Size:
            if (known := fixed[index]) is not None:
                return known
            if index in copies:
                return self._mover.size(Value(name, name, place), index)
            if is_constant or written[index] == -1:
                return int(written[index])
            return self._build.entry(target, index)

        sizes = list(map(size, range(len(written))))
        if sizes[axis] != -1:
            sizes[axis] = self._build.quotient(sizes[axis], self._frozen)
        return self._build.target(sizes, axis)

    def _expand_target(self, site: Site, axis: int) -> str:
        """The input has the whole batch by now, and a size of 1 leaves it so."""
        target = site.node.input[1]
        (length,) = site.shape(1)
        index = axis - len(site.result) + length
        known = self._constant(target)
        if index < 0 or (known and known[index] == 1):
            return target
        if known:
            return self._build.vector([*known[:index], 1, *known[index + 1 :]])
        return self._build.with_entry(target, length, index, 1)

    def _slice_ends(self, site: Site, axis: int) -> dict[int, str]:
        """One that ends at the frozen batch must go on to the end."""
        ends = list(site.listed("ends", _ENDS_OF_SLICE))
        axes = [each % site.rank() for each in site.listed("axes", 3) or range(len(ends))]
        if axis not in axes or ends[axes.index(axis)] >= TO_THE_END:
            return {}
        ends[axes.index(axis)] = _LARGEST_INT32
        if "ends" in site.attributes:
            set_attributes(site.node, ends=ends)
            return {}
        dtype = numpy_dtype(self._facts.general.tensor(site.node.input[_ENDS_OF_SLICE]).dtype)
        return {_ENDS_OF_SLICE: self._facts.graph.add_constant("batch_ends", indices(*ends).astype(dtype))}
