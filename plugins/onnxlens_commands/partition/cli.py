from typing import Annotated

from typer import Option

import onnxlens
from onnxlens.cli.command import Call, command
from onnxlens.cli.flags import LIVE_FLAGS, REPORT_FLAGS, SAMPLE_FLAGS, ModelPath
from onnxlens.support.errors import unknown_name
from onnxlens_commands.providers.flags import PROVIDER_FLAGS

_LOG_LEVELS = ("debug", "info", "warning", "error")


@command("understand", PROVIDER_FLAGS, LIVE_FLAGS, SAMPLE_FLAGS, REPORT_FLAGS)
def partition(
    call: Call,
    model: ModelPath,
    explain: Annotated[bool, Option("--explain", help="Give the reason for every refused node.")] = False,
    live_timeout: Annotated[
        float, Option(metavar="SECONDS", help="How long the --live provider may take to load the model.")
    ] = 300,
    script_skip_optimize: Annotated[bool, Option("--skip_optimize", hidden=True)] = False,
    log_level: Annotated[str, Option("--log_level", hidden=True)] = "info",
) -> None:
    """Show what CoreML, WebGPU, QNN or NNAPI takes, and why.

    Example: onnxlens partition model.onnx --ep webgpu --dim batch=1
    """
    if log_level not in _LOG_LEVELS:
        raise unknown_name("log level", log_level, _LOG_LEVELS)
    arguments = call.arguments
    arguments["optimize"] &= not script_skip_optimize
    if arguments["live"] and not arguments["ep"]:  # with no checker to take them, they are the live provider's
        arguments["live_options"] = arguments.pop("ep_options") | arguments["live_options"]
    report = onnxlens.partition(model, live_timeout=live_timeout, explain=explain or log_level == "debug", **arguments)
    if log_level in ("debug", "info") or call.context.params["format"] or call.context.params["output"]:
        call.emit(report)
    call.fail(report.failures)
