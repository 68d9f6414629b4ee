"""The cost report."""

from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass
from typing import Any, ClassVar

from onnxlens.algebra import dims
from onnxlens.reporting.report import Report
from onnxlens.reporting.sections import Section
from onnxlens.support.text import plural
from onnxlens_commands.cost.breakdown import CostRow
from onnxlens_commands.cost.findings import CostFindings
from onnxlens_commands.cost.sections import cost_sections


@dataclass(frozen=True, kw_only=True, repr=False)
class CostReport(CostFindings, Report):
    """What a model costs."""

    kind: ClassVar[str] = "cost"

    @property
    def title(self) -> str:
        nodes = plural(sum(self.op_counts.values()), "node")
        versions = f"opset {self.opsets['']}, IR {self.ir_version}"
        return f"{self.model}: {nodes}, {versions}{', measured' if self.measured else ''}"

    def __repr__(self) -> str:
        return f"<CostReport of {self.model}: macs={dims.formula(self.macs):.200}>"

    def sections(self) -> Sequence[Section]:
        return cost_sections(self)

    def _fields(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "ir_version": self.ir_version,
            "opsets": dict(self.opsets),
            "symbols": [
                {**asdict(s), "decided_by": None if s.decided_by is None else list(s.decided_by)} for s in self.symbols
            ],
            "sizes": dict(self.sizes),
            "reference_sizes": dict(self.reference_sizes),
            "inputs": [port._plain() for port in self.inputs],
            "outputs": [port._plain() for port in self.outputs],
            "op_counts": dict(self.op_counts),
            "totals": self._plain(),
            "reference_totals": self._shown[0] if self._breakdown.numeric else None,
            "complete": self.complete,
            "lower_bounds": list(self.lower_bounds),
            "short_data": list(self.short_data),
            "sample_notes": list(self.sample_notes),
            "measured": self.measured,
            "assumptions": list(self.assumptions),
            "basis": asdict(self._basis),
            "uncounted": list(map(asdict, self.uncounted)),
            "peak": self.peak and asdict(self.peak),
            "by": self.by,
            "breakdown": list(map(_row, self.breakdown)),
            "module_depth": self._breakdown.module_depth,
            "modules": list(map(_row, self._breakdown.rows(self._breakdown.costs, "module"))),
            "estimate": self.estimate and self.estimate._plain(*astuple(self._breakdown.ranking)),
            "plugins": list(self.plugins),
        }


def _row(row: CostRow) -> dict[str, Any]:
    return {"name": row.name, "nodes": row.nodes, **row._plain(), "lower_bounds": list(row.lower_bounds)}
