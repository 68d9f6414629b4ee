"""Formulas in a loop's trip number: their sum over the trips, their largest value, and when they first reach zero."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from onnxlens.algebra import dims
from onnxlens.algebra.building import factors
from onnxlens.algebra.symbolic import Maximum, Minimum
from onnxlens.algebra.types import Dim
from onnxlens.support.errors import NoFormula

MAX_LISTED_TRIPS = 100_000
"""Up to this many, a formula that is no polynomial is worked out at each trip."""


def grows_steadily(dim: Dim, counter: str) -> bool:
    """Whether a formula is a polynomial in the counter that never falls as the counter rises."""
    powers = _by_power(dim, counter)
    return powers is not None and not any(dims.may_be_negative(each) for power, each in powers.items() if power)


def summed(dim: Dim, counter: str, trips: Dim) -> Dim:
    """The sum over a counter that goes from 0 to `trips` - 1."""
    powers = _by_power(dim, counter)
    if powers is None:
        return dims.total(_at_each(dim, counter, trips))
    # A polynomial's sum is that of its forward differences at 0, each times a binomial coefficient.
    differences = [dims.substitute(dim, {counter: trip}) for trip in range(max(powers, default=0) + 1)]
    parts = []
    for order in range(1, len(differences) + 1):
        binomial = dims.floor_div(dims.product(trips - each for each in range(order)), math.factorial(order))
        parts.append(dims.product((differences[0], binomial)))
        differences = [dims.simplify(after - before) for before, after in pairwise(differences)]
    return dims.total(parts)


def largest(dim: Dim, counter: str, trips: Dim) -> Dim:
    """For a formula that grows steadily, or a number of trips that is known."""
    if type(trips) is int and 0 < trips <= MAX_LISTED_TRIPS and dims.symbol_names(dim) <= {counter}:
        return max(_at_each(dim, counter, trips))
    return dims.substitute(dim, {counter: trips - 1})


def first_zero(dim: Dim, counter: str) -> Dim | None:
    """The first count at which a formula is no longer positive. None if there is none; `NoFormula` if unsure."""
    moving = [(monomial, c) for monomial, c in dims.terms(dim).items() if counter in dims.symbol_names(monomial)]
    monomial, step = moving[0] if len(moving) == 1 else (None, 0)
    if isinstance(monomial, Minimum | Maximum):
        cases = [dims.simplify(dim + step * (argument - monomial)) for argument in monomial.args]
        if isinstance(monomial, Minimum) == (step > 0):
            ends = [end for case in cases if (end := first_zero(case, counter)) is not None]
            return dims.minimum(*ends) if ends else None
        possible = [case for case in cases if type(case) is not int or case > 0]
        if len(possible) == 1:
            return first_zero(possible[0], counter)
    elif monomial == dims.symbol(counter) and step < 0:
        return dims.maximum(dims.ceil_div(dims.substitute(dim, {counter: 0}), -step), 0)
    elif not dims.may_be_negative(dims.simplify(dim - 1)):
        return None
    raise NoFormula("the trip at which the loop ends has no formula")


def _at_each(dim: Dim, counter: str, trips: Dim) -> Iterator[Dim]:
    if type(trips) is not int or trips > MAX_LISTED_TRIPS:
        raise NoFormula("its cost changes from trip to trip in a way that has no formula")
    return (dims.substitute(dim, {counter: trip}) for trip in range(trips))


def _by_power(dim: Dim, counter: str) -> dict[int, Dim] | None:
    """The coefficient of each power of the counter. None if the counter is inside a rounding or a clamp."""
    powers = defaultdict(list)
    unknown = dims.symbol(counter)
    for monomial, coefficient in dims.terms(dim).items():
        power = dict(factors(monomial)).get(unknown, 0)
        rest = monomial / unknown**power
        if counter in dims.symbol_names(rest):
            return None
        powers[power].append(coefficient * rest)
    return {power: dims.total(parts) for power, parts in powers.items()}
