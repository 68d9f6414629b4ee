"""The record by which a plugin says what a class of kernels' time is linear in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from onnx import ModelProto

from onnxlens.algebra import dims
from onnxlens.algebra.types import Dim
from onnxlens.costs.table import NodeCost, NodeCosts
from onnxlens.shapes.node_view import NodeView
from onnxlens.shapes.steps import Body, Step
from onnxlens.shapes.walk import Inference
from onnxlens.support.errors import Unknown
from onnxlens.support.records import Guard, NamedRecord


class Work(NamedTuple):
    """What a node does in one run of the model. In a loop, that is over all trips."""

    calls: Dim
    macs: Dim
    weight_bytes: Dim
    """Of the stored tensors that are its inputs."""
    traffic_bytes: Dim
    """All that it reads and writes."""


@dataclass(frozen=True, kw_only=True)
class LatencyModel(NamedRecord):
    """A class of kernels in the graph as ONNX Runtime fuses it. `calibrate` finds the seconds for each term."""

    ops: Collection[str]
    """Such as "Conv" or "com.microsoft::FusedConv"."""
    terms: Callable[[NodeView, Work], Mapping[str, Dim] | None]
    """The amounts that a node's time is linear in, or None if the node is not of this class."""
    examples: Callable[[], Iterable[ModelProto]]
    """Small models with fixed shapes, in which the terms vary. Each should run in a few milliseconds."""
    whole_networks: bool = False
    """Whether the examples are not fitted, but set the scale of all classes and show how far estimates miss."""


class Classified(NamedTuple):
    """One kernel, with its class if it has any."""

    row: NodeCost
    work: Work
    name: str | None
    terms: Mapping[str, Dim]


def classified(inference: Inference, costs: NodeCosts, models: Mapping[str, LatencyModel]) -> Iterator[Classified]:
    """Outside plugins are asked before built-ins, and each lot in the order of their names."""
    ordered = sorted(models.values(), key=lambda model: (model._is_builtin, model.name))
    steps = {step.node.index: step for step in inference.body.all_steps()}
    calls = call_counts(inference.body)
    for row in costs.rows:
        step, times = steps[row.number], calls[row.number]
        if step.bodies or (row.traffic == 0 and not row.unsized):  # its body's nodes count; or its branch does not
            continue
        stored = sum(tensor.weight.stored_bytes for tensor in step.view.inputs if tensor and tensor.weight)
        work = Work(times, row.macs, dims.product((times, stored)), row.traffic)
        asked = (model for model in ordered if row.op in model.ops)
        answers = (Classified(row, work, m.name, terms) for m in asked if (terms := _terms(m, step, work)) is not None)
        yield next(answers, Classified(row, work, None, {}))


def _terms(model: LatencyModel, step: Step, work: Work) -> Mapping[str, Dim] | None:
    try:
        with Guard(model, answers=(Unknown,)):
            terms = model.terms(step.view, work)
            return None if terms is None else {str(name): dims.simplify(amount) for name, amount in terms.items()}
    except Unknown:
        return None


def call_counts(body: Body) -> dict[int, Dim]:
    """How often each node runs, by its index."""
    calls: Counter[int] = Counter(step.node.index for step in body.steps)
    for inner in (inner for step in body.steps for inner in step.bodies):
        for index, times in call_counts(inner).items():
            calls[index] += inner.summed(times)
    return calls
