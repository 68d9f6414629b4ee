"""What a model costs: MACs, parameters and memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from immutabledict import immutabledict

from onnxlens.algebra import dims as algebra
from onnxlens.model.graph import op_label
from onnxlens.model.load import ModelSource
from onnxlens.registry import Registry
from onnxlens.shapes.binding import Sizes
from onnxlens.shapes.reference import open_symbols
from onnxlens.shapes.samples import Samples
from onnxlens.shapes.tensor import Tensor
from onnxlens.shapes.walk import Inference
from onnxlens.sized_model import SizedModel
from onnxlens.support.records import outside_plugins
from onnxlens_commands.cost.basis import Basis
from onnxlens_commands.cost.breakdown import DEFAULT_TOP, Breakdown, By, Costs, Ranking
from onnxlens_commands.cost.findings import Port, Uncounted
from onnxlens_commands.cost.report import CostReport
from onnxlens_commands.estimate.estimator import DeviceFile, Estimator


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
    device: DeviceFile | None = None,
    registry: Registry | None = None,
) -> CostReport:
    """What a model costs, as numbers or, where sizes are left open, as formulas.

    Args:
        model: A path, bytes, a binary file, a ModelProto or PyTorch's ONNXProgram. It is never changed.
        dims: Sizes for the model's named dimensions.
        shapes: Whole shapes for inputs, as numbers or new names.
        values: Contents for inputs, broadcast to their shapes.
        inputs: Sample inputs, as arrays or an .npz file. They give both shapes and contents.
        run: Run the model once to settle the sizes, branches and trip counts that depend on data.
        by: What the rows of the breakdown are.
        depth: How many levels of a module's path count. By default, the first that tells modules apart.
        top: How many rows come before one for the rest. 0 is all.
        device: A device file, by which to estimate the latency.
        registry: The plugins to use. By default, those installed.
    """
    ranking, sized = Ranking(by, depth, top), SizedModel.open(model, Sizes.of(dims, shapes, values, inputs), registry)
    return report_costs(sized.measured if run else sized, ranking, device)


def report_costs(model: SizedModel, ranking: Ranking | None = None, device: DeviceFile | None = None) -> CostReport:
    """The cost report of a model that is open already."""
    view, inference, costs, ranking = model.view, model.inference, model.costs, ranking or Ranking()
    breakdown, symbols = breakdown_of(model, ranking), tuple(open_symbols(inference).values())
    settings = [
        *inference.constraints.table.settings,
        *(name for symbol in symbols for name in symbol.decided_by or ()),
    ]
    totals, used = breakdown.total(costs), {step.node.op for step in inference.body.all_steps()}
    records = [table.get(op) for table in (model.registry.mac_counters, model.registry.shape_rules) for op in used]
    return CostReport(
        **{quantity.name: getattr(totals, quantity.name) for quantity in fields(Costs)},
        model=view.model.name,
        model_bytes=model.model_bytes,
        opsets=immutabledict(view.opsets),
        inputs=tuple(Port(name, tensor.dtype, tensor.shape) for name, tensor in inference.inputs.items()),
        outputs=tuple(_output(name, inference.body.scope.tensors[name], inference) for name in view.graph.outputs),
        op_counts=immutabledict({op_label(op): count for op, count in view.op_counts.most_common()}),
        symbols=symbols,
        sizes=immutabledict(_settled_sizes(inference)),
        reference_sizes=immutabledict(model.reference_sizes),
        assumptions=tuple(inference.constraints.assumptions),
        uncounted=tuple(Uncounted(row.name, row.op, row.uncounted) for row in costs.rows if row.uncounted is not None),
        lower_bounds=tuple(dict.fromkeys((*costs.lower_bounds, *totals.lower_bounds))),
        measured=model.trace is not None,
        plugins=outside_plugins(records),
        by=ranking.by,
        estimate=estimator.estimate() if (estimator := Estimator.of(model, device)) else None,
        _breakdown=breakdown,
        _basis=Basis.of(inference),
        _settings=tuple(dict.fromkeys(settings)),
        _assumptions=tuple(inference.constraints.assumptions.values()),
    )


def breakdown_of(model: SizedModel, ranking: Ranking) -> Breakdown:
    """A model's costs, ready to be grouped."""
    if model.figures is None:
        return Breakdown(model.costs, None, model.guessed_sizes, ranking)
    return Breakdown(model.costs, model.figures.costs, {}, ranking)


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
