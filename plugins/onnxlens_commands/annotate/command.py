"""Writing costs into a model's metadata_props, where viewers such as Netron show them."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from onnx import GraphProto

from onnxlens.algebra import dims as algebra
from onnxlens.algebra.types import Dim
from onnxlens.given import Given, SampleArguments, takes
from onnxlens.model.graph import Weight
from onnxlens.model.load import ModelSource, load
from onnxlens.model.protos import subgraphs
from onnxlens.model.save import check_target, copy_of, save
from onnxlens.reporting.figures import sizes_text
from onnxlens.shapes.binding import Sizes
from onnxlens.shapes.declare import KnownShapes
from onnxlens.sized_model import SizedModel
from onnxlens_commands.annotate.report import AnnotateReport
from onnxlens_commands.cost.command import report_costs
from onnxlens_commands.cost.report import CostReport


@takes(SampleArguments)
def annotate(
    model: ModelSource,
    output: str | os.PathLike[str],
    *,
    prefix: str = "onnxlens.",
    external_data: bool = False,
    **arguments: Unpack[SampleArguments],
) -> AnnotateReport:
    """Save a copy with costs on its nodes, graphs and values, and with inferred shapes.

    Sizes are as for `cost`. They turn the costs into numbers, but the copy accepts all that the model did.
    """
    source = load(model)
    check_target(Path(output), source)
    copy = copy_of(source)
    sized = Given.of(arguments).open(copy)
    cost = report_costs(sized)
    KnownShapes(sized.at(Sizes(may_assume=False)).inference).declare()
    writer = _Writer(prefix, sized)
    writer.graph(copy.proto.graph)
    writer.model(copy.proto, cost)
    if copy.proto != source.proto:  # otherwise the size would grow by the annotations that are there already
        writer.put(copy.proto, model_size=str(cost.model_bytes))
    save(copy, Path(output), source, external_data=external_data)
    return AnnotateReport(cost=cost, output=os.fspath(output), prefix=prefix)


@dataclass(frozen=True)
class _Work:
    macs: Dim = 0
    traffic: Dim = 0
    all_macs: bool = True
    all_traffic: bool = True

    @classmethod
    def sum(cls, parts: Sequence[_Work]) -> _Work:
        macs = algebra.total(p.macs for p in parts)
        traffic = algebra.total(p.traffic for p in parts)
        return cls(macs, traffic, all(p.all_macs for p in parts), all(p.all_traffic for p in parts))

    def texts(self) -> dict[str, str | None]:
        macs, flops = (_text(algebra.product((factor, self.macs)), self.all_macs) for factor in (1, 2))
        return {"macs": macs, "flops": flops, "mem_access": _text(self.traffic, self.all_traffic)}


def _text(quantity: Dim | None, whole: bool = True) -> str:
    if quantity is None or (quantity == 0 and not whole):
        return "unknown"
    return algebra.formula(quantity) if whole else f">= {algebra.formula(quantity)}"


class _Writer:
    def __init__(self, prefix: str, model: SizedModel) -> None:
        self._prefix = prefix
        self._shapes = KnownShapes(model.inference)
        written = {step.node.index: step.node.written for step in model.inference.body.all_steps()}
        self._works: dict[int, list[_Work]] = defaultdict(list)
        for row in model.costs.rows:
            work = _Work(row.macs, row.traffic, all_macs=row.uncounted is None, all_traffic=not row.unsized)
            self._works[id(written[row.number])].append(work)

    def model(self, proto: Any, cost: CostReport) -> None:
        gaps = cost.lower_bounds
        self.put(
            proto,
            **_Work(cost.macs, cost.memory_traffic_bytes, cost.complete, "memory_traffic_bytes" not in gaps).texts(),
            memory_footprint=_text(cost.peak_memory_bytes, "peak_memory_bytes" not in gaps),
            compute_density="unknown" if gaps else str(cost._plain()["intensity"]),
            sizes=sizes_text(cost.sizes) or None,
        )

    def graph(self, graph: GraphProto) -> _Work:
        works = []
        for node in graph.node:
            works.append(_Work.sum([*self._works[id(node)], *map(self.graph, subgraphs(node))]))
            self.put(node, **works[-1].texts())
        for value in (*graph.input, *graph.output, *graph.value_info):
            known = self._shapes.tensor(graph, value.name)
            self.put(value, bytes=_text(known.size_in_bytes if known else None))
        for tensor in graph.initializer:
            self.put(tensor, bytes=str(Weight(tensor.name, tensor).stored_bytes))
        for sparse in graph.sparse_initializer:
            self.put(sparse.values, bytes=str(Weight(sparse.values.name, sparse).stored_bytes))
        total = _Work.sum(works)
        self.put(graph, **total.texts())
        return total

    def put(self, proto: Any, **texts: str | None) -> None:
        """Set keys in place, so that annotating again adds nothing. None removes a key."""
        present = {entry.key: entry for entry in proto.metadata_props}
        for name, text in texts.items():
            key = self._prefix + name
            if text is not None:
                (present[key] if key in present else proto.metadata_props.add(key=key)).value = text
            elif key in present:
                proto.metadata_props.remove(present[key])
