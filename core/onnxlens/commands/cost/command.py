"""What a model costs: MACs, parameters and memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields
from types import MappingProxyType
from typing import Any

from onnxlens.algebra import dims as algebra
from onnxlens.commands.cost.report import CostReport, Port, Uncounted
from onnxlens.costs.breakdown import DEFAULT_TOP, By, CostDetail, Costs, Ranking, whole
from onnxlens.costs.counting import build_ledger
from onnxlens.model.graph import op_label
from onnxlens.model.load import ModelSource, load
from onnxlens.model.storage import Model
from onnxlens.model.view import ModelView
from onnxlens.registry import Registry
from onnxlens.shapes.binding import Samples, Sizes
from onnxlens.shapes.reference import open_symbols, realistic_sizes
from onnxlens.shapes.tensor import Tensor
from onnxlens.shapes.walk import Inference, infer
from onnxlens.support.records import outside_plugins


def cost(
    model: ModelSource,
    *,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    values: Mapping[str, Any] | None = None,
    inputs: Samples | None = None,
    run: bool = False,
    by: By = "op",
    depth: int | None = None,
    top: int = DEFAULT_TOP,
    registry: Registry | None = None,
) -> CostReport:
    """What a model costs, as numbers or, where sizes are left open, as formulas.

    Args:
        model: A path or a ModelProto, which is never changed.
        dims: Sizes for the model's named dimensions.
        shapes: Whole shapes for inputs, as numbers or new names.
        values: Contents for inputs, broadcast to their shapes.
        inputs: Sample inputs, as arrays or an .npz file. They give both shapes and contents.
        run: Run the model once to settle the sizes, branches and trip counts that depend on data.
        by: What the rows of the breakdown are.
        depth: How many levels of a module's path count. By default, the first that tells modules apart.
        top: How many rows come before one for the rest. 0 is all.
        registry: The plugins to use. By default, those installed.
    """
    registry, ranking = registry or Registry(), Ranking(by, depth, top)
    view = open_view(model, registry)
    return cost_of(view, Sizes.of(dims, shapes, values, inputs), registry, ranking, run=run)


def open_view(model: ModelSource | Model, registry: Registry) -> ModelView:
    return ModelView(load(model), opaque=registry.mac_counters)


def cost_of(
    view: ModelView, sizes: Sizes, registry: Registry, ranking: Ranking | None = None, *, run: bool = False
) -> CostReport:
    inference = infer(view, sizes, registry.shape_rules)
    if run:
        from onnxlens.runtime.measure import measure

        inference = measure(inference, sizes, registry)
    return report_costs(inference, registry, ranking, measured=run)


def report_costs(
    inference: Inference, registry: Registry, ranking: Ranking | None = None, *, measured: bool = False
) -> CostReport:
    view, constraints, ranking = inference.view, inference.constraints, ranking or Ranking()
    reference = realistic_sizes(inference)
    ledger = build_ledger(inference, registry, reference)
    totals = whole(ledger)
    used = {entry.node.op for entry in ledger.entries}
    records = [table.get(op) for table in (registry.mac_counters, registry.shape_rules) for op in used]
    return CostReport(
        **{quantity.name: getattr(totals, quantity.name) for quantity in fields(Costs)},
        model=view.model.name,
        model_bytes=view.model_bytes,
        opsets=MappingProxyType(view.opsets),
        inputs=tuple(Port(name, tensor.dtype, tensor.shape) for name, tensor in inference.inputs.items()),
        outputs=tuple(_output(name, inference.body.scope.tensors[name], inference) for name in view.graph.outputs),
        op_counts=MappingProxyType({op_label(op): count for op, count in view.op_counts.most_common()}),
        symbols=tuple(open_symbols(inference).values()),
        sizes=MappingProxyType(_settled_sizes(inference)),
        reference_sizes=MappingProxyType(reference),
        assumptions=tuple(constraints.assumptions),
        uncounted=tuple(Uncounted(node.name, op_label(node.op), why) for node, why in ledger.uncounted.items()),
        lower_bounds=ledger.lower_bounds,
        measured=measured,
        plugins=outside_plugins(records),
        by=ranking.by,
        _detail=CostDetail(ledger, reference, ranking, constraints),
    )


def _output(name: str, tensor: Tensor, inference: Inference) -> Port:
    return Port(name, tensor.dtype, tensor.shape and tuple(map(inference.constraints.resolve, tensor.shape)))


def _settled_sizes(inference: Inference) -> dict[str, int]:
    table, sizes = inference.constraints.table, {}
    for name, symbol in table.symbols.items():
        size = table.settled.get(name)
        if size is None and symbol.origin == "data":
            size = inference.constraints.resolve(algebra.symbol(name))
        if type(size) is int:
            sizes[name] = size
    return sizes
