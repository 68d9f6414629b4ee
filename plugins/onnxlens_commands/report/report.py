"""Cost, partitions and advice, with the detail that a page needs to recompute figures."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from onnxlens.algebra import dims as algebra
from onnxlens.algebra.types import Dim
from onnxlens.costs.table import NodeCosts
from onnxlens.reporting.quantities import TOTALS
from onnxlens.reporting.report import Report
from onnxlens.reporting.sections import Note, Section
from onnxlens.shapes.conditions import conditions_of
from onnxlens.shapes.constraints import SizeConstraints
from onnxlens_commands.advise.report import CAVEAT, AdviceReport
from onnxlens_commands.cost.findings import NodeRow
from onnxlens_commands.cost.report import CostReport
from onnxlens_commands.estimate.estimator import Part
from onnxlens_commands.lint.report import LintReport
from onnxlens_commands.partition.report import PartitionReport
from onnxlens_commands.report.following import following_sizes, size_flags


@dataclass(frozen=True, kw_only=True, repr=False)
class FullReport(Report):
    """A model's faults, cost, partitions and advice."""

    kind: ClassVar[str] = "report"

    lint: LintReport
    cost: CostReport
    partition: PartitionReport
    advice: tuple[AdviceReport, ...]
    _costs: NodeCosts = field(compare=False)
    _constraints: SizeConstraints = field(compare=False)
    _latency: tuple[Part, ...] = field(default=(), compare=False)

    @property
    def title(self) -> str:
        return self.cost.title

    @property
    def nodes(self) -> tuple[NodeRow, ...]:
        """Every node with its costs, ready for `pandas.DataFrame`."""
        return self.cost.nodes

    def sections(self) -> Sequence[Section]:
        plans = [section for advice in self.advice for section in _plan_sections(advice)]
        said = {*self.partition.notes, *(note for result in self.partition.providers for note in result.notes)}
        remarks = dict.fromkeys(line for a in self.advice for line in _remarks(a) if line not in said)
        notes = [Note("About the plans", [*remarks, CAVEAT]).keyed("plan_notes")] if plans else []
        return [*self.lint.sections(), *self.cost.sections(), *self.partition.sections(), *plans, *notes]

    def _fields(self) -> dict[str, Any]:
        return {
            "lint": self.lint.data(),
            "cost": self.cost.data(),
            "partition": self.partition.data(),
            "advice": [advice.data() for advice in self.advice],
            "graph": self._graph(),
        }

    def _graph(self) -> dict[str, Any]:
        """Each node's costs and each activation's life. A quantity here is an index into `formulas`."""
        constraints = self._constraints
        formulas = dict[Dim, int]()

        def index(quantity: Dim) -> int:
            return formulas.setdefault(quantity, len(formulas))

        nodes = [
            {
                "name": row.name,
                "op": row.op,
                "module": list(row.module),
                "position": row.position,
                "counted": row.uncounted is None,
                "sized": not row.unsized,
                "macs": index(row.macs),
                "traffic": index(row.traffic),
                "weight_bytes": row.weight_bytes,
            }
            for row in self._costs.rows
        ]

        def is_open(quantity: Dim) -> bool:
            """A size from data that others decide has no field on the page."""
            return algebra.symbol_names(quantity) <= {symbol.name for symbol in self.cost.symbols}

        has_latency = self._latency and all(is_open(amount) for part in self._latency for _, amount in part)
        decided = [symbol.name for symbol in self.cost.symbols if constraints.rewrites(symbol.name)]
        not_negative = {*constraints.axes, *(c.formula for c in conditions_of(constraints) if not c.must_be_zero)}
        return {
            "nodes": nodes,
            "activations": [
                [life.name, index(life.size), life.first, life.last] for life in self._costs.timeline.lifetimes
            ],
            "decided_sizes": {name: index(constraints.resolve(algebra.symbol(name))) for name in decided},
            "following_sizes": [[name, index(size)] for name, size in following_sizes(self.cost, constraints).items()],
            "size_flags": [
                [flag.word, flag.before, list(map(index, flag.sizes)), flag.after]
                for flag in size_flags(self.cost)
                if any(flag.word in step.command for advice in self.advice for step in advice.steps)
            ],
            "conditions": [
                [text, index(assumption.zero)]
                for text, assumption in constraints.assumptions.items()
                if is_open(assumption.zero)
            ],
            "axes": sorted(map(index, sorted(filter(is_open, not_negative), key=algebra.formula))),
            "totals": {name: index(getattr(self.cost, name)) for name in TOTALS if name != "intensity"},
            "latency": [[[seconds, index(amount)] for seconds, amount in part] for part in self._latency]
            if has_latency
            else None,
            "formulas": list(map(algebra.formula, formulas)),
        }


def _remarks(advice: AdviceReport) -> Iterable[str]:
    return advice._remarks() if advice._is_worth_following or not advice.steps else advice.notes


def _plan_sections(advice: AdviceReport) -> list[Section]:
    """A plan that leads nowhere has no commands to copy."""
    if advice._is_worth_following:
        return list(advice._plan())
    blockers = [section for section in advice._plan() if section.key == "blockers"]
    return [Note(f"Plan for {advice.provider}", [advice.conclusion]).keyed("plan"), *blockers]
