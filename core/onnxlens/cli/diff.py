from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

import onnxlens
from onnxlens.cli import options
from onnxlens.cli.output import Destination, progress_bar


def diff(
    context: Context,
    before: Annotated[Path, Argument(metavar="BEFORE", help="The old model, or its saved JSON report.")],
    after: Annotated[Path, Argument(metavar="AFTER", help="The new model.")],
    run: Annotated[bool, Option("--run", help="Also run both and compare their outputs.")] = False,
    by: Annotated[str | None, Option(metavar="node", help="With --run, find the layers to blame.")] = None,
    mask: options.Mask = None,
    profile: Annotated[bool, Option("--profile", help="Also time both, in turns.")] = False,
    threads: options.Threads = None,
    seconds: options.Seconds = 4,
    rtol: options.Rtol = None,
    atol: options.Atol = None,
    limit: Annotated[int, Option("--top", "--limit", min=0, metavar="N", help="Lines in each list; 0 is all.")] = 50,
    dim: options.Dims = None,
    shape: options.Shapes = None,
    value: options.Values = None,
    inputs: options.Inputs = None,
    device: options.Device = None,
    format: options.Format = None,
    output: options.Output = None,
) -> None:
    """Compare two models' costs, nodes, accuracy and speed.

    Example: onnxlens diff model.onnx model_int8.onnx --run --profile --inputs samples
    """
    registry = context.obj()
    destination, sizes = (
        Destination(context, registry, format, output),
        options.size_arguments(dim, shape, value, inputs),
    )
    comparing: dict[str, Any] = {"run": run, "by": by, "mask": mask, "rtol": rtol, "atol": atol}
    timing: dict[str, Any] = {"profile": profile, "threads": threads, "seconds": seconds}
    with progress_bar() as progress:
        report = onnxlens.diff(
            before,
            after,
            limit=limit,
            progress=progress,
            device=device,
            registry=registry,
            **comparing,
            **timing,
            **sizes,
        )
    destination.emit(report)
