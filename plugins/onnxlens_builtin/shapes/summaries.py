"""What rules tell each other, in `Tensor.summary`, of integer contents that are too large or too open to follow."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from onnxlens.api import Dim, NodeView, Tensor


class Extremes(NamedTuple):
    """The least and the greatest element. Unless the tensor is empty, it holds both."""

    least: Any
    greatest: Any


@dataclass(eq=False)
class Routing:
    """Indices that each choose one of some experts, so that the numbers of times that each is chosen add up."""

    experts: int
    choices: Dim
    counts: dict[int, Dim] = field(default_factory=dict)

    def count(self, node: NodeView, expert: int) -> Dim:
        """How often one expert is chosen. The last to be asked for has whatever the others left."""
        if expert not in self.counts:
            left = self.choices - sum(self.counts.values())
            self.counts[expert] = left if len(self.counts) == self.experts - 1 else node.new_size(left)
        return self.counts[expert]


class OneHot(NamedTuple):
    """A routing's indices as masks, with the experts along an axis."""

    routing: Routing
    axis: int


class Mask(NamedTuple):
    """Where a routing's indices choose one expert."""

    routing: Routing
    expert: int


def uniform(tensor: Tensor) -> Any:
    """The element that fills a tensor, if one does."""
    if tensor.value is not None:
        elements = set(tensor.value.flat)
        return elements.pop() if len(elements) == 1 else None
    summary = tensor.summary
    return summary.least if isinstance(summary, Extremes) and summary.least == summary.greatest else None


def filled(tensor: Tensor, element: Any) -> Tensor:
    """The tensor with this element everywhere. None says nothing."""
    if element is None:
        return tensor
    shape: Any = tensor.shape
    if tensor.is_small and min(shape, default=0) >= 0:
        return Tensor.of(tensor.dtype, np.full(shape, element, dtype=object))
    return replace(tensor, summary=Extremes(element, element))


def mask_of(node: NodeView) -> OneHot | Mask | None:
    """What an Equal makes of a routing's indices and one expert's number, or all experts' numbers."""
    for indices, other in node.inputs, node.inputs[::-1]:
        if not (indices and other and isinstance(routing := indices.summary, Routing)):
            continue
        shape, others = indices.shape or (), other.shape or ()
        if other.value is not None and other.value.size == 1 and other.value.item() in range(routing.experts):
            return Mask(routing, other.value.item())
        counts_up = other.summary == (0, routing.experts - 1) or (
            other.value is not None and other.value.ravel().tolist() == list(range(routing.experts))
        )
        if counts_up and shape[-1:] == (1,) and others[-1:] == (routing.experts,) and set(others[:-1]) <= {1}:
            return OneHot(routing, max(len(shape), len(others)) - 1)
    return None
