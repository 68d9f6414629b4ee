from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option

import onnxlens
from onnxlens.cli import options
from onnxlens.cli.output import Destination, complain, progress_bar
from onnxlens.support.errors import UsageError


def cost(
    context: Context,
    models: Annotated[list[Path], Argument(metavar="MODEL...", help="One ONNX file, or several to compare.")],
    dim: options.Dims = None,
    shape: options.Shapes = None,
    value: options.Values = None,
    inputs: options.Inputs = None,
    by: options.By = None,
    depth: options.Depth = None,
    top: options.Top = None,
    sweep: Annotated[list[str] | None, Option(metavar="NAME=A,B,C", help="A row for each of these sizes.")] = None,
    run: options.Run = False,
    strict: Annotated[bool, Option("--strict", help="Exit 1 if any node is uncounted.")] = False,
    device: options.Device = None,
    format: options.Format = None,
    output: options.Output = None,
) -> None:
    """Count MACs, parameters and memory, as numbers or formulas.

    Example: onnxlens cost model.onnx --dim batch=1 --by module
    """
    registry = context.obj()
    destination = Destination(context, registry, format, output)
    common = {**options.size_arguments(dim, shape, value, inputs), "device": device, "registry": registry}
    ranking = options.ranking_arguments(by, depth, top)
    if (sweep and "by" in ranking) or (ranking and models[1:]):
        raise UsageError("--by and --depth break down one model at one size, and --top one model. Leave them out here.")
    report: Any
    if sweep:
        report = _sweep(models, sweep, run, common | ranking)
    elif models[1:]:
        with progress_bar() as progress:
            report = onnxlens.compare(models, run=run, progress=progress, **common)
    else:
        report = onnxlens.cost(models[0], run=run, **common, **ranking)
    destination.emit(report)
    for failure in getattr(report, "failures", ()):
        complain("error", str(failure))
    if getattr(report, "failures", ()):
        raise Exit(2)
    if strict and not report.complete:
        complain("error", "Some nodes are uncounted, and --strict was given.")
        raise Exit(1)


def _sweep(models: list[Path], sweep: list[str], run: bool, common: dict[str, Any]) -> "onnxlens.SweepReport":
    if run or models[1:]:
        raise UsageError("--sweep takes one model and does not run it. Leave out --run and other models.")
    if sweep[1:]:
        raise UsageError("--sweep varies one size. Give it once, and bind the others with --dim.")
    ((name, text),) = options.pairs("--sweep", sweep, "seq=128,512")
    sizes = [options.whole_number(word, "Each size in --sweep") for word in text.split(",")]
    return onnxlens.sweep(models[0], name, sizes, **common)
