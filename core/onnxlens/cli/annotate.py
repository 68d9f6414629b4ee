from pathlib import Path
from typing import Annotated

from typer import Context, Option

import onnxlens
from onnxlens.cli import options
from onnxlens.cli.output import Destination


def annotate(
    context: Context,
    model: options.Model,
    output: Annotated[Path, Option("-o", "--output", metavar="OUT", help="Where to save the annotated model.")],
    prefix: Annotated[str, Option(metavar="TEXT", help="What each key starts with.")] = "onnxlens.",
    external_data: options.ExternalData = False,
    dim: options.Dims = None,
    shape: options.Shapes = None,
    value: options.Values = None,
    inputs: options.Inputs = None,
    format: options.Format = None,
) -> None:
    """Write costs and shapes into a model, for Netron to show.

    Example: onnxlens annotate model.onnx -o annotated.onnx
    """
    registry = context.obj()
    destination, sizes = Destination(context, registry, format), options.size_arguments(dim, shape, value, inputs)
    report = onnxlens.annotate(model, output, prefix=prefix, external_data=external_data, registry=registry, **sizes)
    destination.emit(report)
