"""What a model costs: MACs, parameters and memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import fields
from typing import TYPE_CHECKING, Unpack

from immutabledict import immutabledict
from onnx import TypeProto

from onnxlens.algebra import dims as algebra
from onnxlens.given import Given, MeasureArguments, takes
from onnxlens.model.dtypes import dtype_name
from onnxlens.model.graph import op_label
from onnxlens.model.load import ModelSource
from onnxlens.model.view import ModelView
from onnxlens.shapes.reference import open_symbols
from onnxlens.shapes.walk import Inference
from onnxlens.sized_model import SizedModel
from onnxlens.support.files import FilePath
from onnxlens.support.records import outside_plugins
from onnxlens_commands.cost.basis import Basis
from onnxlens_commands.cost.breakdown import DEFAULT_TOP, Breakdown, By, Costs, Ranking
from onnxlens_commands.cost.findings import Port, Uncounted
from onnxlens_commands.cost.report import CostReport
from onnxlens_commands.folders.opening import open_model

if TYPE_CHECKING:
    from onnxlens_commands.estimate.findings import Estimate


@takes(MeasureArguments)
def cost(
    model: ModelSource,
    *,
    run: bool = False,
    by: By = "op",
    depth: int | None = None,
    top: int = DEFAULT_TOP,
    device: FilePath | None = None,
    **arguments: Unpack[MeasureArguments],
) -> CostReport:
    """What a model costs, as numbers or, where sizes are left open, as formulas.

    Args:
        model: A path, bytes, a binary file, a ModelProto or PyTorch's ONNXProgram. It is never changed.
        run: Run the model once to settle the sizes, branches and trip counts that depend on data.
        by: What the rows of the breakdown are.
        depth: How many levels of a module's path count. By default, the first that tells modules apart.
        top: How many rows come before one for the rest. 0 is all.
        device: A device file, by which to estimate the latency.
        arguments: `dims`, `shapes`, `values` and `inputs` give sizes; see `onnxlens.given` for all that commands share.
    """
    ranking = Ranking(by, depth, top)
    sized = open_model(Given.of(arguments), model)
    return report_costs(sized.measured if run else sized, ranking, device)


def report_costs(model: SizedModel, ranking: Ranking | None = None, device: FilePath | None = None) -> CostReport:
    """The cost report of a model that is open already."""
    view = model.view
    inference = model.inference
    costs = model.costs
    ranking = ranking or Ranking()
    breakdown = breakdown_of(model, ranking)
    symbols = tuple(open_symbols(inference).values())
    deciding = (name for symbol in symbols for name in symbol.decided_by or ())
    settings = [*inference.constraints.table.settings, *deciding]
    totals = breakdown.total(costs)
    used = {step.node.op for step in inference.body.all_steps()}
    records = [table.get(op) for table in (model.registry.mac_counters, model.registry.shape_rules) for op in used]
    return CostReport(
        **{quantity.name: getattr(totals, quantity.name) for quantity in fields(Costs)},
        model=view.model.name,
        model_bytes=model.model_bytes,
        ir_version=view.model.proto.ir_version,
        opsets=immutabledict(view.opsets),
        inputs=tuple(Port(name, tensor.dtype, tensor.shape) for name, tensor in inference.inputs.items()),
        outputs=tuple(_outputs(inference)),
        op_counts=immutabledict({op_label(op): count for op, count in view.op_counts.most_common()}),
        symbols=symbols,
        sizes=immutabledict(_settled_sizes(inference)),
        reference_sizes=immutabledict(model.reference_sizes),
        assumptions=tuple(inference.constraints.assumptions),
        uncounted=tuple(Uncounted(row.name, row.op, row.uncounted) for row in costs.rows if row.uncounted is not None),
        lower_bounds=tuple(dict.fromkeys((*costs.lower_bounds, *totals.lower_bounds))),
        short_data=tuple(_short_data(view)),
        sample_notes=model.sizes.sample_notes,
        measured=model.trace is not None,
        plugins=outside_plugins(records),
        by=ranking.by,
        estimate=_estimate(model, device) if device else None,
        _breakdown=breakdown,
        _basis=Basis.of(model),
        _settings=tuple(dict.fromkeys(settings)),
        _assumptions=tuple(inference.constraints.assumptions.values()),
    )


def _short_data(view: ModelView) -> Iterator[str]:
    for file, size in view.model.short_files(weight.proto for weight in view.weights).items():
        state = f"has only {size:,} bytes, as a Git LFS pointer would" if size else "is absent or empty"
        yield f"{file.name} {state}. The model's size counts the data that it declares."


def _estimate(model: SizedModel, device: FilePath) -> Estimate | None:
    from onnxlens_commands.estimate.estimator import Estimator  # it brings the runtime, which few calls need

    return Estimator(model, device).estimate()


def breakdown_of(model: SizedModel, ranking: Ranking) -> Breakdown:
    """A model's costs, ready to be grouped."""
    if model.figures is None:
        return Breakdown(model.costs, None, model.guessed_sizes, ranking)
    return Breakdown(model.costs, model.figures.costs, {}, ranking)


def _outputs(inference: Inference) -> Iterator[Port]:
    graph = inference.view.graph
    for name, declared in zip(graph.outputs, graph.proto.output, strict=True):
        tensor = inference.body.scope.tensors[name]
        shape = tensor.shape and tuple(map(inference.constraints.resolve, tensor.shape))
        if declared.type.WhichOneof("value") in ("sequence_type", "map_type"):
            yield Port(name, _type_text(declared.type), shape, is_tensor=False)
        else:
            yield Port(name, tensor.dtype, shape)


def _type_text(declared: TypeProto) -> str:
    match declared.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_type_text(declared.sequence_type.elem_type)})"
        case "map_type":
            return f"map({dtype_name(declared.map_type.key_type)}, {_type_text(declared.map_type.value_type)})"
    return dtype_name(declared.tensor_type.elem_type) or "unknown"


def _settled_sizes(inference: Inference) -> dict[str, int]:
    table = inference.constraints.table
    sizes = {}
    for name, symbol in table.symbols.items():
        size = table.settled.get(name)
        if size is None and symbol.origin == "data":
            size = inference.constraints.resolve(algebra.symbol(name))
        if type(size) is int:
            sizes[name] = size
    return sizes
