import onnxlens
from onnxlens.cli.command import Call, command
from onnxlens.cli.flags import REPORT_FLAGS


@command("understand", REPORT_FLAGS)
def plugins(call: Call) -> None:
    """List the plugins and what each provides.

    Example: onnxlens plugins --format json
    """
    call.emit(onnxlens.plugins(registry=call.registry))
