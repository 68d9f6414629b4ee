"""Testing whether a walk's formulas hold at given sizes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from onnxlens.algebra import dims
from onnxlens.algebra.types import Dim
from onnxlens.shapes.constraints import SizeConstraints
from onnxlens.shapes.walk import Inference


class Condition(NamedTuple):
    """A formula that must be zero, or that must not be negative."""

    formula: Dim
    must_be_zero: bool

    def __str__(self) -> str:
        return f"{dims.formula(self.formula)} {'==' if self.must_be_zero else '>='} 0"

    def holds(self, sizes: Mapping[str, int]) -> bool:
        """False too if it divides by zero, or depends on a size that is not given."""
        try:
            value = dims.substitute(self.formula, sizes)
        except ZeroDivisionError:
            return False
        return type(value) is int and (value == 0 if self.must_be_zero else value >= 0)


def conditions_of(constraints: SizeConstraints) -> list[Condition]:
    """All that can be tested: assumptions, that no size is negative, and the most that sizes from data can be."""
    table = constraints.table
    ceilings = (dims.simplify(most - dims.symbol(name)) for name, most in table.ceilings.items())
    sizes = (*sorted(constraints.axes, key=dims.formula), *decided_sizes(constraints).values(), *ceilings)
    zeros = (assumption.zero for assumption in constraints.assumptions.values())
    conditions = [Condition(zero, must_be_zero=True) for zero in zeros if zero != 0]
    conditions += [Condition(size, must_be_zero=False) for size in sizes if dims.may_be_negative(size)]
    return [each for each in dict.fromkeys(conditions) if dims.symbol_names(each.formula) <= table.symbols.keys()]


def decided_sizes(constraints: SizeConstraints) -> dict[str, Dim]:
    """The symbols that follow from others, such as total = past + seq."""
    names = (name for name in constraints.table.symbols if name not in constraints.table.settled)
    return {name: constraints.resolve(dims.symbol(name)) for name in names if constraints.rewrites(name)}


def floors_of(constraints: SizeConstraints, name: str) -> list[Dim]:
    """What a size is assumed to be at least, as formulas in the others."""
    slacks = (each.slack for each in constraints.assumptions.values() if each.slack is not None)
    floors = (dims.simplify(dims.difference(dims.symbol(name), slack)) for slack in slacks)
    return [floor for floor in floors if name not in dims.symbol_names(floor)]


def completed(sizes: Mapping[str, int], decided: Mapping[str, Dim]) -> dict[str, int]:
    """These sizes, and those that they decide."""
    following = {}
    for name, formula in decided.items():
        with suppress(ZeroDivisionError):
            if type(size := dims.substitute(formula, sizes)) is int:
                following[name] = size
    return {**following, **sizes}


def revealed(opened: Inference, bound: Inference) -> dict[str, int]:
    """What a walk at bound sizes shows of the symbols that nodes made in an open one."""
    numbers = dict(_sizes(bound))
    pairs = ((dims.formula(size), numbers.get(place)) for place, size in _sizes(opened) if type(size) is not int)
    symbols = opened.constraints.table.symbols
    return {name: size for name, size in pairs if type(size) is int and name in symbols}


def _sizes(inference: Inference) -> Iterator[tuple[tuple[int, ...], Dim]]:
    """Every axis and trip count, each with its place."""
    for step in inference.body.all_steps():
        if step.bodies:
            yield (step.node.index,), dims.total(body.repeats for body in step.bodies)
        for output, tensor in enumerate(step.view.outputs):
            yield from (((step.node.index, output, axis), size) for axis, size in enumerate(tensor.shape or ()))
