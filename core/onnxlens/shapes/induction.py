"""One walk of a loop's body that holds for every trip, with the trip's number as a symbol.

The first trip shows by how much each counter, axis and list in the state grows. If the state after trip i is
then the one guessed for trip i + 1, the guess holds for all trips.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxlens.algebra import dims, series
from onnxlens.algebra.types import Dim, Shape
from onnxlens.model.dtypes import is_float
from onnxlens.shapes.constraints import SizeConstraints
from onnxlens.shapes.flow import same_value
from onnxlens.shapes.steps import Body
from onnxlens.shapes.tensor import Tensor
from onnxlens.support.errors import NoFormula


def guessed_state(start: Tensor, after: Tensor, trip: Dim) -> Tensor:
    """A part of the state at some trip, if it goes on changing as it did in the first."""
    if start.shape is not None and after.shape is not None and len(start.shape) == len(after.shape):
        shape = tuple(_extrapolated(old, new, trip) for old, new in zip(start.shape, after.shape, strict=True))
        may_count = shape == start.shape and not is_float(start.dtype) and start.dtype != "bool"
        if start.value is None or after.value is None or not may_count:
            return Tensor(start.dtype, shape, start.value if same_value(start, after) else None)
        elements = [_extrapolated(old, new, trip) for old, new in zip(start.value.flat, after.value.flat, strict=True)]
        return Tensor.of(start.dtype, np.array(elements, dtype=object).reshape(start.value.shape))
    (old_shapes, old_length), (new_shapes, new_length) = _sequence(start), _sequence(after)
    if old_length is None or new_length is None or len(old_shapes | new_shapes) != 1:
        raise NoFormula("its state changes in rank, or is a list of unlike tensors")
    item = Tensor(after.dtype, (old_shapes | new_shapes).pop())
    return Tensor(after.dtype, repeated=(item, _extrapolated(old_length, new_length, trip)))


def same_form(a: Tensor, b: Tensor) -> bool:
    """Whether two tensors have one shape, or two sequences like items and one length."""
    return a.shape == b.shape and (a.shape is not None or (a.is_known and b.is_known and _sequence(a) == _sequence(b)))


def at_trip(tensor: Tensor, counter: str, trip: Dim) -> Tensor:
    """The tensor with a trip's number put in."""

    def put(size: Any) -> Any:
        return size if size is None or isinstance(size, int | float) else dims.substitute(size, {counter: trip})

    if tensor.repeated:
        return Tensor(tensor.dtype, repeated=(at_trip(tensor.repeated[0], counter, trip), put(tensor.repeated[1])))
    value = None if tensor.value is None else np.asarray(np.frompyfunc(put, 1, 1)(tensor.value), dtype=object)
    items = tensor.items and tuple(at_trip(item, counter, trip) for item in tensor.items)
    shape = tensor.shape and tuple(map(put, tensor.shape))
    return Tensor(tensor.dtype, shape, value, items, hidden_by=tensor.hidden_by)


def trips_until_false(first: Dim, then: Dim, counter: str, limit: Dim | None) -> Dim:
    """From the condition before the loop, and the one that the body gives on each trip."""
    before_each = dims.substitute(then, {counter: dims.symbol(counter) - 1})
    is_one_test = dims.substitute(before_each, {counter: 0}) == first
    end = series.first_zero(before_each if is_one_test else then, counter)
    ends = [] if end is None else [end if is_one_test else end + 1]
    if limit is not None:
        ends.append(limit)
    if not ends:
        raise NoFormula("the loop has no end")
    return dims.minimum(*ends) if is_one_test else dims.product((first, dims.minimum(*ends)))


def discharged(body: Body, outer: SizeConstraints) -> SizeConstraints:
    """What all trips of a counted body assume, without the counter. Raises if its costs cannot be summed."""
    counter = str(body.counter)
    needs = outer.fork()
    varying = {size for size in _sizes(body) if counter in dims.symbol_names(size)}
    listable = type(body.repeats) is int and body.repeats <= series.MAX_LISTED_TRIPS
    all_numbers = listable and all(dims.symbol_names(size) <= outer.table.counters for size in _sizes(body))
    if not all_numbers and not all(series.grows_steadily(size, counter) for size in varying):
        raise NoFormula("its sizes change from trip to trip in a way that has no formula")
    for assumption in body.scope.constraints.assumptions.values():
        slack = assumption.slack
        if counter not in dims.symbol_names(assumption.zero):
            needs.record(assumption)
        elif slack is not None and any(series.grows_steadily(sign * slack, counter) for sign in (1, -1)):
            worst = 0 if series.grows_steadily(slack, counter) else body.repeats - 1
            needs.require_at_least(dims.substitute(slack, {counter: worst}), 0, assumption.node)
        else:
            raise NoFormula("what it assumes changes from trip to trip")
    return needs


def _extrapolated(first: Any, second: Any, trip: Dim) -> Any:
    if first is None or second is None:
        return None
    return dims.total((first, dims.product((trip, second - first))))


def _sequence(tensor: Tensor) -> tuple[set[Shape | None], Dim | None]:
    """The shapes of a sequence's items, and its length."""
    if tensor.repeated:
        return {tensor.repeated[0].shape}, tensor.repeated[1]
    return {item.shape for item in tensor.items or ()}, None if tensor.items is None else len(tensor.items)


def _sizes(body: Body) -> set[Dim]:
    bodies = body.all_bodies()
    tensors = (tensor for each in bodies for tensor in each.scope.tensors.values())
    return {*(each.repeats for each in bodies), *(size for tensor in tensors for size in tensor.shape or ())}
