"""The least and the greatest of indices that are computed from others, as in `row * width + column`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from itertools import product

from onnxlens.api import Dim, NodeView, Tensor, is_static
from onnxlens_builtin.shapes.arithmetic import OPERATIONS, evaluate
from onnxlens_builtin.shapes.common import larger, smaller
from onnxlens_builtin.shapes.summaries import Extremes

_INDEX_TYPES = ("int32", "int64")
_EXTREME_AT_CORNERS = ("Add", "Sub", "Mul")  # each is linear in either operand


def combined_extremes(node: NodeView, operands: Sequence[Tensor]) -> Extremes | None:
    """Of an elementwise node's result. None unless the result is sure to hold both."""
    if node.op_type not in _EXTREME_AT_CORNERS or node.dtype(0) not in _INDEX_TYPES:
        return None
    a, b = (_extremes(node, operand) for operand in operands)
    if a is None or b is None:
        return None
    if not (a.least == a.greatest or b.least == b.greatest or _all_pairs_meet(node)):
        return None
    calculated = partial(evaluate, node, OPERATIONS[node.op_type])
    corners = [calculated(node.dtype(0), *pair) for pair in _corners(node, a, b)]
    exact = [calculated("int64", *pair) for pair in _corners(node, a, b)]
    if None in corners or corners != exact:  # what wraps around is in no order
        return None
    if len(corners) == len(Extremes._fields):
        return Extremes(*corners)
    return _of_elements(node, corners)


def _corners(node: NodeView, a: Extremes, b: Extremes) -> list[tuple[Dim, Dim]]:
    """The operands of the least and of the greatest, or all four pairs where signs leave that open."""
    if node.op_type == "Sub":
        return [(a.least, b.greatest), (a.greatest, b.least)]
    if node.op_type == "Add" or (node.at_least(a.least, 0) and node.at_least(b.least, 0)):
        return [(a.least, b.least), (a.greatest, b.greatest)]
    return list(product(a, b))


def _all_pairs_meet(node: NodeView) -> bool:
    """Whether broadcasting puts each element of one operand with each of the other."""
    return all(1 in sizes for sizes in zip(reversed(node.shape(0)), reversed(node.shape(1)), strict=False))


def _extremes(node: NodeView, tensor: Tensor) -> Extremes | None:
    if tensor.value is None:
        return tensor.summary if isinstance(tensor.summary, Extremes) and None not in tensor.summary else None
    elements = tensor.value.ravel().tolist()
    return _of_elements(node, elements) if elements and None not in elements else None


def _of_elements(node: NodeView, elements: Sequence[Dim]) -> Extremes:
    if is_static(elements):
        return Extremes(min(elements), max(elements))
    return Extremes(reduce(partial(smaller, node), elements), reduce(partial(larger, node), elements))
