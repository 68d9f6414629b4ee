"""Reading an Einsum's equation, for both its shape and its cost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from onnxlens.api import Dim, NodeView, Unknown


class Equation(NamedTuple):
    operands: list[list[str]]
    """Each operand's labels. The axes under an ellipsis are labelled by their distance from its end."""
    result: list[str]
    sizes: list[dict[str, Dim]]
    """Each operand's size for each of its labels."""
    broadcast: dict[str, Dim]


def read_equation(node: NodeView) -> Equation:
    operands, result = labels_of(node.attr("equation"), [len(node.shape(i)) for i in range(len(node.inputs))])
    sizes = [dict(zip(labels, node.shape(i), strict=True)) for i, labels in enumerate(operands)]
    broadcast: dict[str, Dim] = {}
    for label, size in (item for operand in sizes for item in operand.items()):
        (broadcast[label],) = node.broadcast([broadcast.get(label, 1)], [size])
    return Equation(operands, result, sizes, broadcast)


def labels_of(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand, and of the result."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise Unknown(f"its equation has {len(terms)} operands for {len(ranks)} inputs")
    hidden = [rank - len(term.replace("...", "")) for rank, term in zip(ranks, terms, strict=True)]
    if not arrow:
        uses = Counter(filter(str.isalpha, left))
        right = "..." + "".join(sorted(label for label, count in uses.items() if count == 1))
    return list(map(_labels, terms, hidden)), _labels(right, max(hidden))


def _labels(term: str, hidden: int) -> list[str]:
    before, ellipsis, after = term.partition("...")
    return [*before, *(str(distance) for distance in range(hidden if ellipsis else 0, 0, -1)), *after]
