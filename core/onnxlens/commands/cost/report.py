"""The cost report: what it holds, as data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from onnxlens.algebra import dims
from onnxlens.algebra.types import Shape
from onnxlens.costs.breakdown import By, CostDetail, CostRow, Costs, summed
from onnxlens.reporting.report import Report, Section
from onnxlens.shapes.symbols import Symbol
from onnxlens.support.text import plural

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
class CostReport(Costs, Report):
    """What a model costs."""

    kind: ClassVar[str] = "cost"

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
    _detail: CostDetail = field(compare=False)

    @property
    def complete(self) -> bool:
        """Whether every node is counted or known to be free."""
        return not self.uncounted

    @cached_property
    def breakdown(self) -> tuple[CostRow, ...]:
        """Ranked rows that add up to the totals."""
        return tuple(summed(self._detail.ledger, group) for group in self._detail.groups)

    @cached_property
    def peak(self) -> Peak | None:
        numeric, position = self._detail.numeric, self._detail.peak_position
        node = next((entry.node for entry in numeric.entries if entry.position == position), None)
        live = sorted((life for life in numeric.timeline.live_at(position) if life.size), key=lambda life: -life.size)
        largest = {life.name: int(life.size) for life in live[:_LARGEST_TENSORS]}
        return Peak(node.name, numeric.timeline.live_bytes()[position], largest) if node else None

    @property
    def title(self) -> str:
        nodes = plural(sum(self.op_counts.values()), "node")
        return f"{self.model}: {nodes}, opset {self.opsets['']}{', measured' * self.measured}"

    def __repr__(self) -> str:
        return f"<CostReport of {self.model}: macs={dims.formula(self.macs):.200}>"

    def sections(self) -> Sequence[Section]:
        from onnxlens.commands.cost.sections import cost_sections

        return cost_sections(self)

    def _fields(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "opsets": dict(self.opsets),
            "symbols": list(map(asdict, self.symbols)),
            "sizes": dict(self.sizes),
            "reference_sizes": dict(self.reference_sizes),
            "inputs": [port._plain() for port in self.inputs],
            "outputs": [port._plain() for port in self.outputs],
            "op_counts": dict(self.op_counts),
            "totals": self._plain(),
            "complete": self.complete,
            "lower_bounds": list(self.lower_bounds),
            "measured": self.measured,
            "assumptions": list(self.assumptions),
            "uncounted": list(map(asdict, self.uncounted)),
            "peak": self.peak and asdict(self.peak),
            "by": self.by,
            "breakdown": list(map(_row, self.breakdown)),
            "module_depth": self._detail.module_depth,
            "modules": list(map(_row, self._detail.modules(self._detail.module_depth))),
            "plugins": list(self.plugins),
        }


def _row(row: CostRow) -> dict[str, Any]:
    return {"name": row.name, "nodes": row.nodes, **row._plain()}
