import onnxlens
from onnxlens.cli import options
from onnxlens.cli.output import Destination


def plugins(format: options.Format = None, output: options.Output = None) -> None:
    """List the plugins and what each provides.

    Example: onnxlens plugins --format json
    """
    registry = onnxlens.Registry()
    Destination(registry, format, output).emit(onnxlens.plugins(registry=registry))
