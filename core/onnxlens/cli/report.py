from typing import Annotated

from typer import Context, Option

import onnxlens
from onnxlens.cli import options
from onnxlens.cli.output import Destination, progress_bar


def report(
    context: Context,
    model: options.Model,
    no_advice: Annotated[bool, Option("--no-advice", help="Leave out the plans, which take longest.")] = False,
    ep: options.Providers = None,
    ep_option: options.ProviderOptions = None,
    ort_version: options.OrtVersion = None,
    skip_optimize: options.SkipOptimize = False,
    dim: options.Dims = None,
    shape: options.Shapes = None,
    value: options.Values = None,
    inputs: options.Inputs = None,
    device: options.Device = None,
    format: options.Format = None,
    output: options.Output = None,
) -> None:
    """Put cost, partitions and advice on one page.

    Example: onnxlens report model.onnx -o report.html
    """
    registry = context.obj()
    destination = Destination(context, registry, format, output)
    with progress_bar() as progress:
        result = onnxlens.report(
            model,
            advice=not no_advice,
            progress=progress,
            device=device,
            registry=registry,
            **options.provider_arguments(ep, ep_option, ort_version, skip_optimize),
            **options.size_arguments(dim, shape, value, inputs),
        )
    destination.emit(result)
