from typing import Annotated

from typer import Context, Option

import onnxlens
from onnxlens.cli import options
from onnxlens.cli.output import Destination
from onnxlens.support.errors import unknown_name

_LOG_LEVELS = ("debug", "info", "warning", "error")


def partition(
    context: Context,
    model: options.Model,
    ep: options.Providers = None,
    ep_option: options.ProviderOptions = None,
    ort_version: options.OrtVersion = None,
    skip_optimize: options.SkipOptimize = False,
    live: Annotated[str | None, Option(metavar="PROVIDER", help="Ask an installed provider itself.")] = None,
    live_option: options.LiveOptions = None,
    live_library: options.LiveLibrary = None,
    live_timeout: Annotated[float, Option(metavar="SECONDS", help="How long it may take to load.")] = 300,
    explain: Annotated[bool, Option("--explain", help="Give the reason for every refused node.")] = False,
    dim: options.Dims = None,
    shape: options.Shapes = None,
    value: options.Values = None,
    inputs: options.Inputs = None,
    format: options.Format = None,
    output: options.Output = None,
    old_skip_optimize: Annotated[bool, Option("--skip_optimize", hidden=True)] = False,
    log_level: Annotated[str, Option("--log_level", hidden=True)] = "info",
) -> None:
    """Show what CoreML, WebGPU, QNN or NNAPI takes, and why.

    Example: onnxlens partition model.onnx --ep webgpu --dim batch=1
    """
    if log_level not in _LOG_LEVELS:
        raise unknown_name("log level", log_level, _LOG_LEVELS)
    registry = context.obj()
    destination = Destination(context, registry, format, output)
    providers = options.provider_arguments(ep, ep_option, ort_version, skip_optimize or old_skip_optimize)
    # With no checker to take them, --ep-option can only mean the live provider's.
    for_live = providers.pop("ep_options") if live and not ep else {}
    report = onnxlens.partition(
        model,
        live=live,
        live_options=for_live | options.settings("--live-option", live_option),
        live_library=live_library,
        live_timeout=live_timeout,
        explain=explain or log_level == "debug",
        registry=registry,
        **providers,
        **options.size_arguments(dim, shape, value, inputs),
    )
    if log_level in ("debug", "info") or format or output:
        destination.emit(report)
