"""What changes with a size that is typed into the page: the sizes that were not, and the flags of commands."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnxlens.algebra import dims
from onnxlens.algebra.types import Dim
from onnxlens.shapes.conditions import conditions_of, floors_of
from onnxlens.shapes.constraints import SizeConstraints
from onnxlens.shapes.reference import USUAL_FROM_DATA
from onnxlens_commands.cost.report import CostReport
from onnxlens_commands.shell import command_line


class SizeFlag(NamedTuple):
    """A word of a command, quoted for the shell, whose numbers depend on the sizes."""

    word: str
    before: str
    sizes: Sequence[Dim]
    after: str


def following_sizes(cost: CostReport, constraints: SizeConstraints) -> dict[str, Dim]:
    """What some sizes are until they are given. Each formula uses free sizes, and those that come before it here."""
    free = [each for each in cost.symbols if each.name in cost.reference_sizes and not constraints.rewrites(each.name)]
    inputs = [symbol.name for symbol in free if symbol.origin == "input"]
    following: dict[str, Dim] = {}
    for name in inputs:
        is_relied_on = any(name in dims.symbol_names(formula) for formula in following.values())
        if not is_relied_on and (floor := _sum_to_cover(name, cost, constraints, set(inputs))) is not None:
            following[name] = floor
    known = set(inputs)
    slacks = [condition.formula for condition in conditions_of(constraints) if not condition.must_be_zero]
    slacks += [each.slack for each in constraints.assumptions.values() if each.slack is not None]
    for name in (symbol.name for symbol in free if symbol.origin == "data"):
        following[name] = _guess(name, cost, slacks, known)
        known.add(name)
    return following


def _sum_to_cover(name: str, cost: CostReport, constraints: SizeConstraints, inputs: set[str]) -> Dim | None:
    """As a mask covers the cache and the new tokens, and by default no more."""
    for floor in floors_of(constraints, name):
        is_sum = len(dims.terms(floor)) > 1 and set() < dims.symbol_names(floor) <= inputs
        if is_sum and dims.for_ranking(floor, cost.reference_sizes) == cost.reference_sizes[name]:
            return floor
    return None


def _guess(name: str, cost: CostReport, slacks: Sequence[Dim], known: set[str]) -> Dim:
    """The usual number, or as many as there is room for."""
    limits = (dims.simplify(slack + dims.symbol(name)) for slack in slacks if name in dims.symbol_names(slack))
    ceilings = [limit for limit in limits if dims.symbol_names(limit) <= known]
    reference = cost.reference_sizes[name]
    is_capped = any(dims.for_ranking(ceiling, cost.reference_sizes) == reference for ceiling in ceilings)
    usual = max(reference, USUAL_FROM_DATA) if is_capped else reference
    return dims.maximum(dims.minimum(usual, *ceilings), 0)


def size_flags(cost: CostReport) -> Iterator[SizeFlag]:
    """Every flag by which a plan may give the reference sizes."""
    names = (symbol.name for symbol in cost.symbols if symbol.origin == "input")
    flags: dict[str, Sequence[Dim]] = {f"--dim={name}=": [dims.symbol(name)] for name in names}
    for port in cost.inputs:
        if port.shape and not dims.is_static(port.shape):
            flags[f"--shape={port.name}="] = port.shape
    for start, sizes in flags.items():
        numbers = ",".join(str(dims.substitute(size, cost.reference_sizes)) for size in sizes)
        word = command_line([start + numbers])
        before, _, after = word.rpartition(numbers)
        yield SizeFlag(word, before, sizes, after)
