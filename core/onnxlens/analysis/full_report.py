"""Cost, partitions and advice together, with the detail that a page needs to recompute figures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from onnxlens.analysis.advice_report import CAVEAT, AdviceReport
from onnxlens.analysis.advise import advice_for
from onnxlens.analysis.breakdown import QUANTITIES, Ranking
from onnxlens.analysis.cost import open_view, report_costs
from onnxlens.analysis.cost_report import CostReport
from onnxlens.analysis.modules import module_path
from onnxlens.analysis.partition import report_partitions
from onnxlens.analysis.partition_report import PartitionReport
from onnxlens.analysis.planning import Planner
from onnxlens.model.graph import op_label
from onnxlens.model.load import ModelSource
from onnxlens.providers.choice import Ep, choose_providers
from onnxlens.providers.scene import build_scene
from onnxlens.registry import Registry
from onnxlens.reporting import Note, Progress, Report, Section, no_progress
from onnxlens.shapes import dims as algebra
from onnxlens.shapes.binding import Samples, Sizes
from onnxlens.shapes.reference import at_reference
from onnxlens.shapes.walk import infer


@dataclass(frozen=True, kw_only=True, repr=False)
class FullReport(Report):
    kind: ClassVar[str] = "report"

    cost: CostReport
    partition: PartitionReport
    advice: tuple[AdviceReport, ...]

    @property
    def title(self) -> str:
        return self.cost.title

    def sections(self) -> Sequence[Section]:
        plans = [section for advice in self.advice for section in advice._plan()]
        remarks = dict.fromkeys(line for a in self.advice for line in a._remarks() if line not in self.partition.notes)
        notes = [Note("About the plans", [*remarks, CAVEAT])] if plans else []
        return [*self.cost.sections(), *self.partition.sections(), *plans, *notes]

    def _fields(self) -> dict[str, Any]:
        return {
            "cost": self.cost.data(),
            "partition": self.partition.data(),
            "advice": [advice.data() for advice in self.advice],
            "graph": self._graph(),
        }

    def _graph(self) -> dict[str, Any]:
        """Each node's costs and each activation's life. A quantity here is an index into `formulas`."""
        ledger, facts, formulas = self.cost._detail.ledger, self.cost._detail.facts, dict[algebra.Dim, int]()

        def index(quantity: algebra.Dim) -> int:
            return formulas.setdefault(quantity, len(formulas))

        nodes = [
            {
                "name": entry.node.name,
                "op": op_label(entry.node.op),
                "module": list(module_path(entry.node)),
                "position": entry.position,
                "counted": entry.node not in ledger.uncounted,
                "macs": index(entry.macs),
                "traffic": index(entry.traffic),
                "weight_bytes": entry.weight_bytes,
            }
            for entry in ledger.entries
        ]

        def is_open(quantity: algebra.Dim) -> bool:
            """A size from data that others decide has no field on the page."""
            return algebra.symbol_names(quantity) <= self.cost.reference_sizes.keys()

        decided = [symbol.name for symbol in self.cost.symbols if facts.rewrites(symbol.name)]
        return {
            "nodes": nodes,
            "activations": [[life.name, index(life.size), life.first, life.last] for life in ledger.timeline.lifetimes],
            "decided_sizes": {name: index(facts.resolve(algebra.symbol(name))) for name in decided},
            "conditions": [
                [text, index(assumption.zero)]
                for text, assumption in facts.assumptions.items()
                if is_open(assumption.zero)
            ],
            "axes": sorted(map(index, sorted(filter(is_open, facts.axes), key=algebra.formula))),
            "totals": {name: index(getattr(self.cost, name)) for name in QUANTITIES if name != "intensity"},
            "formulas": list(map(algebra.formula, formulas)),
        }


def report(
    model: ModelSource,
    ep: Ep | Sequence[Ep] = (),
    *,
    advice: bool = True,
    ep_options: Mapping[str, Any] | None = None,
    ort_version: str | None = None,
    optimize: bool = True,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    values: Mapping[str, Any] | None = None,
    inputs: Samples | None = None,
    progress: Progress = no_progress,
    registry: Registry | None = None,
) -> FullReport:
    """What `cost`, `partition` and `advise` say, with their arguments. As HTML it is an interactive page.

    Args:
        advice: Make a plan for each provider that leaves something. On a large model this takes most of the time.
    """
    registry, given = registry or Registry(), Sizes.of(dims, shapes, values, inputs)
    providers = choose_providers(ep, ep_options or {}, ort_version, registry)
    progress("counting", 0, 3)
    inference = infer(open_view(model, registry), given, registry)
    cost = report_costs(inference, registry, Ranking(by="module"))
    progress("partitioning", 1, 3)
    scene = build_scene(inference, at_reference(inference, given), registry, optimize=optimize)
    partition = report_partitions(inference, given, scene, providers, registry)
    needy = [provider for provider, result in zip(providers, partition.providers, strict=True) if result.rejected]
    planner = Planner(inference, given, registry, optimize, progress) if advice and needy else None
    plans = tuple(advice_for(planner, provider) for provider in needy if planner)
    return FullReport(cost=cost, partition=partition, advice=plans)
