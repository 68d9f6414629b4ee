"""Reading an Einsum's equation, for both its shape and its cost."""

from __future__ import annotations

from collections import Counter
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
    left, arrow, right = node.attr("equation").replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(node.inputs):
        raise Unknown(f"its equation has {len(terms)} operands for {len(node.inputs)} inputs")
    hidden = [len(node.shape(i)) - len(term.replace("...", "")) for i, term in enumerate(terms)]
    operands = list(map(_labels, terms, hidden))
    sizes = [dict(zip(labels, node.shape(i), strict=True)) for i, labels in enumerate(operands)]
    broadcast: dict[str, Dim] = {}
    for label, size in (item for operand in sizes for item in operand.items()):
        (broadcast[label],) = node.broadcast([broadcast.get(label, 1)], [size])
    if not arrow:
        uses = Counter(filter(str.isalpha, left))
        right = "..." + "".join(sorted(label for label, count in uses.items() if count == 1))
    return Equation(operands, _labels(right, max(hidden)), sizes, broadcast)


def _labels(term: str, hidden: int) -> list[str]:
    before, ellipsis, after = term.partition("...")
    return [*before, *(str(distance) for distance in range(hidden if ellipsis else 0, 0, -1)), *after]
