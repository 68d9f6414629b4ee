"""What a cost report holds. Its sections and its JSON are drawn from this."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from onnxlens.algebra import dims
from onnxlens.algebra.types import Shape
from onnxlens.commands.cost.breakdown import Breakdown, By, CostRow, Costs, summed
from onnxlens.shapes.constraints import Assumption
from onnxlens.shapes.symbols import Symbol

_LARGEST_TENSORS = 5


@dataclass(frozen=True)
class Port:
    """An input or an output of the model."""

    name: str
    dtype: str | None
    shape: Shape | None

    def _plain(self) -> dict[str, Any]:
        shape = None if self.shape is None else list(map(dims.plain, self.shape))
        return {"name": self.name, "dtype": self.dtype, "shape": shape}


@dataclass(frozen=True)
class Uncounted:
    """A node whose MACs are missing from the total."""

    node: str
    op: str
    reason: str


@dataclass(frozen=True)
class Peak:
    """Where most activations are live, at the report's reference sizes."""

    node: str
    bytes: int
    tensors: Mapping[str, int]
    """The largest values live there, and their bytes."""


@dataclass(frozen=True, kw_only=True, repr=False)
class CostFindings(Costs):
    """The fields of a cost report."""

    model: str
    model_bytes: int
    opsets: Mapping[str, int]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    op_counts: Mapping[str, int]
    symbols: tuple[Symbol, ...]
    """The sizes that are still open."""
    sizes: Mapping[str, int]
    """The sizes that were bound or measured."""
    reference_sizes: Mapping[str, int]
    """What the open sizes are taken to be where rows are ranked and formulas shown as numbers."""
    assumptions: tuple[str, ...]
    uncounted: tuple[Uncounted, ...]
    lower_bounds: tuple[str, ...]
    """The quantities that leave out something unknown."""
    measured: bool
    plugins: tuple[str, ...]
    """The plugins, other than built-ins, that shaped this report."""
    by: By
    _breakdown: Breakdown = field(compare=False)
    _assumptions: tuple[Assumption, ...] = field(compare=False)

    @property
    def complete(self) -> bool:
        """Whether every node is counted or known to be free."""
        return not self.uncounted

    @cached_property
    def breakdown(self) -> tuple[CostRow, ...]:
        """Ranked rows that add up to the totals."""
        return tuple(summed(self._breakdown.costs, part) for part in self._breakdown.parts)

    @cached_property
    def peak(self) -> Peak | None:
        """Where most activations are live. None for a model without nodes."""
        numeric, position = self._breakdown.numeric, self._breakdown.peak_position
        node = next((row for row in numeric.rows if row.position == position), None)
        live = sorted((life for life in numeric.timeline.live_at(position) if life.size), key=lambda life: -life.size)
        largest = {life.name: int(life.size) for life in live[:_LARGEST_TENSORS]}
        return Peak(node.name, numeric.timeline.live_bytes()[position], largest) if node else None
