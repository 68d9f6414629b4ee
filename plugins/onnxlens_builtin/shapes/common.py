"""What several families of rules share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from onnxlens.api import Array, Dim, NodeView, SizeError, Tensor, Unknown, floor_div, maximum, minimum
from onnxlens_builtin.shapes.summaries import filled, uniform

Rules: TypeAlias = Mapping[str, Callable[[NodeView], Tensor | Sequence[Tensor]]]

_TYPICAL_SIZE = 64


def like_input(node: NodeView, index: int = 0) -> Tensor:
    return Tensor(node.dtype(index), node.shape(index))


def shaped(node: NodeView, shape: Sequence[Dim]) -> Tensor:
    """A tensor of the first input's type."""
    return Tensor(node.dtype(0), tuple(shape))


def rearranged(
    node: NodeView, shape: Sequence[Dim], move: Callable[[Array, Any], Any], keeps: tuple[type, ...] = ()
) -> Tensor:
    """The first input's elements in a new shape. `move` does that to known contents; some summaries stay true."""
    result = shaped(node, shape)
    source = node.input(0)
    if source.value is not None and result.is_small:
        return Tensor.of(result.dtype, move(source.value, result.shape))
    if source.value is None and source.summary is None:
        return result
    if isinstance(source.summary, keeps):
        return replace(result, summary=source.summary)
    return filled(result, uniform(source))


def contents(tensor: Tensor) -> Array:
    """A small tensor's contents, all None if nothing is known."""
    shape: Any = tensor.shape
    return np.full(shape, None) if tensor.value is None else tensor.value


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise SizeError(f"axis {axis} does not exist in a tensor of rank {rank}")
    return axis % rank


def ints_of(node: NodeView, name: str, index: int) -> list[int] | None:
    """A list that is an attribute in early opsets and an input in later ones."""
    return node.ints(index) if node.has_input(index) else node.attr(name, None)


def with_axis(shape: Sequence[Dim], axis: int, *sizes: Dim) -> tuple[Dim, ...]:
    """The shape with one axis replaced by these sizes, or removed."""
    axis = axis_in(axis, len(shape))
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def is_negative(node: NodeView, number: Dim) -> bool:
    """Where sizes decide, `-n` and `1 - n` are assumed to be, and `n - 1`, `512 - n` and `m - n` not."""
    known = node.at_least(number, 0)
    if known is not None:
        return not known
    formula: Any = floor_div(number, 1)  # which has the same sign
    falls = all(factor < 0 for term, factor in formula.as_coefficients_dict().items() if term != 1)
    negative = falls and bool(formula.subs(dict.fromkeys(formula.free_symbols, _TYPICAL_SIZE)) < 0)
    is_assumed = node.assume_at_least(-1, formula) if negative else node.assume_at_least(formula, 0)
    if not is_assumed:
        raise Unknown("a size in it may be negative or not")
    return negative


def smaller(node: NodeView, a: Dim, b: Dim) -> Dim:
    """Like `minimum`, but using all that the walk has learnt."""
    if node.at_least(a, b):
        return b
    return a if node.at_least(b, a) else minimum(a, b)


def larger(node: NodeView, a: Dim, b: Dim) -> Dim:
    if node.at_least(a, b):
        return a
    return b if node.at_least(b, a) else maximum(a, b)


def is_at_least(node: NodeView, a: Dim, b: Dim) -> Any:
    """Whether a >= b. Where the sizes decide, a formula that is 1 if so and 0 if not."""
    known = node.at_least(a, b)
    return smaller(node, larger(node, floor_div(a - b, 1) + 1, 0), 1) if known is None else known
