from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import onnxlens
from onnxlens.cli.command import Call, command
from onnxlens.cli.flags import MEASURE_FLAGS, REPORT_FLAGS, pairs, whole_number
from onnxlens.support.errors import UsageError
from onnxlens_commands.cost import flags


@command("understand", MEASURE_FLAGS, REPORT_FLAGS)
def cost(
    call: Call,
    models: Annotated[
        list[Path], Argument(metavar="MODEL...", help="An ONNX file or an exported folder, or several to compare.")
    ],
    by: flags.By = None,
    depth: flags.Depth = None,
    top: flags.Top = None,
    sweep: Annotated[
        list[str] | None, Option(metavar="NAME=A,B,C", help="Count at each value of a named size.")
    ] = None,
    times: Annotated[str | None, Option(metavar="A,B", help="How often a pipeline runs each model.")] = None,
    run: flags.Run = False,
    strict: Annotated[bool, Option("--strict", help="Exit 1 if any node is uncounted.")] = False,
    device: flags.Device = None,
) -> None:
    """Count MACs, parameters and memory, as numbers or formulas.

    Example: onnxlens cost model.onnx --dim batch=1 --by module
    """
    from onnxlens_commands.folders.opening import as_files

    models = models if models[1:] else as_files(models, in_use=True)
    common = {**call.arguments, "device": device}
    ranking = flags.ranking_arguments(by, depth, top)
    if (sweep and "by" in ranking) or (ranking and (models[1:] or times)):
        raise UsageError("--by and --depth break down one model at one size, and --top one model. Leave them out here.")
    report: Any
    if sweep and times:
        raise UsageError("--times totals several models at one size. Leave out --sweep.")
    if sweep:
        report = _sweep(models, sweep, run, common | ranking)
    elif models[1:] or times:
        counts = [whole_number(word, "Each count in --times") for word in times.split(",")] if times else None
        report = onnxlens.compare(models, times=counts, run=run, **common)
    else:
        report = onnxlens.cost(models[0], run=run, **common, **ranking)
    call.emit(report)
    call.fail(getattr(report, "failures", ()), code=2)
    if strict and not report.complete:
        call.fail(["Some nodes are uncounted, and --strict was given."])


def _sweep(models: list[Path], sweep: list[str], run: bool, common: dict[str, Any]) -> "onnxlens.SweepReport":
    if run or models[1:]:
        raise UsageError("--sweep takes one model and does not run it. Leave out --run and other models.")
    if sweep[1:]:
        raise UsageError("--sweep varies one size. Give it once, and bind the others with --dim.")
    ((name, text),) = pairs("--sweep", sweep, "seq=128,512")
    sizes = [whole_number(word, "Each size in --sweep") for word in text.split(",")]
    return onnxlens.sweep(models[0], name, sizes, **common)
