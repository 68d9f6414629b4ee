from pathlib import Path
from typing import Annotated

from typer import Context, Option

import onnxlens
from onnxlens.cli import options
from onnxlens.cli.output import Destination, progress_bar


def calibrate(
    context: Context,
    output: Annotated[Path, Option("-o", "--output", metavar="DEVICE.toml", help="The device file to write.")],
    threads: options.Threads = None,
    format: options.Format = None,
) -> None:
    """Time this machine, to estimate any model's latency on it.

    Example: onnxlens calibrate --threads 1 -o pi5.toml
    """
    registry = context.obj()
    destination = Destination(context, registry, format)
    with progress_bar() as progress:
        report = onnxlens.calibrate(output, threads=threads, progress=progress, registry=registry)
    destination.emit(report)
