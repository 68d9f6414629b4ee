"""The inputs' open axes, and what follows from a node."""

from __future__ import annotations

import re
from typing import NamedTuple

from onnxlens.api import Dim, NodeView, ReadOnlyModel, formula

EXTENT = re.compile(r"seq|len|time|token|frame|sample|height|width|point|node|edge", re.IGNORECASE)


class Axis(NamedTuple):
    """Where an open size first appears."""

    input: str
    position: int
    size: Dim

    @property
    def label(self) -> str:
        """An axis with no name is named after its input, which says nothing of it."""
        return formula(self.size).removeprefix(f"{self.input}_")

    @property
    def is_batch(self) -> bool:
        """By its name, or else by its place."""
        return "batch" in self.label.lower() or (self.position == 0 and not EXTENT.search(self.label))


def open_axes(model: ReadOnlyModel) -> dict[str, Axis]:
    """By the name of each open size."""
    axes: dict[str, Axis] = {}
    for name, tensor in model.inputs.items():
        for position, size in enumerate(tensor.shape or ()):
            if type(size) is not int:
                axes.setdefault(formula(size), Axis(name, position, size))
    return axes


def reached_from(model: ReadOnlyModel, start: NodeView) -> set[str]:
    """The values that are computed from a node's outputs, and not only from their shapes."""
    reached = set[str]()
    pending = list(start.output_names)
    while pending:
        if (name := pending.pop()) and name not in reached:
            reached.add(name)
            readers = (node for node in model.consumers(name) if node.op_type not in ("Range", "Shape", "Size"))
            pending += [output for node in readers for output in node.output_names]
    return reached
