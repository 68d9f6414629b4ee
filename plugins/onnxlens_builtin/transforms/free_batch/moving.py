"""Bringing a value to the place where a node wants the batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnxlens.api import require
from onnxlens_builtin.transforms.free_batch.building import Builder, Size
from onnxlens_builtin.transforms.free_batch.facts import Facts
from onnxlens_builtin.transforms.free_batch.places import Place
from onnxlens_builtin.transforms.free_batch.routing import Mixing

_SWAP_FIRST_TWO = [1, 0, 2]


class Value(NamedTuple):
    """A value of the original, as the new model holds it."""

    original: str
    name: str
    place: Place | None
    """None if it serves all samples."""


class Mover:
    """For the values of one graph."""

    def __init__(self, build: Builder, facts: Facts, frozen: int) -> None:
        self._build = build
        self._facts = facts
        self._frozen = frozen

    def size(self, value: Value, axis: int) -> Size:
        """What an axis measures in the original."""
        fixed = self._facts.fixed(value.original)[axis]
        if fixed is not None:
            return fixed
        place = value.place
        added = max(-place.axis, 0) if place else 0
        measured = self._build.measured(value.name, axis + added)
        if place is None or place.axis != axis:
            return measured
        return self._build.product([self._build.quotient(measured, self._build.batch), self._frozen])

    def _sizes(self, value: Value, place: Place) -> list[Size]:
        """In the original, with the axes that the place adds."""
        sizes = [self.size(value, axis) for axis in range(len(self._facts.shape(value.original)))]
        return [*[1] * -place.axis, *sizes, *[1] * (place.axis + 1 - len(sizes))]

    def brought(self, value: Value, place: Place) -> str:
        """The value with the batch at this place. One that serves all samples is repeated for each."""
        if value.place is None:
            return self._repeated(value, place)
        if value.place == place:
            return value.name
        if self._frozen > 1:
            raise Mixing(f"'{value.original}' holds the samples in another order than is needed")
        require(self._facts.example.tensor(value.original).shape is not None, "it reads a sequence")
        shape = self._facts.shape(value.original)
        sizes = self._sizes(value, place)
        name = value.name
        if value.place.runs(shape) != place.runs(shape):
            if value.place.runs(shape) > 1:
                name = self._swapped(name, self._halves(value, value.place), axis=1)
            if place.runs(shape) > 1:
                name = self._swapped(name, self._halves(value, place), axis=0)
        return self._build.reshaped(name, sizes, place.position)

    def _halves(self, value: Value, place: Place) -> list[Size]:
        """How many elements of one sample lie before the place, and how many after it."""
        sizes = self._sizes(value, place)
        axis = place.position
        outer, inner = self._parts(sizes[axis], place.size_in(self._facts.shape(value.original)), place)
        return [self._build.product([*sizes[:axis], outer]), self._build.product([inner, *sizes[axis + 1 :]])]

    def _swapped(self, name: str, halves: Sequence[Size], axis: int) -> str:
        """From [before, batch, after] to [batch, before, after] or back. `axis` is where the batch is now."""
        grouped = self._build.reshaped(name, [*halves[:axis], 1, *halves[axis:]], axis)
        return self._build.add("Transpose", grouped, perm=_SWAP_FIRST_TWO)

    def _parts(self, size: Size, example: int, place: Place) -> tuple[Size, Size]:
        """The `outer` and `inner` of an axis."""
        each = self._build.quotient(size, self._frozen)
        if place.outer == 1:
            return 1, each
        if place.outer * self._frozen == example:
            return each, 1
        require(isinstance(size, int), "the batch lies in the middle of an axis whose size is open")
        return place.outer, self._build.quotient(each, place.outer)

    def stretched(self, value: Value, place: Place, size: Size, example: int) -> str:
        """A value that the original broadcasts from 1 to `size`, along the axis that holds the batch."""
        name = self.brought(value, Place(place.axis))
        sizes = self._sizes(value, place)
        axis = place.position
        outer, inner = self._parts(size, example, place)
        apart = self._build.reshaped(name, [*sizes[:axis], 1, 1, 1, *sizes[axis + 1 :]], axis + 1)
        whole = self._expanded(apart, [outer, 1, inner], after=len(sizes) - axis - 1)
        return self._build.reshaped(whole, [*sizes[:axis], size, *sizes[axis + 1 :]], axis)

    def _repeated(self, value: Value, place: Place) -> str:
        build = self._build
        shape = self._facts.shape(value.original)
        sizes = self._sizes(value, place)
        axis = place.position
        after = len(sizes) - axis - 1
        if place.size_in(shape) == 1:
            name = value.name if place.axis < len(shape) else build.regrouped(value.name, sizes)
            return self._expanded(name, [build.batch], after)
        outer, inner = self._parts(sizes[axis], shape[axis], place)
        apart = [*sizes[:axis], outer, self._frozen, inner, *sizes[axis + 1 :]]
        one = build.regrouped(value.name, apart)
        if self._frozen > 1:
            self._require_alike(value, place)
            one = build.add("Gather", one, build.vector([0]), axis=axis + 1)
        sizes[axis] = build.quotient(sizes[axis], self._frozen)
        return build.reshaped(self._expanded(one, [build.batch, 1], after), sizes, axis)

    def _require_alike(self, value: Value, place: Place) -> None:
        """Where its contents are not known, the verification decides."""
        array = self._facts.general.constant(value.original)
        if array is None:
            return
        by_sample = array.reshape(place.runs(array.shape), self._frozen, -1)
        if not np.all(by_sample == by_sample[:, :1]):
            raise Mixing(f"'{value.original}' has other contents for each of the {self._frozen} samples")

    def _expanded(self, name: str, sizes: Sequence[Size], after: int) -> str:
        require(self._facts.graph.editor.opset >= 8, "it needs an Expand, which the model's opset lacks")
        return self._build.add("Expand", name, self._build.vector([*sizes, *[1] * after]))
