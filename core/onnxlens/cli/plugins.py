from typer import Context

import onnxlens
from onnxlens.cli import options
from onnxlens.cli.output import Destination


def plugins(context: Context, format: options.Format = None, output: options.Output = None) -> None:
    """List the plugins and what each provides.

    Example: onnxlens plugins --format json
    """
    registry = context.obj()
    Destination(context, registry, format, output).emit(onnxlens.plugins(registry=registry))
