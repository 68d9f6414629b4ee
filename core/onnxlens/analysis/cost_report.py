"""The cost report: what it holds, as data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from onnxlens.analysis.breakdown import By, CostRow, Costs, Group, default_depth, ranked_groups, summed
from onnxlens.analysis.figures import plural
from onnxlens.analysis.ledger import Ledger
from onnxlens.reporting import Report, Section
from onnxlens.shapes import dims
from onnxlens.shapes.dims import Shape
from onnxlens.shapes.facts import Assumption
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
    _depth: int | None = field(compare=False)
    _top: int = field(compare=False)
    _ledger: Ledger = field(compare=False)
    _conditions: tuple[Assumption, ...] = field(compare=False)

    @property
    def complete(self) -> bool:
        """Whether every node is counted or known to be free."""
        return not self.uncounted

    @cached_property
    def breakdown(self) -> tuple[CostRow, ...]:
        """Ranked rows that add up to the totals."""
        return tuple(summed(self._ledger, group) for group in self._groups)

    @cached_property
    def peak(self) -> Peak | None:
        timeline, entries = self._numeric.timeline, self._numeric.entries
        if not entries:
            return None
        position = self._peak_position
        largest = sorted(timeline.live_at(position), key=lambda life: -life.size)[:_LARGEST_TENSORS]
        node = next(entry.node for entry in entries if entry.position == position)
        return Peak(node.name, timeline.live_bytes()[position], {life.name: int(life.size) for life in largest})

    @cached_property
    def _peak_position(self) -> int:
        live = self._numeric.timeline.live_bytes()
        return live.index(max(live))

    @cached_property
    def _numeric(self) -> Ledger:
        return self._ledger.at(self.reference_sizes)

    @cached_property
    def _groups(self) -> list[Group]:
        return ranked_groups(self._numeric, self.by, self._depth, self._top)

    @property
    def title(self) -> str:
        nodes = plural(sum(self.op_counts.values()), "node")
        return f"{self.model}: {nodes}, opset {self.opsets['']}{', measured' * self.measured}"

    def __repr__(self) -> str:
        return f"<CostReport of {self.model}: macs={dims.formula(self.macs):.200}>"

    def sections(self) -> Sequence[Section]:
        from onnxlens.analysis.cost_sections import cost_sections

        return cost_sections(self)

    def _fields(self) -> dict[str, Any]:
        depth = self._depth or default_depth(self._numeric)
        modules = (summed(self._ledger, group) for group in ranked_groups(self._numeric, "module", depth, 0))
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
            "module_depth": depth,
            "modules": list(map(_row, modules)),
            "plugins": list(self.plugins),
        }


def _row(row: CostRow) -> dict[str, Any]:
    return {"name": row.name, "nodes": row.nodes, **row._plain()}
