from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import onnxlens
from onnxlens.cli import options
from onnxlens.cli.output import Destination


def diff(
    context: Context,
    before: Annotated[Path, Argument(metavar="BEFORE", help="The old model.")],
    after: Annotated[Path, Argument(metavar="AFTER", help="The new model.")],
    run: Annotated[bool, Option("--run", help="Also run both and compare their outputs.")] = False,
    rtol: options.Rtol = None,
    atol: options.Atol = None,
    limit: Annotated[int, Option(min=0, metavar="N", help="Lines in each list; 0 is all.")] = 50,
    dim: options.Dims = None,
    shape: options.Shapes = None,
    value: options.Values = None,
    inputs: options.Inputs = None,
    format: options.Format = None,
    output: options.Output = None,
) -> None:
    """Compare two models' costs, nodes, weights and interfaces.

    Example: onnxlens diff model.onnx model_int8.onnx --run
    """
    registry = context.obj()
    destination, sizes = (
        Destination(context, registry, format, output),
        options.size_arguments(dim, shape, value, inputs),
    )
    destination.emit(
        onnxlens.diff(before, after, run=run, rtol=rtol, atol=atol, limit=limit, registry=registry, **sizes)
    )
