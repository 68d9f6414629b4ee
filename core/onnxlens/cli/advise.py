from pathlib import Path
from typing import Annotated

from typer import Context, Option

import onnxlens
from onnxlens.cli import options
from onnxlens.cli.output import Destination, progress_bar, verifying
from onnxlens.support.errors import UsageError


def advise(
    context: Context,
    model: options.Model,
    ep: options.Providers = None,
    apply: Annotated[bool, Option("--apply", help="Carry the plan out, verify it, and save it.")] = False,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="OUT", help="The model with --apply; else the report.")
    ] = None,
    allow_approximate: Annotated[
        bool, Option("--allow-approximate", help="Also try rewrites that change outputs a little.")
    ] = False,
    rtol: options.Rtol = None,
    atol: options.Atol = None,
    ep_option: options.ProviderOptions = None,
    ort_version: options.OrtVersion = None,
    skip_optimize: options.SkipOptimize = False,
    dim: options.Dims = None,
    shape: options.Shapes = None,
    value: options.Values = None,
    inputs: options.Inputs = None,
    format: options.Format = None,
) -> None:
    """Find the transforms that get a model onto a provider.

    Example: onnxlens advise model.onnx --ep nnapi --shape x=1,3,640,640
    """
    if apply and output is None:
        raise UsageError("--apply needs -o, the file to save the model in.")
    if not apply and output and output.suffix.lower() == ".onnx":
        raise UsageError("To write a model, add --apply.")
    registry = context.obj()
    destination = Destination(context, registry, format, None if apply else output)
    with verifying(destination), progress_bar() as progress:
        report = onnxlens.advise(
            model,
            output=output if apply else None,
            allow_approximate=allow_approximate,
            rtol=rtol,
            atol=atol,
            progress=progress,
            registry=registry,
            **options.provider_arguments(ep, ep_option, ort_version, skip_optimize),
            **options.size_arguments(dim, shape, value, inputs),
        )
    destination.emit(report)
