"""What each node costs. Totals and breakdowns are sums over this table."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

from onnxlens.algebra import dims
from onnxlens.algebra.types import Dim, Shape
from onnxlens.costs.memory import Timeline


class NodeCost(NamedTuple):
    """One node. In a loop, its costs are those of all trips, and its shapes those of the first."""

    number: int
    """The node's index in the model's view."""
    name: str
    op: str
    module: tuple[str, ...]
    position: int
    """Where in the main graph the node runs."""
    input_types: tuple[str | None, ...]
    output_types: tuple[str | None, ...]
    input_shapes: tuple[Shape | None, ...]
    output_shapes: tuple[Shape | None, ...]
    macs: Dim
    traffic: Dim
    parameters: int
    weight_bytes: int
    derived_bytes: Dim
    uncounted: str | None
    """Why its MACs are not known, if they are not."""
    unsized: bool
    """Whether its traffic leaves out something unknown."""


class NodeCosts(NamedTuple):
    """A model's nodes with their costs, and its activations. It holds plain data only."""

    rows: tuple[NodeCost, ...]
    timeline: Timeline
    unused_parameters: int
    unused_weight_bytes: int
    lower_bounds: tuple[str, ...]
    """The totals that leave out something unknown."""
    unsized: tuple[str, ...]
    """The activations of unknown size."""
    side_file_bytes: int
    """The size of the files that nodes refer to, beside external data."""

    @property
    def complete(self) -> bool:
        """Whether every node is counted or known to be free."""
        return all(row.uncounted is None for row in self.rows)

    def map(self, convert: Callable[[Dim], Dim]) -> NodeCosts:
        """The table with every size and cost converted."""
        convert = cache(convert)
        shapes = cache(lambda listed: tuple(shape and tuple(map(convert, shape)) for shape in listed))
        rows = (
            row._replace(
                input_shapes=shapes(row.input_shapes),
                output_shapes=shapes(row.output_shapes),
                macs=convert(row.macs),
                traffic=convert(row.traffic),
                derived_bytes=convert(row.derived_bytes),
            )
            for row in self.rows
        )
        return self._replace(rows=tuple(rows), timeline=self.timeline.map(convert))

    def at(self, sizes: Mapping[str, int]) -> NodeCosts:
        """The table with these sizes put into its formulas."""
        return self.map(lambda dim: dims.substitute(dim, sizes)) if sizes else self
