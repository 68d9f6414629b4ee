from pathlib import Path
from typing import Annotated

from typer import Context, Option

import onnxlens
from onnxlens.cli import options
from onnxlens.cli.output import Destination, progress_bar


def profile(
    context: Context,
    model: options.Model,
    threads: options.Threads = None,
    seconds: options.Seconds = 4,
    by: options.By = None,
    depth: options.Depth = None,
    top: options.Top = None,
    live: Annotated[str | None, Option(metavar="PROVIDER", help="Run on this installed provider.")] = None,
    live_option: options.LiveOptions = None,
    live_library: options.LiveLibrary = None,
    trace: Annotated[Path | None, Option(metavar="FILE", help="Read a profile that ONNX Runtime wrote.")] = None,
    dim: options.Dims = None,
    shape: options.Shapes = None,
    value: options.Values = None,
    inputs: options.Inputs = None,
    format: options.Format = None,
    output: options.Output = None,
) -> None:
    """Measure latency and memory, and find where the time goes.

    Example: onnxlens profile model.onnx --shape x=1,3,224,224 --threads 1
    """
    registry = context.obj()
    destination = Destination(context, registry, format, output)
    with progress_bar() as progress:
        report = onnxlens.profile(
            model,
            threads=threads,
            seconds=seconds,
            live=live,
            live_options=options.settings("--live-option", live_option),
            live_library=live_library,
            trace=trace,
            progress=progress,
            registry=registry,
            **options.ranking_arguments(by, depth, top),
            **options.size_arguments(dim, shape, value, inputs),
        )
    destination.emit(report)
