"""What a cost report holds. Its sections and its JSON are drawn from this."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from onnxlens.algebra import dims
from onnxlens.algebra.types import Dim, Shape
from onnxlens.costs.table import NodeCost
from onnxlens.reporting.quantities import TOTALS
from onnxlens.shapes.constraints import Assumption
from onnxlens.shapes.symbols import Symbol
from onnxlens_commands.cost.basis import Basis
from onnxlens_commands.cost.breakdown import Breakdown, By, CostRow, Costs

if TYPE_CHECKING:
    from onnxlens_commands.estimate.findings import Estimate

_LARGEST_TENSORS = 5


@dataclass(frozen=True)
class Port:
    """An input or an output of the model."""

    name: str
    dtype: str | None
    shape: Shape | None
    is_tensor: bool = True
    """If not, `dtype` is the whole type, such as "seq(map(int64, float32))"."""

    def _plain(self) -> dict[str, Any]:
        shape = None if self.shape is None else list(map(dims.plain, self.shape))
        return {"name": self.name, "dtype": self.dtype, "shape": shape}


@dataclass(frozen=True)
class Uncounted:
    """A node whose MACs are missing from the total."""

    node: str
    op: str
    reason: str


class NodeRow(NamedTuple):
    """One node that runs. Sizes and costs are formulas where sizes are open, and None where they are unknown."""

    name: str
    op: str
    module: str
    input_types: tuple[str | None, ...]
    output_types: tuple[str | None, ...]
    input_shapes: tuple[Shape | None, ...]
    output_shapes: tuple[Shape | None, ...]
    macs: Dim | None
    parameters: int
    weight_bytes: int
    """Of the weights that it is the first to read."""
    memory_traffic_bytes: Dim | None
    uncounted: str | None
    """Why its MACs are unknown."""

    @classmethod
    def _of(cls, cost: NodeCost) -> NodeRow:
        known: dict[str, Any] = {name: getattr(cost, name) for name in cls._fields if name in cost._fields}
        known["module"] = "/".join(cost.module)
        known["macs"] = cost.macs if cost.uncounted is None else None
        return cls(**known, memory_traffic_bytes=None if cost.unsized else cost.traffic)


@dataclass(frozen=True)
class Peak:
    """Where most activations are live, at the report's reference sizes."""

    node: str
    bytes: int
    tensors: Mapping[str, int]
    """The largest values live there, and their bytes."""


@dataclass(frozen=True, kw_only=True, init=False, repr=False, eq=False)  # `CostReport` gets the methods
class CostFindings(Costs):
    """The fields of a cost report."""

    model: str
    model_bytes: int
    ir_version: int
    opsets: Mapping[str, int]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    op_counts: Mapping[str, int]
    symbols: tuple[Symbol, ...]
    """The sizes that are still open."""
    sizes: Mapping[str, int]
    """The sizes that were bound or measured."""
    reference_sizes: Mapping[str, int]
    """What the open sizes are taken to be where figures are shown as numbers. Empty if none were found that run."""
    assumptions: tuple[str, ...]
    uncounted: tuple[Uncounted, ...]
    lower_bounds: tuple[str, ...]
    """The quantities that leave out something unknown."""
    short_data: tuple[str, ...] = ()
    """A sentence for each data file that holds less than the model needs."""
    sample_notes: tuple[str, ...] = ()
    measured: bool
    plugins: tuple[str, ...]
    """The plugins, other than built-ins, that shaped this report."""
    by: By
    estimate: Estimate | None = None
    """With a device file, the latency at the reference sizes."""
    _breakdown: Breakdown = field(compare=False)
    _assumptions: tuple[Assumption, ...] = field(compare=False)
    _basis: Basis = field(compare=False)
    _settings: tuple[str, ...] = field(compare=False)
    """The small inputs whose contents would settle a size or a branch."""

    @property
    def complete(self) -> bool:
        """Whether every node is counted or known to be free."""
        return not self.uncounted

    @cached_property
    def breakdown(self) -> tuple[CostRow, ...]:
        """Ranked rows that add up to the totals."""
        return tuple(self._breakdown.rows(self._breakdown.costs, self.by, self._breakdown.ranking.top))

    @cached_property
    def nodes(self) -> tuple[NodeRow, ...]:
        """Every node in running order, ready for `pandas.DataFrame`."""
        return tuple(map(NodeRow._of, self._breakdown.costs.rows))

    @cached_property
    def _shown(self) -> tuple[dict[str, Dim | float], set[str]]:
        """The totals at the reference sizes, or failing that as formulas, and which are lower bounds."""
        row = self._breakdown.total(self._breakdown.shown)
        totals = {name: getattr(self if name == "model_bytes" else row, name) for name in TOTALS}
        return totals, {*self._breakdown.shown.lower_bounds, *row.lower_bounds}

    @cached_property
    def peak(self) -> Peak | None:
        """Where most activations are live. None without nodes, or without reference sizes."""
        numeric = self._breakdown.numeric
        if numeric is None:
            return None
        position = self._breakdown.peak_position
        node = next((row for row in numeric.rows if row.position == position), None)
        live = sorted((life for life in numeric.timeline.live_at(position) if life.size), key=lambda life: -life.size)
        largest = {life.name: int(life.size) for life in live[:_LARGEST_TENSORS]}
        return Peak(node.name, numeric.timeline.live_bytes[position], largest) if node else None
